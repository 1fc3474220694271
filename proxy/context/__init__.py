"""From a chat request to a logged prompt: find the state, plan, record."""
