"""Ending things: shred, release, confirm, reap and audit."""
