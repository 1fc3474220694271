"""Errors, logging, metrics and terminal output."""
