"""From a request to the prompt: the budget, the fold and the note."""
