"""How the controller reaches a node."""
