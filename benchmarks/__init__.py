"""Benchmarks on generated data. `python -m benchmarks` runs them all."""
