"""Putting a fresh draw on the scale of an earlier one."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.facts import Anchor, Closed, EquatingFrozen, Exposed, Opened
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.registration import LATE_KEYS
from sealrun.manifests.inputs.pools import Pool, PoolRecord
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.digests import sha256_json
from sealrun.manifests.progress import warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.bundled import BUILTIN
from sealrun.orchestrator.render.anchors import Equating, Pair, Rule
from sealrun.orchestrator.render.board import read_runs, unsigned_summaries
from sealrun.orchestrator.render.equating import completion_order
from sealrun.orchestrator.render.ranking import Entry
from sealrun.orchestrator.render.wording import counted, duration
from sealrun.orchestrator.results.offsets import FEWEST_ANCHORS
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.tasks import task_of

# Keys of a row that say where and how it may be measured, and not what it is.
_TERMS = {*LATE_KEYS, "expected_refusals", "hardware", "limits", "require_smoke", "waivers"}


@dataclass(frozen=True)
class Proposal:
    fact: EquatingFrozen
    equating: Equating
    # The rows that ran on both and are no anchors, each with the reason.
    passed_over: dict[str, str]
    # Whether the ledger says the same.
    is_frozen: bool


def equate(workspace: Workspace, new: str, to: str, rules: Rules, *, freeze: bool) -> Proposal:
    pool, reference, ledger = workspace.pool(new), workspace.pool(to), workspace.read_ledger()
    _require_comparable(pool, reference, ledger)
    field = _Field(workspace, ledger, rules, pool, reference)
    if len(pairs := field.anchors()) < FEWEST_ANCHORS:
        raise field.too_few(pairs)
    if not all(entry.spreads for pair in pairs for entry in pair):
        warn("Without the pool key and the anchors' replies, the intervals are wider than need be.")
    equating = Equating(pairs)
    fact = EquatingFrozen(
        pool=new,
        pool_sha256=pool.record.sha256,
        reference=to,
        reference_sha256=reference.record.sha256,
        concurrency=pool.record.concurrency,
        anchors=[
            Anchor(
                row=ours.score.row,
                attempt=ours.attempt,
                reference_row=theirs.score.row,
                reference_attempt=theirs.attempt,
            )
            for ours, theirs in pairs
        ],
        offsets=equating.offsets,
        later_scorers=[entry.score.later_scorer for entry in pairs[0]],
    )
    is_frozen = ledger.equatings().get(pool.record.asked_as) == fact
    if freeze and not is_frozen:
        with workspace.locked_ledger() as ledger:
            ledger.add(fact, workspace.signer)
    return Proposal(fact, equating, field.passed_over, freeze or is_frozen)


def undo_equating(workspace: Workspace, name: str) -> EquatingFrozen:
    pool = workspace.pool(name)
    with workspace.locked_ledger() as ledger:
        if not (fact := ledger.equatings().get(pool.record.asked_as)):
            raise BadInput("is not equated", place=pool.folder, hint="There is nothing to undo.")
        ledger.add(fact := fact.replace(undone=True), workspace.signer)
    return fact


def _require_comparable(pool: Pool, reference: Pool, ledger: Ledger) -> None:
    def terms(record: PoolRecord) -> dict[str, object]:
        later = ledger.later_scorer(record.sha256)
        sealed = task_of(record.task).scorer_of(record)
        return {
            "task": (record.task.name, record.task.version),
            "scorer": (later.scorer, later.scorer_sha256) if later else sealed,
            "judge": record.judge and record.judge.terms,
            "concurrency": record.concurrency,
        }

    ours, theirs, name = pool.record, reference.record, reference.folder.name
    if ours.sha256 == theirs.sha256:
        cause = f"has the same items as {name}"
        raise BadInput(cause, place=pool.folder, hint="Give another draw with --to.")
    for (what, one), other in zip(terms(ours).items(), terms(theirs).values(), strict=True):
        if one != other:
            hint = (
                f"Only draws that are asked and graded alike can be equated. Seal it as {name} was."
            )
            raise BadInput(f"has another {what} than {name}", place=pool.folder, hint=hint)
    above, at = ledger.equatings(), theirs.asked_as
    while fact := above.pop(at, None):
        if (at := (fact.reference_sha256, fact.concurrency)) == ours.asked_as:
            hint = f"They rank together. To turn it round, first: sealrun equate {fact.pool} --undo"
            raise BadInput(f"{name} is on this pool's scale already", place=pool.folder, hint=hint)


def _pins(entry: Entry) -> str:
    """What ran, whatever its row is called. Our own files and a default image are left out."""
    ours = {"code", "system"} if (entry.row.code or "").startswith(BUILTIN) else set()
    pins = entry.pins.model_dump(
        mode="json", exclude={"row", "pool", "first_party", "image", *ours}
    )
    return sha256_json([pins, {k: v for k, v in entry.row.published().items() if k not in _TERMS}])


class _Field:
    """The runs that count on the two pools."""

    def __init__(
        self, workspace: Workspace, ledger: Ledger, rules: Rules, pool: Pool, reference: Pool
    ) -> None:
        self._workspace, self._ledger, self._pools = workspace, ledger, (pool, reference)
        hashes = {one.record.sha256 for one in self._pools}
        summaries = unsigned_summaries(workspace, rules, with_spreads=True)
        runs, left_out = read_runs(workspace, ledger, summaries, hashes)
        order, self._withdrawn = completion_order(ledger), ledger.withdrawn()
        in_order = sorted(runs.values(), key=lambda entry: order.get(entry.key, len(order)))
        self._new, self._old = (
            [entry for entry in in_order if entry.ran_on == one.record.asked_as]
            for one in self._pools
        )
        on_both = set.intersection(
            *({row for row, ran, _ in ledger.counting_attempts() if ran == one} for one in hashes)
        )
        # Or damage to a run could choose the anchors.
        for one in left_out.values():
            if one.exit_status and one.row in on_both - self._withdrawn.keys():
                cause = f"the anchors are not whole: {one.row}, attempt {one.attempt}: {one.why}"
                raise BadEvidence(cause, hint="Fix that first, or withdraw the row.")
        self.passed_over = dict.fromkeys(sorted(on_both & self._withdrawn.keys()), "is withdrawn")
        self._exposed = {fact.key: fact for fact in ledger.facts(Exposed)}
        own = (e for e in self._old if not (e.score.hosted or e.score.row in self._withdrawn))
        self._needs_hosted = sum(entry.score.complete for entry in own) < FEWEST_ANCHORS
        if self._new and self._old:
            ours, theirs = ([m.name for m in e[0].score.metrics] for e in (self._new, self._old))
            if ours != theirs:
                cause = f"has other metrics than {reference.folder.name}"
                raise BadInput(cause, place=pool.folder, hint="Seal the two from the same task.")

    def _why_unfit(self, entry: Entry) -> str | None:
        score, rule = entry.score, Rule(entry.score)
        if score.row in self._withdrawn:
            return "is withdrawn"
        if not score.complete:
            return f"has only a partial run on {score.pool}"
        if score.hosted and not self._needs_hosted:
            return "is a hosted API, which may change unseen"
        if any(doubt.name == "after-reveal" for doubt in entry.doubts):
            return f"ran on {score.pool} after its items were revealed"
        lacking = [name for name in rule.needed if not rule.trusts(entry, rule.shifted[name])]
        return f"has no {lacking[0]} beyond doubt on {score.pool}" if lacking else None

    def _signs_of_copy(self, pair: Pair) -> set[Hashable]:
        """A copy has the same pins, or is a relative that scores just the same on both draws."""
        entry, names = pair.new, Rule(pair.new.score).shifted
        figures = tuple(one.score.metric(name).value for one in pair for name in names)
        exposed = self._exposed.get((entry.score.row, entry.attempt))
        # One provider's models share their identities.
        known = exposed.identities if exposed and not entry.score.hosted else []
        kin = {entry.score.row, *entry.family, *known}
        return {_pins(entry), *((one, figures) for one in kin)}

    def anchors(self) -> list[Pair]:
        by_row = {entry.score.row: entry for entry in self._old}
        by_pins = {_pins(e): e for e in reversed(self._old) if not self._why_unfit(e)}
        alike = defaultdict[Hashable, list[Pair]](list)
        for ours in self._new:
            row = ours.score.row
            if not (theirs := by_row.get(row) or by_pins.get(_pins(ours))):
                continue
            if why := self._why_unfit(ours) or self._why_unfit(theirs):
                self.passed_over[row] = why
            elif _pins(ours) != _pins(theirs):
                self.passed_over[row] = "had other pins on each"
            elif ours.peers.rules != theirs.peers.rules:
                self.passed_over[row] = "has another profile on each; give one with --profile"
            else:
                alike[ours.peers, theirs.peers].append(Pair(ours, theirs))
        pairs, *others = sorted(alike.values(), key=len, reverse=True) or [[]]
        self.passed_over |= {p.new.score.row: "ranks apart from them" for o in others for p in o}
        seen: dict[Hashable, str] = {}
        for pair in pairs:
            signs, row = self._signs_of_copy(pair), pair.new.score.row
            if first := min((seen[sign] for sign in signs if sign in seen), default=None):
                self.passed_over[row] = f"is a copy of {first}, by its pins or its figures"
            seen |= dict.fromkeys(signs, first or row)
        return [pair for pair in pairs if pair.new.score.row not in self.passed_over]

    def too_few(self, pairs: list[Pair]) -> BadInput:
        (pool, reference), lacking = self._pools, FEWEST_ANCHORS - len(pairs)
        cause = (
            f"has {counted(len(pairs), 'anchor')} with {reference.folder.name}, and needs "
            f"{FEWEST_ANCHORS}: systems that ran on both"
        )
        cause += "".join(f". {row} {why}" for row, why in self.passed_over.items())
        opened, closed = (
            {fact.key: (at, fact) for _, at, fact in self._ledger.dated(kind)}
            for kind in (Opened, Closed)
        )
        usd = {key: fact.usd for key, fact in self._ledger.closed().items()}

        def cost(entry: Entry) -> tuple[Decimal, float]:
            keys = [(entry.score.row, number) for number in entry.score.receipts]
            seconds = sum((closed[key][0] - opened[key][0]).total_seconds() for key in keys)
            return sum((usd[key] for key in keys), Decimal(0)), seconds

        done = [{e.score.row for e in side if e.score.complete} for side in (self._new, self._old)]
        # A run on a revealed reference would be no anchor.
        able = [*self._old, *([] if reference.record.public else self._new)]
        able = [e for e in able if e.score.row not in done[0] & done[1] and not self._why_unfit(e)]
        able = [e for e in able if (self._workspace.rows / e.score.row / ROW_FILE).exists()]
        # Hosted and self-hosted rows rank apart, so the anchors are of one kind.
        kinds = Counter(bool(e.score.hosted) for e in [pair.new for pair in pairs] or able)
        cheapest: dict[str, Entry] = {}
        for entry in sorted(able, key=cost):
            if bool(entry.score.hosted) == kinds.most_common(1)[0][0]:
                cheapest.setdefault(_pins(entry), entry)
        taken = {_pins(pair.new) for pair in pairs}
        lines = [
            f"sealrun measure {entry.score.row} --pool "
            f"{(reference if entry.ran_on == pool.record.asked_as else pool).folder.name}"
            f"  # its run cost USD {cost(entry)[0]:,.2f} and took {duration(cost(entry)[1])}"
            for pins, entry in cheapest.items()
            if pins not in taken
        ][:lacking]
        hint = "\n  ".join(["The cheapest to measure:", *lines]) + "\n" if lines else ""
        if more := lacking - len(lines):
            hint += f"Measure {counted(more, 'more system')} on both pools."
        return BadInput(cause, place=pool.folder, hint=hint.strip())
