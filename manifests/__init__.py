"""What is pinned, sealed or signed: the stored formats, and the functions on them."""
