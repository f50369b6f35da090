"""The tasks `inspect` and `lm-eval`: a folder that was written for that harness, run unmodified."""
