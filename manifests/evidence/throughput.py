"""The part of a receipt about a throughput pass. Its requests are synthetic, so all is public."""

from typing import Literal

from sealrun.manifests.fields import StoredModel

# Who counted: the row's pinned tokenizer; the system itself, unchecked; or nobody, so by size.
TokenBasis = Literal["tokenizer", "reported", "estimated"]
StoppedBy = Literal[
    "plateau", "top", "lease", "budget", "failures", "rate-limit", "client", "broke-off"
]


class SteadyRates(StoredModel):
    """In the steady state, and of answered requests only."""

    at_once: int
    requests_per_s: float
    # Input and output together.
    tokens_per_s: float
    input_tokens_per_s: float
    output_tokens_per_s: float


class LoadStep(SteadyRates):
    # How many requests the system had on average. Far below `at_once`, we did not keep up.
    in_flight: float | None = None
    sent: int
    answered: int
    refused: int
    failed: int
    # The steady part, over which the rates were taken.
    steady_s: float
    # Of the answered requests, under this load.
    latency_p50_ns: str | None
    latency_p95_ns: str | None


class MeanRequest(StoredModel):
    """The mean over the answered requests of the best step."""

    bytes: int
    # By the pass's `token_basis`.
    input_tokens: float
    output_tokens: float
    # The system's own word. None if it gave no counts.
    reported_input_tokens: float | None
    reported_output_tokens: float | None


class Throughput(SteadyRates):
    """The rates are those of the best step, and 0 if no step answered anything."""

    # Whether more load brought no more. Otherwise the rates are a lower bound.
    plateau: bool
    stopped_by: StoppedBy
    # Of `requests_per_s`, as a share of it: from uneven replies, and a speed that wavers.
    standard_error: float | None = None
    steps: list[LoadStep]
    token_basis: TokenBasis
    request: MeanRequest | None
    # The pool whose sizes the requests follow.
    sized_like: str | None
    # The names of the cards that the sandbox was given, one for each card.
    gpus: list[str]
    # Of those cards together, at the best step. None without a plateau or an energy counter.
    joules_per_1000_items: float | None
