"""A scorer of the user's own: finding what it needs, pinning that, and running it in a sandbox."""
