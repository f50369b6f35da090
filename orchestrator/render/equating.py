"""Joining the draws that are equated into one ranking."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from sealrun.manifests.evidence.facts import Closed, EquatingFrozen, Exposed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.contracts.grades import Values
from sealrun.orchestrator.render.anchors import Equating, Pair, figures_of, noise_of, offset_of
from sealrun.orchestrator.render.ranking import Draw, Entry, Peers, Ranking, RunKey
from sealrun.orchestrator.results.offsets import Link, Rows, margins
from sealrun.orchestrator.results.spread import within
from sealrun.orchestrator.results.ties import Footing


def anchor_runs(fact: EquatingFrozen) -> list[tuple[RunKey, RunKey]]:
    new, reference = (fact.pool_sha256, fact.concurrency), (fact.reference_sha256, fact.concurrency)
    return [((one.row, *new), (one.reference_row, *reference)) for one in fact.anchors]


def joined_pools(ledger: Ledger, pool_sha256: str) -> set[str]:
    """The pool, and all that may rank with it."""
    found, links = {pool_sha256}, ledger.equatings().values()
    for _ in links:
        ends = ({fact.pool_sha256, fact.reference_sha256} for fact in links)
        found = found.union(*(both for both in ends if both & found))
    return found


def completion_order(ledger: Ledger) -> dict[RunKey, int]:
    """When each row first got through each pool. Nothing that is done later changes it."""
    keys = {one.key: (one.row, one.pool_sha256, one.concurrency) for one in ledger.facts(Exposed)}
    ended = (f.key for f in ledger.facts(Closed) if f.status == "complete" and f.key in keys)
    return {key: n for n, key in enumerate(dict.fromkeys(map(keys.__getitem__, ended)))}


def _if_it_holds(fact: EquatingFrozen, runs: dict[RunKey, Entry]) -> Equating | None:
    """Only while its anchors' runs, as they count and are scored now, give the signed offsets."""
    if not all(key in runs for keys in anchor_runs(fact) for key in keys):
        return None
    pairs = [Pair(runs[new], runs[reference]) for new, reference in anchor_runs(fact)]
    if len({(pair.new.peers, pair.reference.peers) for pair in pairs}) > 1:
        return None
    scorers = [entry.score.later_scorer for entry in pairs[0]]
    if pairs[0].new.peers.rules != pairs[0].reference.peers.rules or scorers != fact.later_scorers:
        return None
    found = Equating(pairs)
    is_as_signed = found.offsets.keys() == fact.offsets.keys() and all(
        math.isclose(found.offsets[name].value, signed.value, abs_tol=1e-12)
        for name, signed in fact.offsets.items()
    )
    return found if is_as_signed else None


class Families:
    """The groups of peers that rank together, by the equatings that hold."""

    def __init__(self, runs: dict[RunKey, Entry], ledger: Ledger, *, equated: bool) -> None:
        """`runs` also has those of anchors that were withdrawn."""
        self._runs, self._ledger, self._withdrawn = runs, ledger, ledger.withdrawn()
        self._lapsed = ledger.equatings() if equated else {}
        self._above: dict[Peers, tuple[Peers, Equating]] = {}
        for key, fact in list(self._lapsed.items()):
            if found := _if_it_holds(fact, runs):
                new, reference = (entry.peers for entry in found.pairs[0])
                # Two clones may each have equated one pool to the other.
                if self._root(reference) != new:
                    del self._lapsed[key]
                    # Hosted APIs rank apart, but had the same items.
                    for hosted in (True, False):
                        above = reference._replace(is_hosted=hosted), found
                        self._above[new._replace(is_hosted=hosted)] = above

    def _root(self, peers: Peers) -> Peers:
        return self._root(self._above[peers][0]) if peers in self._above else peers

    def _way(self, peers: Peers) -> list[Equating]:
        above = self._above.get(peers)
        return [above[1], *self._way(above[0])] if above else []

    def rankings(self, left_out: Collection[RunKey]) -> list[Ranking]:
        families = defaultdict[Peers, dict[Peers, list[Entry]]](lambda: defaultdict(list))
        for (row, *_), entry in self._runs.items():
            if row not in self._withdrawn:
                families[self._root(peers := entry.peers)][peers].append(entry)
        found = (self._ranking(family, left_out) for family in families.values())
        return [ranking for ranking in found if ranking]

    def _ranking(
        self, family: dict[Peers, list[Entry]], left_out: Collection[RunKey]
    ) -> Ranking | None:
        shown, entries, draws = self._shown(family, left_out), [], []
        first, *_ = next(iter(family.values()))
        way = self._way(first.peers)
        reference = Draw.of((way[-1].pairs[0].reference if way else first).score)
        if fact := self._lapsed.get(self._root(first.peers).ran_on):
            reference = replace(reference, equated_to=fact.reference, has_lapsed=True)
        for peers, group in family.items():
            own, draw = [entry for entry in group if entry.key in shown], reference
            if way := self._way(peers):
                draws.append(draw := self._draw(way))
                own = own and on_the_scale(own, way)
            for entry in own:
                entry.draw = draw
            entries += own
        draws.sort(key=lambda draw: draw.pool)
        return Ranking(entries, [reference, *draws]) if entries else None

    def _shown(self, family: dict[Peers, list[Entry]], left_out: Collection[RunKey]) -> set[RunKey]:
        """For each row: its complete run nearest to the reference, and of those the earliest.

        Only the ledger decides, so neither a second try nor damage to the first can raise a figure.
        """
        depths = {peers.ran_on: len(self._way(peers)) for peers in family}
        order = completion_order(self._ledger) if any(depths.values()) else {}
        keys = [entry.key for group in family.values() for entry in group]
        keys += [key for key in left_out if key[1:] in depths and len(depths) > 1]
        keys.sort(key=lambda key: (key not in order, depths[key[1:]], order.get(key, 0), key))
        return set({key[0]: key for key in reversed(keys)}.values())

    def _draw(self, way: list[Equating]) -> Draw:
        pairs, level = way[0].pairs, way[0].rule.score.bootstrap.level
        return replace(
            Draw.of(pairs[0].new.score),
            equated_to=pairs[0].reference.score.pool,
            offsets={
                name: offset_of(links, level, way[0].offsets[name].anchors)
                for name, links in _links_along(way).items()
                if name in way[0].offsets
            },
            anchors=[pair.new.score.row for pair in pairs],
            withdrawn_anchors=sorted({e.score.row for p in pairs for e in p} & {*self._withdrawn}),
        )


def _links_along(way: Sequence[Equating]) -> dict[str, list[Link]]:
    names = (name for name in way[0].links if all(name in step.links for step in way))
    return {name: [step.links[name] for step in way] for name in names}


def on_the_scale(entries: Sequence[Entry], way: Sequence[Equating]) -> list[Entry]:
    """Copies of one draw's entries, with the figures of the reference to which `way` leads."""
    rule, links, draw = way[0].rule, _links_along(way), entries[0].score.pool_sha256
    figures = raw = figures_of([entry.score for entry in entries])
    for name in rule.shifted:
        by = sum(link.offset for link in links[name]) if name in links else math.nan
        figures = rule.moved(figures, name, by)
    figures = figures | rule.derive(figures)
    found = [
        replace(e, before_equating=e.score, spreads={**e.spreads}, footings={}) for e in entries
    ]
    changed: dict[str, list[Metric]] = {}
    for name in (*rule.shifted, *rule.derived):
        slopes = stretch = np.ones(len(entries))
        if name in rule.derived and name in links:
            slopes, before = (rule.slopes(f, name, way[0].offsets).sum(0) for f in (figures, raw))
            # Where its formula is steeper than it was, the row's own noise moves it further.
            stretch = np.divide(slopes, before, out=stretch, where=slopes * before > 0)
        rows = Rows(draw, noise_of(entries, name).times(stretch), links.get(name, ()), slopes)
        values = np.where(np.isnan(raw[name]) | (name not in links), np.nan, figures[name])
        changed[name] = _metrics(entries, name, values, rows, stretch)
        for entry, slope, factor in zip(found, slopes.tolist(), stretch.tolist(), strict=True):
            entry.footings[name] = Footing(draw, rows.links, slope)
            if name in rule.derived and isinstance(spread := entry.spreads.get(name), np.ndarray):
                entry.spreads[name] = spread * factor
    for n, entry in enumerate(found):
        score = entry.score
        metrics = [changed[m.name][n] if m.name in changed else m for m in score.metrics]
        # A task may repeat a metric's value among its own keys.
        repeated = {m.name: m.value for m in metrics if m.name in changed.keys() & score.details}
        entry.score = score.model_copy(update={"metrics": metrics, **repeated})
    return found


def _metrics(
    entries: Sequence[Entry], name: str, values: Values, rows: Rows, stretch: Values
) -> list[Metric]:
    """Each keeps the shape of its own interval, which grows by what the offsets add."""
    level, found = entries[0].score.bootstrap.level, []
    with np.errstate(all="ignore"):
        alone = NormalDist().inv_cdf((1 + level) / 2) * rows.noise.stderr
        added = np.sqrt(np.maximum(0, margins(rows, Rows.exact(), level)[:, 0] ** 2 - alone**2))
    for entry, *numbers in zip(entries, values, added, stretch, strict=True):
        metric, span, (value, more, factor) = entry.score.metric(name), None, map(float, numbers)
        if metric.interval and metric.value is not None and math.isfinite(value + more):
            halves = (math.hypot(factor * (end - metric.value), more) for end in metric.interval)
            span = within(value, next(halves), next(halves), metric.bounds)
        known = value if math.isfinite(value) else None
        found.append(metric.model_copy(update={"value": known, "interval": span}))
    return found
