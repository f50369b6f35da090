"""The stages and gates of an attempt, and the command line."""
