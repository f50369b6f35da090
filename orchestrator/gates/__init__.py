"""The gates: what must be shown about a sandbox before it may see a sealed item."""
