"""The server that stands in front of a row's `function`."""
