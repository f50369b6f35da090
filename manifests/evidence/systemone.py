"""The parts of a receipt that only System One and its shim have."""

from sealrun.manifests.fields import StoredModel


class ShownExchange(StoredModel):
    """A synthetic request and its reply, both cut short."""

    request: str
    status: int | None
    reply: str | None


class Rubric(StoredModel):
    """One score question, asked forwards and reversed. `keys` is None if no convention fits."""

    levels: int
    keys: str | None
    exchange: ShownExchange | None = None
    probabilities: list[float] | None = None
    score: float | None = None
    score_is_mean_from: int | None = None
    reversed_rubric: str | None = None


class Convention(StoredModel):
    score_keys: str | None
    declare: str | None
    score_is_mean_from: int | None
    reversed_rubric: dict[str, int]
    rubrics: list[Rubric]


class Reconciliation(StoredModel):
    """Three counts of the scored pass, each by who counted. None is a count that was not read."""

    agrees: bool
    differing: list[str]
    unread: list[str]
    requests: dict[str, int | None]
    engine_calls: dict[str, int | None]
    input_tokens: dict[str, int | None]
    discarded_output_tokens: int | None
    audit_lines_lost: int | None
