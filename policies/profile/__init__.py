"""What a user has said in their other conversations."""
