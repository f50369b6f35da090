"""What our own programs in a sandbox share, whatever the protocol."""
