"""The controller's side of the shim, which puts System One in front of a stock engine."""
