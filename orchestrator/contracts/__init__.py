"""What a task and a protocol provide. The core knows no more of either than this."""
