"""Setting up, checking and looking through a workspace."""
