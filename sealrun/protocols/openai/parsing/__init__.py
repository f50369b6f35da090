"""The parser. It travels to the node, so it uses only Python 3.10's standard library."""
