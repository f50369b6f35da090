"""One function for each command, which makes its JSON, its exit status and its text.

The command line calls these, and `sealrun` exports those that are public. Each imports what it
needs when it is called, so that `import sealrun` and `sealrun --help` are quick.
"""
