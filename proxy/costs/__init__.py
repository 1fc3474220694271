"""The one cost model, behind `stats`, `replay`, `eval`, the demo and the inspector."""
