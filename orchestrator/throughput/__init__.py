"""The throughput pass: what load to try next, and what its replies add up to. It does no I/O."""
