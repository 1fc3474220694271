"""Everything that ctxfold knows about the chat-completions wire format."""
