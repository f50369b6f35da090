"""`equate` and `withdraw`, on signed runs of a simulated node."""

import csv
import json
import shutil
from dataclasses import replace
from statistics import median

import pytest

from benchmarks import leaderboard
from benchmarks.rig import Bench
from sealrun.orchestrator.render import board as boards
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.lab import make_items
from tests.parts.needs import need_program

FREEZE = "equate", "draw-2", "--to", "draw-1", "--freeze"


@pytest.fixture(scope="module")
def two_draws(tmp_path_factory):
    """Three rows ran on both draws, `early` on the first alone, and `late` on the second."""
    need_program("bwrap")
    bench = Bench(tmp_path_factory.mktemp("standings") / "workspace")
    leaderboard.make(bench, rows=3, draws=2, items=60, equated=False)
    leaderboard.measure(bench, "early", 1), leaderboard.measure(bench, "late", 2)
    return bench.root.parent


@pytest.fixture
def lab(two_draws, tmp_path):
    shutil.copy(two_draws / "recording", tmp_path)
    return Bench(shutil.copytree(two_draws / "workspace", tmp_path / "workspace"), init=False)


def rows_of(ranking):
    return {row["row"]: row for row in ranking["rows"]}


def one_ranking(lab):
    (ranking,) = lab.run("report")["rankings"]
    return rows_of(ranking)


def another_draw(lab, number, *options):
    items = make_items(60, text=f"Draw {number} of the parcels came late again. " * 20)
    lab.seal(items, f"draw-{number}", *options)


def test_frozen_offsets_make_one_ranking_in_every_file(lab):
    scores = {path: path.read_bytes() for path in lab.root.glob("runs/*/*/later/*")}
    old, new = map(rows_of, lab.run("report")["rankings"])
    before = (lab.root / "ledger.jsonl").read_bytes()
    shown = lab.run(*FREEZE[:-1])
    assert (shown["frozen"], (lab.root / "ledger.jsonl").read_bytes()) == (False, before)
    assert lab.run(*FREEZE)["offsets"] == shown["offsets"]
    assert "That is frozen" in lab.run(*FREEZE, as_json=False).stdout
    assert (lab.root / "ledger.jsonl").read_bytes().count(b"\n") == before.count(b"\n") + 1

    rows, axes = one_ranking(lab), {axis: new["late"][axis] for axis in ("speed", "cost")}
    for axis in ("intelligence", "calibration"):
        offset = median(old[row][axis] - new[row][axis] for row in old.keys() & new.keys())
        assert shown["offsets"][axis]["value"] == pytest.approx(offset) != 0
        axes[axis] = new["late"][axis] + offset
    late, profile = rows["late"], JevBenchProfile.bundled()
    assert {axis: late[axis] for axis in axes} == pytest.approx(axes)
    assert late["capability"] == pytest.approx((axes["intelligence"] + axes["calibration"]) / 2)
    composites = {n: formulas.composite(axes, c, profile) for n, c in profile.composites.items()}
    assert late["composite"] == pytest.approx(composites["A"])
    assert (late["measured_on"], late["raw_metrics"]) == ("draw-2", new["late"]["metrics"])
    assert (len(rows), rows["row-0"]["metrics"]) == (5, old["row-0"]["metrics"])

    table = list(csv.DictReader((lab.root / "reports" / "board.csv").read_text().splitlines()))
    assert [int(row["rank"]) for row in table] == [1, 2, 3, 4, 5]
    assert [rows[row["row"]]["capped_rank"] for row in table] == [1, 2, 3, 4, 5]
    assert all(int(row["composite_rank"]) == rows[row["row"]]["rank"] for row in table)
    (site_file,) = (lab.root / "reports" / "site").iterdir()
    (system,) = (s for s in json.loads(site_file.read_text())["systems"] if s["key"] == "late")
    assert (system["axes"], system["scores"]) == (pytest.approx(axes), pytest.approx(composites))
    assert system["equated_from"]["capability"] == new["late"]["capability"]
    report = lab.run("report", lab.attempt(1, "late").path)
    assert report["equated"] == {"reference": "draw-1", "metrics": late["metrics"]}
    assert report["ranks"]["capped"] == {"rank": late["capped_rank"], "of": 5}
    assert all(path.read_bytes() == data for path, data in scores.items())
    assert "draw-2 is equated to draw-1" in lab.run("audit")["notes"][0]


def test_the_json_keeps_rankings_by_title_and_the_rest_lead_with_the_largest(lab):
    lab.run("withdraw", "early", "--why", "a mistake")
    assert [ranking["pool"] for ranking in lab.run("report")["rankings"]] == ["draw-1", "draw-2"]
    for name in ("board.html", "board.md", "board.csv"):
        text = (lab.root / "reports" / name).read_text()
        assert text.index("draw-2") < text.index("draw-1")


def test_with_too_few_anchors_it_names_the_cheapest_rows_to_measure(lab):
    lab.run("withdraw", "row-1", "--why", "a mistake")
    said = lab.run(*FREEZE, expect=2).stderr
    assert "has 2 anchors with draw-1" in said and "row-1 is withdrawn" in said
    assert said.count("sealrun measure") == 1 and "cost USD 0.00 and" in said
    assert "measure early --pool draw-2" in said or "measure late --pool draw-1" in said


@pytest.fixture
def equate_with(two_draws, monkeypatch):
    """`change` gets each run of row-1, and that of row-0 on the same draw."""

    def equate(change, expect=0):
        first = {}

        def entry_for(report, plain=boards.entry_for):
            score = (entry := plain(report)).score
            if score.row == "row-0":
                first[score.pool] = entry
            return change(entry, first[score.pool]) if score.row == "row-1" else entry

        monkeypatch.setattr(boards, "entry_for", entry_for)
        return Bench(two_draws / "workspace", init=False).run(*FREEZE[:-1], expect=expect)

    return equate


def doubted(name, *figures):
    return lambda entry: replace(entry, doubts=[Doubt(name, name, figures)])


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda e: replace(e, pins=e.pins.replace(system="other")), "had other pins"),
        (lambda e: replace(e, score=e.score.replace(complete=False)), "has only a partial run"),
        (doubted("after-reveal"), "ran on draw-2 after its items were revealed"),
        (doubted("unmeasured-items", "results"), "has no intelligence beyond doubt"),
    ],
)
def test_what_is_no_anchor(equate_with, change, why):
    def on_the_fresh_draw(entry, _):
        return change(entry) if entry.score.pool == "draw-2" else entry

    assert f"row-1 {why}" in equate_with(on_the_fresh_draw, expect=2).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda e, first: replace(e, pins=first.pins, row=first.row),
        lambda e, first: replace(e, family=["row-0"], score=first.score.replace(row="row-1")),
    ],
)
def test_a_copy_is_no_further_anchor(equate_with, change):
    assert "row-1 is a copy of row-0" in equate_with(change, expect=2).stderr


def with_our_server(entry, _):
    """Which an upgrade changed between the draws."""
    serve = entry.row.serve.model_copy(update={"code": "builtin:shim"})
    pins = entry.pins.replace(code=entry.score.pool, system=entry.score.pool)
    return replace(entry, row=entry.row.model_copy(update={"serve": serve}), pins=pins)


@pytest.mark.parametrize("change", [lambda e, _: replace(e, family=["row-0"]), with_our_server])
def test_a_variant_is_an_anchor_and_so_is_a_row_with_our_server(equate_with, change):
    assert [one["row"] for one in equate_with(change)["anchors"]] == ["row-0", "row-1", "row-2"]


def test_pools_that_cannot_be_compared_are_refused(lab, tmp_path):
    another_draw(lab, 3, "--concurrency", "2")
    for scorer in ("exact", "number"):
        file = tmp_path / f"{scorer}.jsonl"
        lines = ({"id": f"q{n}", "input": f"{scorer} {n}?", "target": str(n)} for n in range(6))
        file.write_text("\n".join(map(json.dumps, lines)))
        lab.run("seal", file, "--pool", scorer, "--scorer", scorer)
    lab.run(*FREEZE)
    for pool, to, why in [
        ("draw-1", "draw-1", "has the same items"),
        ("draw-1", "draw-2", "on this pool's scale already"),
        ("draw-3", "draw-1", "another concurrency"),
        ("exact", "draw-1", "another task"),
        ("exact", "number", "another scorer"),
        ("draw-2", "draw-9", "holds no pool"),
    ]:
        assert why in lab.run("equate", pool, "--to", to, expect=2).stderr
    lab.run("equate", "draw-2", expect=2), lab.run("equate", "draw-1", "--undo", expect=2)
    lab.run("equate", "draw-2", "--undo")
    assert lab.run("equate", "draw-1", "--to", "draw-2")["reference"] == "draw-2"


def test_a_withdrawn_row_leaves_the_ranking_and_keeps_its_evidence(lab):
    lab.run(*FREEZE)
    shutil.rmtree(lab.root / "rows" / "row-0")
    ran = lab.run("report")
    assert "sealrun withdraw row-0" in ran.stderr
    before = rows_of(ran["rankings"][0])
    lab.run("withdraw", "row-0", "--why", "A newer\nversion. ", "--superseded-by", "late")
    ran = lab.run("report")
    ((note,), (ranking,)) = ran["withdrawn"], ran["rankings"]
    assert (note["row"], note["why"], note["superseded_by"]) == (
        "row-0",
        "A newer version.",
        "late",
    )
    rows = rows_of(ranking)
    assert sorted(row["page_rank"] for row in rows.values()) == [1, 2, 3, 4]
    assert rows["late"]["metrics"] == before["late"]["metrics"]
    assert ranking["draws"][1]["withdrawn_anchors"] == ["row-0"]
    assert "rest on withdrawn rows: row-0" in ran.stderr
    assert sorted(lab.run("gap", "draw-2")["gaps"]) == ["late", "row-1", "row-2"]
    bundle = lab.run("export", lab.attempt(1, "row-0").path)["dir"]
    lab.run("verify", bundle)
    report = json.loads((lab.root / bundle / "report.json").read_text())
    assert (report["ranks"], report["withdrawn"]["why"]) == ({}, "A newer version.")
    assert "row-0 was superseded by late" in lab.run("audit")["notes"][0]
    lab.run("withdraw", "row-0", "--undo", "--why", "It was no newer.")
    assert one_ranking(lab) == before


def test_a_withdrawal_needs_a_known_row_a_reason_and_a_successor_that_stands(lab):
    lab.system("queued")
    lab.run("withdraw", "queued", "--why", "spam")
    ledger = (lab.root / "ledger.jsonl").read_bytes()
    for why, *arguments in [
        ("Did you mean", "lat", "--why", "x"),
        ("not a usable name", "../late", "--why", "x"),
        ("is empty", "late", "--why", " "),
        ("too long", "late", "--why", "x" * 2001),
        ("succeed itself", "late", "--why", "x", "--superseded-by", "late"),
        ("has no row 'nobody'", "late", "--why", "x", "--superseded-by", "nobody"),
        ("withdrawn itself", "late", "--why", "x", "--superseded-by", "queued"),
        ("is not withdrawn", "late", "--why", "x", "--undo"),
    ]:
        assert why in lab.run("withdraw", *arguments, expect=2).stderr
    lab.run("withdraw", "queued", "--why", "spam")
    assert (lab.root / "ledger.jsonl").read_bytes() == ledger


@pytest.mark.slow
def test_a_withdrawal_resets_no_exposure(lab):
    lab.run("withdraw", "late", "--why", "a mistake")
    assert "--again" in lab.run("measure", "late", expect=2).stderr


@pytest.mark.slow
def test_a_row_on_two_fresh_draws_shows_its_first_run_even_if_that_is_damaged(lab):
    another_draw(lab, 0)
    for row in ("row-0", "row-1", "row-2", "late"):
        leaderboard.measure(lab, row, 0)
    lab.run(*FREEZE), lab.run("equate", "draw-0", "--to", "draw-1", "--freeze")
    assert one_ranking(lab)["late"]["measured_on"] == "draw-2"
    (lab.attempt(1, "late").path / "receipt.json").write_text("{}")
    assert "late" not in rows_of(lab.run("report", expect=1)["rankings"][0])
    assert "not whole" in lab.run("equate", "draw-0", "--to", "draw-2", expect=1).stderr


@pytest.mark.slow
def test_rescoring_ends_an_equating_until_it_is_frozen_again(lab, tmp_path):
    lab.run(*FREEZE)
    profile = tmp_path / "strict.toml"
    text = JevBenchProfile.editions()[-1].read_text()
    profile.write_text(text.replace("ece_factor = 2", "ece_factor = 1"))
    ran = lab.run("report", "--profile", profile)
    assert [r["draws"][0]["has_lapsed"] for r in ran["rankings"]] == [False, True]
    assert "sealrun equate draw-2 --to draw-1 --freeze" in ran.stderr
    lab.run(*FREEZE, "--profile", profile)
    assert len(lab.run("report", "--profile", profile)["rankings"]) == 1
    assert "may change the offsets" in lab.run("gap", "draw-1", "--freeze").stderr


@pytest.mark.slow
def test_a_clone_without_the_pool_key_has_the_same_figures_and_ranks(lab):
    lab.run(*FREEZE)
    before = one_ranking(lab)
    lab.workspace.pool_key.unlink()
    for path in lab.root.glob("runs/*/*/private"):
        shutil.rmtree(path)
    for name, row in one_ranking(lab).items():
        for key in ("page_rank", "capability", "composite"):
            assert row[key] == before[name][key]
        assert row["rank_range"] is None
    assert "wider than need be" in lab.run(*FREEZE[:-1]).stderr
