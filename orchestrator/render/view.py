"""One view of a run: the facts that its pages state, gathered over all its attempts.

The templates have the words.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Check, Counts, Receipt, Stream
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.scores import Replacement, Score
from sealrun.manifests.evidence.stages import WORDS, seconds_by_phase
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.pages import Pages
from sealrun.orchestrator.render.wording import filled_pairs
from sealrun.orchestrator.results.amendments import Amended
from sealrun.orchestrator.results.records import Scored
from sealrun.orchestrator.results.runs import Run, VerifiedAttempt
from sealrun.orchestrator.tasks import load_task

# By number: the verified attempt, or why it cannot be shown.
Attempts = Mapping[int, VerifiedAttempt | str]
_HASHED = {
    "weights-match-manifest": "the weights",
    "code-matches-pin": "the code",
    "environment-matches-lock": "the wheels",
}


@dataclass(frozen=True)
class RunRefusals:
    actual: list[int]
    unexpected: list[int]
    missing: list[int]
    # How many are at positions that are withheld, and how many were not pre-registered.
    unnamed: int
    unforeseen: int

    @property
    def as_expected(self) -> bool:
        return not (self.unexpected or self.missing or self.unnamed)


@dataclass(frozen=True)
class RunView:
    run: Run
    amended: Amended
    scored: Scored | None
    duplicate_runs: list[Exposed]
    # Every attempt of the row, where `links` has only those of this run.
    attempts: Attempts = field(default_factory=dict, kw_only=True)

    # The result

    @property
    def title(self) -> str:
        return self.amended.row.title or self.run.receipt.row

    @property
    def score(self) -> Score | None:
        return self.scored.score if self.scored else None

    @property
    def task(self) -> str:
        return (self.score or self.run.pool).task.name

    @property
    def pages(self) -> Pages:
        return load_task(self.task).pages()

    @property
    def metric_paths(self) -> list[str]:
        return [score.path_of(m.name) for m in score.metrics] if (score := self.score) else []

    @property
    def ranked_by_latency(self) -> list[str]:
        metrics = self.score.metrics if self.score else []
        return [one.name for one in metrics if one.ranks and "latency" in one.rests_on]

    @property
    def signed_scores(self) -> dict[str, Score]:
        return self.run.verified.records(Score)

    @cached_property
    def counts(self) -> Counts:
        return self.run.counts

    @cached_property
    def refusals(self) -> RunRefusals:
        actual, unexpected, missing = (
            [at for stream in self.streams for at in getattr(stream.refusals, part) or ()]
            for part in ("actual", "unexpected", "missing")
        )
        unnamed = sum(stream.unnamed_refusals for stream in self.streams)
        expected = set(self.run.receipt.expected_refusals or ())
        unforeseen = self.counts.refused - sum(at in expected for at in actual)
        return RunRefusals(actual, unexpected, missing, unnamed, unforeseen)

    # The run's attempts

    @property
    def links(self) -> list[VerifiedAttempt]:
        return self.run.attempts

    @property
    def receipts(self) -> list[Receipt]:
        return [link.receipt for link in self.links]

    @property
    def first(self) -> Receipt:
        return self.links[0].receipt

    @property
    def streams(self) -> list[Stream]:
        return [receipt.stream for receipt in self.receipts if receipt.stream]

    @staticmethod
    def shred(link: VerifiedAttempt) -> Shred:
        shred, later = link.receipt.shred, link.verified.confirmations
        return later[-1].shred if later and not shred.done else shred

    @staticmethod
    def paid_time(receipt: Receipt) -> list[tuple[str, float, float, Decimal]]:
        """What it went on, with the seconds, their share and their price."""
        cost, phases = receipt.cost, seconds_by_phase(receipt, paid_only=True)
        parts = {WORDS[phase]: seconds for phase, seconds in phases.items()}
        if (rest := cost.seconds - sum(parts.values())) >= 1:
            parts["keeping the node between attempts"] = rest
        return [(k, s, s / cost.seconds, cost_of(cost.usd_per_hour, s)) for k, s in parts.items()]

    # Warnings

    @property
    def teardown_unconfirmed(self) -> bool:
        return any(link.verified.teardown.status == "unconfirmed" for link in self.links)

    @property
    def left_a_trace(self) -> bool:
        return any(one.shred.traces and one.shred.traces.found for one in self.receipts)

    @property
    def was_reaped(self) -> bool:
        return any(receipt.reaped for receipt in self.receipts)

    @property
    def was_exposed(self) -> bool:
        """Whether the system may have known any of the items."""
        first, found = self.first, self.first.exposure
        seen = found and (found.seen or found.seen_by_siblings or found.revealed or found.unknown)
        return bool(first.again or self.duplicate_runs or (seen and not first.pool_is_public))

    @property
    def disturbances(self) -> list[str]:
        watched = (stream.conditions for stream in self.streams if stream.conditions)
        return [warning for found in watched for warning in found.warnings.values()]

    @property
    def waivers(self) -> list[tuple[str, str]]:
        return [waiver for receipt in self.receipts for waiver in receipt.waivers.items()]

    def found(self, sign: str) -> bool:
        """Whether any check has that in its evidence."""
        return any(check.evidence.get(sign) for check in _checks(*self.receipts))

    # The system and its gates

    @property
    def row(self) -> Row:
        return self.run.row

    @cached_property
    def last_row(self) -> Row:
        return self.run.folder.row() if len(self.links) > 1 else self.row

    @staticmethod
    def credits(row: Row) -> dict[str, str]:
        links = ", ".join(f"{name} {address}" for name, address in row.links.items())
        said = {"author": row.author, "licence": row.licence, "links": links}
        return {key: text for key, text in said.items() if text}

    @property
    def shared_weights(self) -> set[str]:
        return {weights.name for weights in self.row.weights if weights.shared}

    @property
    def waived_checks(self) -> list[str]:
        return list({c.name: c for c in _checks(self.run.receipt) if "waived" in c.evidence})

    @property
    def hashed_on_the_node(self) -> list[str]:
        """A check that had no file to look at passes too, and then has no evidence."""
        passed = (c.name for c in _checks(self.run.receipt) if c.passed and c.evidence)
        return [_HASHED[name] for name in passed if name in _HASHED]

    def passed(self, gate: str) -> bool:
        return any(one.name == gate and not one.failed for one in self.run.receipt.gates)

    # The row's history

    @property
    def shown(self) -> list[VerifiedAttempt]:
        return [link for link in self.attempts.values() if not isinstance(link, str)]

    @property
    def not_shown(self) -> list[int]:
        return [number for number, link in self.attempts.items() if isinstance(link, str)]

    @staticmethod
    def kind_of(receipt: Receipt) -> str:
        return "draft" if receipt.mode == "smoke" and not receipt.preregistration else receipt.mode

    @property
    def kinds(self) -> Counter[str]:
        return Counter(self.kind_of(link.receipt) for link in self.shown)

    @property
    def bad_endings(self) -> Counter[str]:
        endings = (link.receipt.status for link in self.shown)
        return Counter(status for status in endings if status not in ("complete", "passed"))

    @property
    def replacements(self) -> list[tuple[int, str, Replacement]]:
        return [
            (link.receipt.attempt, file, note)
            for link in self.shown
            for file, note in link.verified.records(Replacement).items()
        ]

    @property
    def variant_of(self) -> list[str]:
        """A later amendment can add to these, and takes none away."""
        siblings = self.first.exposure.siblings if self.first.exposure else ()
        named = [self.row.variant_of, self.amended.row.variant_of, *siblings]
        return [row for row in dict.fromkeys(named) if row]

    @property
    def amendments(self) -> list[Registration]:
        """Those from before the run."""
        return [one for one in self.links[0].verified.registrations if one.amendment]

    @property
    def registrations(self) -> dict[str, tuple[Registration, int, str]]:
        """All on the pool, by hash, each with the attempt that holds it and its file's stem."""
        receipt = self.run.receipt
        # A later amendment is in a later attempt's folder only.
        holder = max(
            (link for link in self.shown if link.receipt.pins.pool == receipt.pins.pool),
            key=lambda link: (len(link.verified.registrations), link.folder == self.run.folder),
        )
        held = zip(holder.receipt.preregistration, holder.verified.registrations, strict=True)
        found = {
            digest: (document, holder.receipt.attempt, f"registration/{document.stem}")
            for digest, document in held
        }
        for later in self.amended.documents:
            stem = self.run.workspace.relative(later.path.with_suffix(""))
            found.setdefault(later.sha256, (later.registration, receipt.attempt, stem))
        return found

    def amended_value(self, key: str) -> list[str]:
        row = self.amended.row
        if key == "pricing" and row.pricing:
            return filled_pairs(row.pricing.model_dump(mode="json"))
        value = self.credits(row).get(key) or getattr(row, key) or []
        return value if isinstance(value, list) else [value]


def _checks(*receipts: Receipt) -> list[Check]:
    return [check for receipt in receipts for gate in receipt.gates for check in gate.checks]
