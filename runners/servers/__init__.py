"""Our own model servers. Each is one file, mounted alone inside a sandbox."""
