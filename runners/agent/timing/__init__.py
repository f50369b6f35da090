"""Sending requests, and timing them."""
