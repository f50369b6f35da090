"""System One in front of a stock engine's /v1/completions. It runs inside the sandbox."""
