"""The tasks that come with sealrun."""
