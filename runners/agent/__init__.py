"""The agent: sealrun's code on the node.

It runs on the node's own Python, 3.10 or newer, so it uses the standard library alone and only
relative imports.
"""
