"""Verda's virtual machines."""
