"""One ranking over several draws, for any metric, from made-up runs and a real ledger."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from sealrun import BadInput
from sealrun.manifests.evidence.facts import Anchor, EquatingFrozen
from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.render.anchors import Equating, Pair
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.equating import Families
from sealrun.orchestrator.render.files import board_csv
from sealrun.orchestrator.render.ranking import Entry
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.spread import Sampled, interval
from sealrun.tasks.questions.pages import QuestionsBoard
from tests.formats.test_samples import SAMPLES, unpacked
from tests.lab import Lab
from tests.orchestrator.render.draws import ACCURACY, plain_entry, run_of
from tests.orchestrator.render.many import model_report

LOSS = Metric(name="loss", unit="nats", better="lower", ranks=True)
SPEED = Metric(name="speed", better="higher", rests_on=("latency",))


class Runs:
    def __init__(self, workspace, model):
        self.workspace, self.model, self.runs = workspace, model, {}
        self.metrics, self._random = [ACCURACY], np.random.default_rng(1)

    def add(self, pool, noise=0.005, **rows):
        for row, given in rows.items():
            values = dict(zip(self.metrics, np.atleast_1d(given).tolist(), strict=True))
            spreads = {m.name: v + self._random.normal(0, noise, 200) for m, v in values.items()}
            metrics = [
                m.replace(value=v, interval=interval(v, spreads[m.name], 0.95, m.bounds))
                for m, v in values.items()
            ]
            self.runs[row, pool, 1] = run_of(self.model, row, pool, metrics, spreads)

    def change(self, row, pool, **values):
        self.runs[row, pool, 1] = replace(self.runs[row, pool, 1], **values)

    def equate(self, pool, reference, rows="abc"):
        pairs = [Pair(self.runs[row, pool, 1], self.runs[row, reference, 1]) for row in rows]
        fact = EquatingFrozen(
            pool=pool,
            pool_sha256=pool,
            reference=reference,
            reference_sha256=reference,
            concurrency=1,
            anchors=[Anchor(row=r, attempt=1, reference_row=r, reference_attempt=1) for r in rows],
            offsets=Equating(pairs).offsets,
            later_scorers=[None, None],
        )
        with self.workspace.locked_ledger() as ledger:
            ledger.add(fact, self.workspace.signer)
        return fact.offsets

    def rankings(self):
        runs = {key: Entry.of(entry) for key, entry in self.runs.items()}
        return Families(runs, self.workspace.read_ledger(), equated=True).rankings(())

    def entries(self):
        (ranking,) = self.rankings()
        return {entry.score.row: entry for entry in ranking.entries}

    def values(self, metric=0):
        return {row: entry.score.metrics[metric].value for row, entry in self.entries().items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lab = unpacked(SAMPLES[-1], tmp_path_factory.mktemp("sample"), "workspace")
    return plain_entry(model_report(lab.workspace, lab.attempt(3).path))


@pytest.fixture
def made(model, tmp_path):
    return Runs(Lab(tmp_path / "workspace").workspace, model)


@pytest.fixture
def two(made):
    made.add("old", a=0.5, b=0.6, c=0.7, early=0.66)
    made.add("new", a=0.4, b=0.51, c=0.58, late=0.55, later=0.52)
    return made


def test_a_fresh_draw_takes_the_median_offset_and_an_anchor_keeps_its_figure(two):
    assert len(two.rankings()) == 2
    assert two.equate("new", "old")["accuracy"].value == pytest.approx(0.1)
    found = two.values()
    assert list(found) == ["c", "early", "late", "later", "b", "a"]
    assert list(found.values()) == pytest.approx([0.7, 0.66, 0.65, 0.62, 0.6, 0.5])
    late = two.entries()["late"]
    assert (late.signed.headline.value, late.draw.pool, late.rank) == (0.55, "new", 3)
    assert np.ptp(late.score.headline.interval) > 2 * np.ptp(late.signed.headline.interval)


def test_the_offsets_uncertainty_counts_across_draws_and_cancels_within_one(two):
    two.equate("new", "old")
    found = two.entries()
    tied = {row: entry.steps["accuracy"].tied for row, entry in found.items() if entry.steps}
    assert tied == {"c": False, "early": True, "late": False, "later": True, "b": False}
    assert (found["early"].rank_range, found["early"].ties) == ((2, 4), 2)
    assert (found["a"].rank_range, found["a"].ties) == ((6, 6), 0)


def test_the_csv_has_the_draw_and_the_raw_figure(two):
    two.equate("new", "old")
    lines = board_csv(Board("0" * 64, "key", two.rankings())).splitlines()
    rows = {row["row"]: row for row in csv.DictReader(lines)}
    keys = "pool", "measured_on", "rank", "raw_accuracy", "equated"
    assert [rows["late"][key] for key in keys] == ["old", "new", "3", "0.55", "True"]
    assert [rows["a"][key] for key in keys] == ["old", "old", "6", "0.5", "False"]


def test_a_chain_adds_its_offsets_and_their_uncertainty(two):
    two.add("third", a=0.35, b=0.45, c=0.54, last=0.53)
    two.equate("third", "new"), two.equate("new", "old")
    (ranking,) = two.rankings()
    found = {draw.pool: (draw.equated_to, draw.offsets.get("accuracy")) for draw in ranking.draws}
    assert [(pool, to) for pool, (to, _) in found.items()] == [
        ("old", None),
        ("new", "old"),
        ("third", "new"),
    ]
    assert found["third"][1].value == pytest.approx(0.15)
    assert np.ptp(found["third"][1].interval) > np.ptp(found["new"][1].interval)
    assert two.values()["last"] == pytest.approx(0.68)


def test_pools_that_two_clones_equated_to_each_other_rank_by_the_first_note(two):
    two.equate("new", "old"), two.equate("old", "new")
    assert two.values()["late"] == pytest.approx(0.65)


def test_no_figure_or_interval_passes_a_bound(two):
    two.add("new", best=0.97, good=0.95)
    two.equate("new", "old")
    found = two.entries()
    assert [(found[row].rank, found[row].rank_range) for row in ("best", "good")] == [
        (1, (1, 1))
    ] * 2
    assert (found["best"].score.headline.value, found["best"].score.headline.interval[1]) == (1, 1)


def test_lower_may_be_better_and_speed_gets_no_offset(made):
    made.metrics = [LOSS, SPEED]
    made.add("old", a=(-1, 10), b=(2, 20), c=(300, 30))
    made.add("new", a=(4, 50), b=(7, 60), c=(305, 70), late=(3, 80))
    assert list(made.equate("new", "old")) == ["loss"]
    assert list(made.values().items()) == [("late", -2), ("a", -1), ("b", 2), ("c", 300)]
    assert made.values(1)["late"] == 80


def test_a_metric_in_doubt_for_an_anchor_is_not_shown_on_another_scale(made):
    made.metrics = [LOSS, SPEED.replace(rests_on=("answers", "latency"))]
    made.add("old", a=(1, 10), b=(2, 20), c=(3, 30))
    made.add("new", a=(2, 11), b=(3, 21), c=(4, 31), late=(9, 80))
    made.change("a", "new", doubts=[Doubt("slowed", "slowed", ("latency",))])
    assert list(made.equate("new", "old")) == ["loss"]
    assert (made.values()["late"], made.values(1)["late"]) == (8, None)


def test_hosted_rows_take_the_offset_in_a_ranking_of_their_own(two):
    two.add("old", first=0.8), two.add("new", second=0.75)
    for key in (("first", "old"), ("second", "new")):
        score = two.runs[*key, 1].score
        two.change(*key, score=score.model_copy(update={"hosted": "a provider"}))
    two.equate("new", "old")
    own, hosted = two.rankings()
    assert (len(own.entries), hosted.title) == (6, "old: hosted APIs")
    assert [e.score.headline.value for e in hosted.entries] == pytest.approx([0.85, 0.8])


@pytest.mark.parametrize("change", ["rescored", "missing", "doubted"])
def test_an_equating_lapses_when_its_anchors_no_longer_give_its_offsets(two, change):
    two.equate("new", "old")
    if change == "rescored":
        two.add("new", a=0.39)
    elif change == "missing":
        del two.runs["a", "old", 1]
    else:
        two.change("a", "old", doubts=[Doubt("d", "d", ("results",))])
    old, new = two.rankings()
    assert [(d.has_lapsed, d.equated_to) for r in (old, new) for d in r.draws] == [
        (False, None),
        (True, "old"),
    ]
    assert not any(entry.is_equated for entry in new.entries)


@pytest.mark.parametrize("spreads", [{}, {"accuracy": Sampled(None, 0.005)}])
def test_without_pairing_the_figures_are_the_same_and_the_intervals_wider(two, spreads):
    two.equate("new", "old")
    before = two.entries()["late"].score.headline
    for row, pool, _ in list(two.runs):
        two.change(row, pool, spreads=spreads)
    after = two.entries()["late"]
    assert after.score.headline.value == before.value
    assert np.ptp(after.score.headline.interval) > np.ptp(before.interval)
    assert (after.rank, after.rank_range is None) == (3, not spreads)


def test_a_row_changes_no_other_rows_figures(two):
    two.equate("new", "old")
    before = two.entries()["late"].score.metrics
    two.add("new", **{f"more-{n}": n / 20 for n in range(20)})
    assert two.entries()["late"].score.metrics == before


def test_a_tasks_unusable_derivation_is_explained(made, monkeypatch):
    made.metrics = [ACCURACY, LOSS]
    made.add("old", a=(0.1, 1), b=(0.2, 2), c=(0.3, 3))
    made.add("new", a=(0.1, 2), b=(0.2, 3), c=(0.3, 4))
    monkeypatch.setattr(QuestionsBoard, "derived", {"accuracy": ["loss"]})
    monkeypatch.setattr(QuestionsBoard, "derive", lambda *_: {"accuracy": [1, 2]})
    with pytest.raises(BadInput, match="`derive` of the task"):
        made.equate("new", "old")
    monkeypatch.setattr(QuestionsBoard, "derived", {"accuracy": ["lost"]})
    with pytest.raises(BadInput, match="`derived` of the task"):
        made.equate("new", "old")


def test_a_range_of_ranks_comes_from_paired_tests_against_all_rows(made):
    made.add("old", a=0.60, b=0.59, c=0.58, far=0.3, unknown=0.2, noise=0.05)
    shared = made.runs["a", "old", 1].spreads["accuracy"]
    # These two err alike, so the little that lies between them is certain.
    made.change("b", "old", spreads={"accuracy": shared - 0.01})
    made.change("unknown", "old", spreads={})
    found = list(made.entries().values())
    assert [(entry.rank_range, entry.ties) for entry in found] == [
        ((1, 3), 1),
        ((2, 3), 1),
        ((1, 3), 2),
        ((4, 5), 1),
        (None, None),
    ]
    assert [entry.steps["accuracy"].tied for entry in found[:4]] == [False, True, False, None]
