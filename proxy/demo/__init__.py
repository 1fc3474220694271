"""`ctxfold demo`: scripted conversations, played through the real proxy."""
