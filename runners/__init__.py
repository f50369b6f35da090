"""What runs things: nodes, sandboxes, the agent and our own model servers."""
