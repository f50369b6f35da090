"""Turning an image's layers into a folder that bubblewrap can mount, without root."""
