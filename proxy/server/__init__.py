"""Serving: access, transport and the chat handler."""
