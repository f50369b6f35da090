"""OpenAI chat completions: for chat items, and for decision items."""
