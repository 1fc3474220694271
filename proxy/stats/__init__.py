"""What folding saved and how healthy memory is, worked out from the log."""
