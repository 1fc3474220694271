"""Policies, and how what people write becomes typed settings."""
