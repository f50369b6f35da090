"""Observing the node and the sandbox. The controller checks what is seen."""
