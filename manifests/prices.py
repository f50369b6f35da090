"""Price tables, and what a row says about its own price."""

from manifests.fields import Written


class Pricing(Written):
    """A row's [pricing] table."""

    base_model: str
