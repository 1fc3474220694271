"""Putting the routes together, and running them as a process."""
