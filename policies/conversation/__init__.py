"""Messages, turns, steps and cuts, whatever format they came in."""
