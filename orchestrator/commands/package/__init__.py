"""A row from a Python package and its serve command. Nothing of the package is run."""
