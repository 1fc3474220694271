"""The context engine: pure functions and bundled data. No I/O, clock or randomness."""

# Raise this whenever the same arguments would plan different bytes. Folds and notes are scoped to it.
ENGINE_VERSION = 4
