"""The log and all stored state, on SQLite or PostgreSQL."""
