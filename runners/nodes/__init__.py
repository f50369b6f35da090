"""Where a system runs: this machine, one of the user's, or a rented one."""
