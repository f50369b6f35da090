"""From signed evidence to what is published: reports, the board and bundles."""
