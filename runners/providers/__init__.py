"""Clouds that rent machines by the hour."""
