"""Fits policies/weights.json. docs/fitting.md says how, and on what."""
