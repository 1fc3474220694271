"""The routes under /ctxfold/v1, for applications."""
