"""System One's items, and the tables of a row that only it uses."""
