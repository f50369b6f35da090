"""One view of a run: the facts that its pages state, gathered over all its attempts.

The templates have the words.
"""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Check, Receipt
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.scores import Replacement, Score
from sealrun.manifests.evidence.stages import WORDS, seconds_by_phase
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.render.wording import filled_pairs
from sealrun.orchestrator.results.chains import VerifiedAttempt

if TYPE_CHECKING:
    from sealrun.orchestrator.render.report import Report

# By number: the verified attempt, or why it cannot be shown.
Attempts = Mapping[int, VerifiedAttempt | str]
_CHOOSES_A_MODEL = re.compile(r"MODEL|CHECKPOINT|CKPT|WEIGHT|ADAPTER|LORA|REVISION", re.I)
_HASHED = {
    "weights-match-manifest": "the weights",
    "code-matches-pin": "the code",
    "environment-matches-lock": "the wheels",
}


class RunView:
    """`attempts` are the run's. `history` has all of the row's, and is empty in an outline."""

    def __init__(self, report: "Report") -> None:
        run, score = report.run, report.score
        self.run, self.score, self.receipt, self.amended = run, score, run.receipt, report.amended
        self.scored, self.attempts, self.history = report.scored, run.attempts, report.attempts
        self.receipts, self.first, self.streams = run.receipts, run.receipts[0], run.streams
        self.task = (score or run.pool).task.name

        # The result
        self.standing, self.is_unranked = report.standing or {}, report.standing == {}
        self.siblings, self.doubts = report.siblings, report.doubts
        self.withdrawn, self.equated = report.withdrawn, report.equated
        metrics = score.metrics if score else []
        self.metric_paths = [score.path_of(one.name) for one in metrics if score]
        self.ranked_by_latency = [m.name for m in metrics if m.ranks and "latency" in m.rests_on]
        self.signed_scores, self.counts = run.verified.records(Score), run.counts
        # Positions, but for a number that are withheld.
        self.refused, self.unexpected, self.not_refused = (
            [at for stream in self.streams for at in getattr(stream.refusals, part) or ()]
            for part in ("actual", "unexpected", "missing")
        )
        self.withheld = sum(stream.unnamed_refusals for stream in self.streams)
        self.refused_as_expected = not (self.unexpected or self.not_refused or self.withheld)
        foreseen = set(self.refused).intersection(run.receipt.expected_refusals or ())
        self.unforeseen_refusals = self.counts.refused - len(foreseen)

        # Warnings
        teardowns = {attempt.verified.teardown.status for attempt in self.attempts}
        self.teardown_unconfirmed = "unconfirmed" in teardowns
        self.left_a_trace = any(r.shred.traces and r.shred.traces.found for r in self.receipts)
        self.was_reaped = any(receipt.reaped for receipt in self.receipts)
        self.duplicate_runs, seen = report.duplicate_runs, self.first.exposure
        seen = None if self.first.pool_is_public else seen
        known = seen and (seen.seen or seen.revealed or seen.unknown)
        self.was_itself_exposed = bool(self.first.again or self.duplicate_runs or known)
        self.was_exposed = bool(self.was_itself_exposed or (seen and seen.seen_by_siblings))
        watched = (stream.conditions for stream in self.streams if stream.conditions)
        self.disturbances = [warning for found in watched for warning in found.warnings.values()]
        self.waivers = [waiver for receipt in self.receipts for waiver in receipt.waivers.items()]
        # The keys of any check's evidence that hold something.
        self.signs = {k for c in _checks(*self.receipts) for k, held in c.evidence.items() if held}

        # The system and its gates
        self.row, checks = run.row, _checks(run.receipt)
        self.shared_weights = {weights.name for weights in run.row.weights if weights.shared}
        self.passed_gates = {gate.name for gate in run.receipt.gates if not gate.failed}
        self.waived_checks = list({c.name: c for c in checks if "waived" in c.evidence})
        # A check that had no file to look at passes too, and then has no evidence.
        hashed = (c.name for c in checks if c.passed and c.evidence)
        self.hashed_on_the_node = [_HASHED[name] for name in hashed if name in _HASHED]

        # The row's history
        self.shown = [one for one in self.history.values() if not isinstance(one, str)]
        self.not_shown = [n for n, attempt in self.history.items() if isinstance(attempt, str)]
        self.kinds = Counter(self.kind_of(attempt.receipt) for attempt in self.shown)
        endings = (attempt.receipt.status for attempt in self.shown)
        self.bad_endings = Counter(one for one in endings if one not in ("complete", "passed"))
        self.replacements = [
            (attempt.receipt.attempt, file, note)
            for attempt in self.shown
            for file, note in attempt.verified.records(Replacement).items()
        ]
        # Those from before the run.
        self.amendments = [one for one in self.attempts[0].verified.registrations if one.amendment]

    @staticmethod
    def kind_of(receipt: Receipt) -> str:
        return "draft" if receipt.mode == "smoke" and not receipt.preregistration else receipt.mode

    @staticmethod
    def shred(attempt: VerifiedAttempt) -> Shred:
        shred, later = attempt.receipt.shred, attempt.verified.confirmations
        return later[-1].shred if later and not shred.done else shred

    @staticmethod
    def paid_time(receipt: Receipt) -> list[tuple[str, float, float, Decimal]]:
        """What it went on, with the seconds, their share and their price."""
        cost, phases = receipt.cost, seconds_by_phase(receipt, paid_only=True)
        parts = {WORDS[phase]: seconds for phase, seconds in phases.items()}
        if (rest := cost.seconds - sum(parts.values())) >= 1:
            parts["keeping the node between attempts"] = rest
        return [(k, s, s / cost.seconds, cost_of(cost.usd_per_hour, s)) for k, s in parts.items()]

    @staticmethod
    def credits(row: Row) -> dict[str, str]:
        links = ", ".join(f"{name} {address}" for name, address in row.links.items())
        said = {"author": row.author, "licence": row.licence, "links": links}
        return {key: text for key, text in said.items() if text}

    @property
    def installed(self) -> list[str]:
        """Every package, as NAME==VERSION."""
        build, staging = self.receipt.build, self.receipt.staging
        wheels = (file.split("-")[:2] for file in (staging.wheels if staging else ()))
        return build.packages if build else sorted("==".join(parts) for parts in wheels)

    @property
    def named_packages(self) -> list[str]:
        """Those that the row's own lines or its repository are named for."""
        row, build = self.row, self.row.build
        commands = [word for part in (*row.services, row.server) for word in part.command]
        repository = (build.git or "").rstrip("/").rpartition("/")[2] if build else ""
        said = " ".join(
            [*commands, row.function or "", repository, *(build.install if build else ())]
        )
        words = {*re.findall(r"[\w.-]+", said), *re.findall(r"[\w-]+", said)}
        names = {re.sub(r"[-_.]", "", word).lower() for word in words} - {"pip"}
        family = f"{repository.removesuffix('.git').lower()}-"
        return [
            package
            for package in self.installed
            if re.sub(r"[-_.]|==.*", "", package).lower() in names or package.startswith(family)
        ]

    def variables(self, *, of_the_model: bool) -> str:
        """As a shell takes them: those that seem to choose the model, or else the others."""
        places = ["/models/", *(weights.repo for weights in self.row.weights if weights.repo)]
        return " ".join(
            f"{name}={shlex.quote(value)}"
            for name, value in self.row.server.env.items()
            if of_the_model
            == bool(_CHOOSES_A_MODEL.search(name) or any(p in value for p in places))
        )

    @property
    def registrations(self) -> dict[str, tuple[Registration, int, str]]:
        """All on the pool, by hash, each with the attempt that holds it and its file's stem."""
        receipt = self.run.receipt
        # A later amendment is in a later attempt's folder only.
        holder = max(
            (one for one in self.shown if one.receipt.ran_on == receipt.ran_on),
            key=lambda one: (len(one.verified.registrations), one.folder == self.run.folder),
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
