"""What a plan leaves for the next request, and what it is told besides the history."""
