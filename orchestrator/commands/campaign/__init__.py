"""Measuring many rows on one pool, under one budget."""
