"""From results and gold to scores and cost."""
