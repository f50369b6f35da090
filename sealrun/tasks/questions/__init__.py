"""What users write for the chat protocol: items, a pool's settings, scorers and a row's tables."""
