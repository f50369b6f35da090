"""The board of a task that sealrun does not know, from made-up scores."""

import csv
import json
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from sealrun import BadInput
from sealrun._api.text.evidence import comparison_text
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Metric, TaskPin
from sealrun.orchestrator.contracts.board import BoardExtras, Cell
from sealrun.orchestrator.contracts.pages import Pages
from sealrun.orchestrator.render import ranking, templating
from sealrun.orchestrator.render.board import Board, entry_for, make_board
from sealrun.orchestrator.render.files import board_files, board_text
from sealrun.orchestrator.results.doubts import Doubt
from tests.formats.test_samples import SAMPLES, unpacked
from tests.orchestrator.render.browser import Browser
from tests.orchestrator.render.many import model_report
from tests.parts.needs import need_program

LOSS = Metric(name="loss", unit="nats", better="lower", ranks=True)
HITS = Metric(name="hits", better="higher", ranks=True, bounds=(0, None))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lab = unpacked(SAMPLES[-1], tmp_path_factory.mktemp("sample"), "workspace")
    return model_report(lab.workspace, lab.attempt(3).path)


@pytest.fixture(autouse=True)
def _a_plain_task(monkeypatch):
    plain = SimpleNamespace(board=BoardExtras, pages=Pages, driver=None)
    for module in (ranking, templating):
        monkeypatch.setattr(module, "load_task", lambda _: plain)


def row(model, name, *values, metrics=(LOSS,), usd=0.01, spread=0.0, doubts=(), **changed):
    score = model.score.replace(
        **{"row": name, "task": TaskPin(name="made-up"), "caps": None} | changed,
        metrics=[
            metric.replace(value=value, interval=None if value is None else (value, value))
            for metric, value in zip(metrics, values, strict=True)
        ],
        estimate=model.score.estimate.replace(usd_per_1000=Decimal(str(usd)), times_cap=usd),
    )
    amended = replace(model.amended, row=model.amended.row.model_copy(update={"title": name}))
    scored = replace(model.scored, score=score)
    entry = entry_for(replace(model, scored=scored, amended=amended, doubts=list(doubts)))
    noise = np.linspace(-spread, spread, 101)
    entry.spreads = {m.name: m.value + noise for m in score.metrics if m.value is not None}
    return entry


def board_of(*entries):
    return Board("0" * 64, "a made-up key", [ranking.Ranking(list(entries))])


def data_of(*entries):
    (found,) = json.loads(board_files(board_of(*entries))["board.json"])["rankings"]
    return found


def test_the_lowest_ranks_first_and_a_difference_is_first_minus_second(model):
    values = {"a": 2.0, "zero": 0.0, "none": None, "below": -1.0, "same": 2.0}
    found = data_of(*(row(model, name, value) for name, value in values.items()))
    ranks = [(one["row"], one["rank"]) for one in found["rows"]]
    assert ranks == [("below", 1), ("zero", 2), ("a", 3), ("same", 3), ("none", None)]
    steps = [(pair["difference"], pair["tied"]) for pair in found["neighbours"]]
    assert steps == [(-1, False), (-2, False), (0, True)]
    assert found["rows"][0]["metrics"][0]["better"] == "lower"


def test_rows_within_each_others_noise_are_tied(model):
    rows = row(model, "a", 1.0, spread=0.5), row(model, "b", 1.2), row(model, "c", 900.0)
    near, far = data_of(*rows)["neighbours"]
    assert (near["tied"], near["interval"]) == (True, pytest.approx([-0.675, 0.275]))
    assert (far["tied"], far["interval"]) == (False, pytest.approx([-898.8, -898.8]))


def test_each_metric_ranks_in_its_own_direction(model):
    made = {"a": (1.0, 5.0), "b": (2.0, 7.0), "c": (3.0, 6.0)}
    rows = [row(model, name, *values, metrics=(LOSS, HITS)) for name, values in made.items()]
    text = board_text(board := board_of(*rows))
    table = csv.DictReader(board_files(board)["board.csv"].decode().splitlines())
    ranks = [one["rank"] + one["loss_rank"] + one["hits_rank"] for one in table]
    assert ranks == ["113", "221", "332"]
    assert "Rank is by loss.\nLower is better for loss, and" in text
    assert "#" not in text


def test_caps_and_doubts_take_only_the_ranks_that_rest_on_them(model):
    metrics = LOSS, HITS.replace(rests_on=("latency",))
    rows = [
        row(model, name, loss, 1.0, metrics=metrics, caps=model.score.caps, **more)
        for name, loss, more in (
            ("dear", 1.0, {"usd": 2}),
            ("own-price", 2.0, {"doubts": [Doubt("d", "d", ("cost",))]}),
            ("slowed", 3.0, {"doubts": [Doubt("d", "d", ("latency",))]}),
            ("plain", 4.0, {}),
        )
    ]
    found = {r["row"]: (r["rank"], r["loss_rank"], r["hits_rank"]) for r in data_of(*rows)["rows"]}
    assert found == {
        "slowed": (1, 3, None),
        "plain": (2, 4, 1),
        "dear": (None, 1, 1),
        "own-price": (None, 2, 1),
    }


def test_a_metrics_name_overwrites_no_key(model):
    names = "rank", "row", "pool", "capped", "loss", "loss_low"
    metrics = [LOSS.replace(name=name) for name in names]
    values = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0]
    made = row(model, "a", *values, metrics=metrics, caps=model.score.caps, usd=2)
    (found,) = csv.DictReader(board_files(board_of(made))["board.csv"].decode().splitlines())
    assert [found[key] for key in ("rank", "row", "pool", "capped_rank")] == ["", "a", "sample", ""]
    keys = "metric_rank", "metric_row", "metric_pool", "metric_capped", "loss", "metric_loss_low"
    assert [float(found[key]) for key in keys] == values
    assert (found["loss_low"], found["metric_capped_rank"]) == ("50.0", "1")


@pytest.mark.parametrize("other", [TaskPin(name="other"), TaskPin(name="made-up", version=2)])
def test_tasks_and_their_versions_rank_apart(model, other, monkeypatch):
    monkeypatch.setattr(Ledger, "counting_attempts", lambda _: {("a", "p", 1): 1, ("b", "p", 1): 1})
    rows = {"a": row(model, "a", 1.0), "b": row(model, "b", 2.0, task=other)}
    board = make_board(model.run.workspace, lambda name, *_: rows[name])
    assert [[one["rank"] for one in r["rows"]] for r in board.data()["rankings"]] == [[1], [1]]
    assert f"task {other.name}, version {other.version}" in board_text(board)


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        ((0.0, 0.5, 1.0), (0, 1)),
        ((-30.0, -2.0, 0.0), (None, 0)),
        ((1e-12, 2e-12, 7e-12), (0, 1)),
        ((5e-324, 1e-323, 2e-323), (None, None)),
        ((-1e300, 1e200, 1e300), (None, None)),
        ((1e9, 1e9 + 1, 1e9 + 2), (0, None)),
    ],
)
def test_a_picture_has_the_best_row_on_top_at_any_scale(model, values, bounds, better):
    metrics = [LOSS.replace(better=better, bounds=bounds)]
    best, middle, worst = values if better == "lower" else values[::-1]
    made = {"best": (best, 0.04), "middle": (middle, 0.01), "worst": (worst, 0.02)}
    rows = [row(model, name, v, metrics=metrics, usd=usd) for name, (v, usd) in made.items()]
    picture = ElementTree.fromstring(board_files(board_of(*rows))["pictures/sample-cost.svg"])
    assert [one.score.row for one in rows if "cost" in one.frontiers] == ["best", "middle"]
    height = {dot.get("data-row"): float(dot.get("cy")) for dot in picture.findall("{*}circle")}
    assert 42 <= height["best"] < height["middle"] < height["worst"] <= 300
    assert height["worst"] - height["best"] > 100
    labels = [text.text for text in picture.findall("{*}text") if text.get("class") == "end"]
    assert 3 <= len(set(labels)) == len(labels) <= 7


@pytest.mark.parametrize("value", [0.0, -3.0, 1e-9])
def test_a_lone_row_is_drawn(model, value):
    picture = board_files(board_of(row(model, "a", value)))["pictures/sample-cost.svg"]
    assert 42 <= float(ElementTree.fromstring(picture).find("{*}circle").get("cy")) <= 300


def test_the_page_sorts_the_best_first(model, tmp_path):
    need_program("chromium")
    made = {"a": (1e-7, 5.0), "b": (-2.0, 0.0), "c": (0.0, 3e21), "d": (None, None)}
    rows = [row(model, name, *values, metrics=(LOSS, HITS)) for name, values in made.items()]
    (tmp_path / "board.html").write_bytes(board_files(board_of(*rows))["board.html"])
    with Browser(tmp_path / "chromium") as browser:
        browser.open(tmp_path / "board.html")
        for label, order in (("Hits", "cabd"), ("Loss", "bcad"), ("Loss", "acbd")):
            browser.each("th button", f"e.textContent === {label!r} && e.click()")
            assert "".join(browser.each("tbody tr", "e.dataset.row")) == order


def test_compare_gives_each_metrics_unit_and_direction():
    def figure(better, *interval):
        numbers = {"first": 1.0, "second": 3.0, "difference": -2.0, "interval": interval}
        return numbers | {"unit": "nats", "better": better, "paired": True}

    figures = {"loss": figure("lower", -3, -1), "hits": figure("higher", -3, -1), "gone": None}
    same = {"same_pins": True, "same_pool": False, "differences": [], "attempts": [], "latency": []}
    same |= {"at_once": [1, 1], "latency_comparable": True, "driven": False}
    paired = {"paired": {"level": 0.9, "figures": figures}, "largest_probability_difference": None}
    *_, loss, hits, _ = comparison_text(same | paired).splitlines()
    assert " ".join(loss.split()) == "loss 1 nats 3 nats -2 nats -3 nats to -1 nats lower"
    assert hits.endswith("higher")


@pytest.mark.parametrize(
    ("member", "given"),
    [
        ("fields", lambda *_: {"seen": {1, 2}}),
        ("fields", lambda *_: {"seen": float("nan")}),
        ("fields", lambda *_: ["seen"]),
        ("cells", lambda *_: None),
        ("cells", lambda *_: ["seen"]),
        ("cells", lambda _, score: [Cell("Seen", 1, "1")] * (score.row == "b")),
    ],
)
def test_a_tasks_unusable_columns_are_explained(model, monkeypatch, member, given):
    monkeypatch.setattr(BoardExtras, member, given)
    task = TaskPin(name="questions")
    with pytest.raises(BadInput, match=f"`{member}` of the task"):
        board_files(board_of(row(model, "a", 1.0, task=task), row(model, "b", 2.0, task=task)))


def test_a_tasks_words_stay_text(model, monkeypatch):
    said = "=<i>a</i>|\n# *b*"
    monkeypatch.setattr(BoardExtras, "cells", lambda *_: [Cell(said, 1, said, said)])
    monkeypatch.setattr(BoardExtras, "fields", lambda *_: {said: said})
    files = board_files(board := board_of(row(model, "a", 1.0, metrics=[LOSS.replace(unit=said)])))
    files["board.md"] = MarkdownIt().enable("table").render(files["board.md"].decode()).encode()
    assert not any(b"<i>" in files[n] for n in files if not n.endswith((".json", ".csv")))
    assert b"<em>" not in files["board.md"] and "\n#" not in board_text(board)
    table = csv.reader(files["board.csv"].decode().splitlines())
    assert not any(cell.startswith("=") for line in table for cell in line)
