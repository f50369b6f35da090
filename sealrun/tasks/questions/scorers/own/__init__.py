"""A scorer of the user's own: finding what it needs, pinning that, and running it in a sandbox."""

from sealrun.manifests.errors import BadInput


class ScorerFailed(BadInput):
    """What only another scorer, or this one with more files, can put right."""
