"""The arguments and replies of the agent's calls, and the frames that carry them.

Replies are dataclasses, which the controller validates. Arguments are plain JSON, so TypedDicts.
"""
