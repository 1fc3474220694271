"""Where each part of a prompt came from, and what became of the rest."""
