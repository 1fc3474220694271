"""What a conversation states: statements, values, the links between them, and scenes."""
