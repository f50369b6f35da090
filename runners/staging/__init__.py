"""What the controller fetches, and how files reach the node."""
