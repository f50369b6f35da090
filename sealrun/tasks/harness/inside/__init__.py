"""What runs in the harness's sandbox, with its packages. It imports nothing else of sealrun."""
