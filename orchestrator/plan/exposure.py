"""Which of a pool's items a system has been sent before, under whatever names."""

from collections import defaultdict
from dataclasses import replace

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Exposed, Revealed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.node import Built
from sealrun.manifests.evidence.receipt import Exposure
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.system import System, pinned_by
from sealrun.orchestrator.pool_history import Fingerprint, fingerprints_of
from sealrun.orchestrator.pools import open_pool


class ExposureHistory:
    """One system's exposures, with those of every row that may be the same system.

    Only a declaration sets such a row apart, and only if what it runs differs: then its exposures
    are a sibling's. Those that cannot be told to be another system's are `doubtful`.
    """

    def __init__(
        self,
        workspace: Workspace,
        ledger: Ledger,
        system: System,
        pool: Pool,
        built: Built | None = None,
    ) -> None:
        self._workspace, self._ledger, self._pool = workspace, ledger, pool
        self._closed = ledger.closed()
        ours = replace(system.pinned, packages=built.packages) if built else system.pinned
        self.identities = ours.identities()
        self.facts: list[Exposed] = []
        self._doubtful: list[Exposed] = []
        # By attempt: in what it differs from this row, if it does and is another row's.
        self.differences: dict[tuple[str, int], list[str]] = {}
        same_files, declared = system.pins(pool.record).system, set[str | None]()
        for fact in ledger.facts(Exposed):
            # The entry comes first, so an attempt can end between it and its first item.
            if fact.key in self._closed and not self._closed[fact.key].streamed:
                continue
            matches = not {*fact.identities}.isdisjoint(self.identities)
            if fact.judge and not {*fact.judge.identities}.isdisjoint(self.identities):
                self.facts.append(fact)
                continue
            if not matches and upgrade.has_full_identities(fact):
                continue
            if matches and (fact.row == system.name or ours.row.api):
                self.facts.append(fact)
                continue
            theirs = pinned_by(workspace, workspace.attempt(*fact.key))
            if theirs is None:
                (self.facts if matches or fact.system == same_files else self._doubtful).append(
                    fact
                )
            elif matches or not {*theirs.identities()}.isdisjoint(self.identities):
                self.facts.append(fact)
                declared.add(theirs.row.variant_of)
                if fact.row != system.name and not ours.row.api:
                    self.differences[fact.key] = ours.differences(theirs)
        relatives = (declared | {fact.row for fact in self.facts}) - {None, system.name}
        is_declared = system.row.variant_of in relatives or system.name in declared
        self._siblings = [f for f in self.facts if is_declared and self.differences.get(f.key)]
        self.facts = [fact for fact in self.facts if fact not in self._siblings]

    def _items(self, pool_sha256: str) -> list[Fingerprint] | None:
        return fingerprints_of(self._workspace, self._ledger, pool_sha256)

    def _shown_in(self, facts: list[Exposed]) -> tuple[set[Fingerprint], int]:
        """The items, and how many of these runs were on pools whose items are unknown."""
        shown, unknown = set[Fingerprint](), 0
        reaches: dict[str, list[int | None]] = defaultdict(list)
        for fact in facts:
            closed = self._closed.get(fact.key)
            reaches[fact.pool_sha256].append(closed.reached if closed else None)
        # Once for each pool, however often it was shown.
        for digest, reached in reaches.items():
            if (earlier := self._items(digest)) is None:
                unknown += len(reached)
                continue
            furthest = max(len(earlier) if count is None else count for count in reached)
            shown.update(earlier[:furthest])
        return shown, unknown

    def summary(self, facts: list[Exposed]) -> Exposure:
        items = self._items(self._pool.record.sha256)
        if items is None:
            open_pool(self._workspace, self._pool)  # Raises, and says why.
        assert items
        (shown, unknown), (to_siblings, unsure) = map(self._shown_in, (facts, self._siblings))
        revealed = {
            item.content
            for fact in self._ledger.facts(Revealed)
            for item in self._items(fact.pool_sha256) or ()
        }
        sent, sent_to_siblings = ({item.content for item in some} for some in (shown, to_siblings))
        # Calling an item open does not undo that the system was shown it as a secret.
        secrets = {item.content for item in shown | to_siblings if item.is_sealed} - revealed
        has_sealed = any(item.is_sealed for item in items)
        sealed = [i.content for i in items if i.is_sealed or i.content in secrets or not has_sealed]
        return Exposure(
            sealed_items=len(sealed),
            seen=sum(content in sent for content in sealed),
            revealed=sum(content in revealed for content in sealed),
            unknown=len(self._doubtful) + unknown + unsure,
            identities=self.identities,
            siblings={fact.row: self.differences[fact.key] for fact in self._siblings},
            seen_by_siblings=sum(content in sent_to_siblings for content in sealed),
        )


def check_exposure(
    workspace: Workspace,
    ledger: Ledger,
    request: RunRequest,
    system: System,
    pool: Pool,
    built: Built | None = None,
) -> Exposure:
    """Raises if the system has seen this pool, or most of its sealed items, and nobody said why.

    `built` is this attempt's build: a first build's packages are not known before.
    """
    if request.again is not None and not request.again.strip():
        raise BadInput("--again is empty", hint="Give the reason; it is published.")
    history = ExposureHistory(workspace, ledger, system, pool, built)
    facts, keys = history.facts, [fact.key for fact in history.facts]
    if request.resumes and (resumed := (request.row, request.resumes.attempt)) in keys:
        # What came before the run was settled when it began.
        facts = facts[keys.index(resumed) + 1 :]
    found = history.summary(facts)
    same_pool = [fact for fact in facts if fact.pool_sha256 == pool.record.sha256]
    if (
        pool.record.public
        or request.again
        or not (same_pool or 2 * found.seen > found.sealed_items)
    ):
        return found
    what = "" if same_pool else f"{found.seen:,} of the {found.sealed_items:,} sealed items of "
    identical = [fact for fact in same_pool or facts if not history.differences.get(fact.key)]
    last, who = (identical or same_pool or facts)[-1], "provider" if system.row.api else "system"
    cause = (
        f"has already seen {what}the pool {pool.record.name!r}, "
        f"in attempt {last.attempt} of {last.row}" + ("" if same_pool else " or before")
    )
    hint = "To show it the pool again, give --again REASON, which is recorded."
    if last.judge and {*last.judge.identities} & {*history.identities} and last.row != system.name:
        gold = f"It was sent the gold too, since it hosts the judge {last.judge.row}."
        raise BadInput(f"this {who} {cause}", hint=f"{gold} {hint}")
    if identical:
        if system.row.variant_of and last.key in history.differences:
            hint = f"It is no variant: the two run the same. {hint}"
        resume = "`sealrun measure --resume` goes on with an interrupted run."
        raise BadInput(f"this {who} {cause}", hint=f"{resume} {hint}")
    hint += (
        f' If it is another system, write variant_of = "{last.row}" at the top of '
        f"rows/{system.name}/row.toml; that is published, and links the two."
    )
    if any(not weights.shared for weights in system.row.weights):
        hint += " If the two only build on one public base, set shared = true on those [[weights]]."
    parts = ", ".join(history.differences[last.key])
    raise BadInput(f"this may be the system that {cause}; the two differ in: {parts}", hint=hint)
