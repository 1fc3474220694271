"""Explaining, replaying and evaluating prompts, all through the one planning function."""
