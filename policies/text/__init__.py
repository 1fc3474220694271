"""Language: sentences, search terms, cues, values and embeddings."""
