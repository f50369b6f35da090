"""Any other cloud, through the user's own commands."""
