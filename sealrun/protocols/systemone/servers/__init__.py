"""Servers of System One. They run in a sandbox, on Python 3.10 and the row's own packages."""
