"""What is remembered of folded messages, and how it is found again."""
