"""System One: one question about a state, answered with probabilities."""
