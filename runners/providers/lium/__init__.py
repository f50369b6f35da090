"""Lium's pods."""
