"""The wire protocols. They know no task."""
