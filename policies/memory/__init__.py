"""Choosing the lines of a memory, a note, a snapshot or a summary."""
