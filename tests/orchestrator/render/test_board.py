"""Which run counts, how it is ranked, and what it is marked with."""

import csv
import json
import shutil

import pytest

from sealrun.orchestrator.render import ranking, summary
from sealrun.teardown import close
from sealrun.teardown.release import unconfirmed
from tests.lab import steady_marks
from tests.orchestrator.render.many import made_up, model_report


def rows(lab, expect=0):
    (found,) = lab.run("report", expect=expect)["rankings"]
    return {row["row"]: row for row in found["rows"]}


def test_rows_are_ranked_and_marked(measured):
    assert [(name, row["rank"], steady_marks(row)) for name, row in rows(measured).items()] == [
        ("listed", 1, []),
        ("dear", None, ["over-cost-cap", "own-estimate"]),
        ("unpriced", None, ["unpriced"]),
    ]
    assert "times the cost cap" in measured.run("report", as_json=False).stdout


def test_the_csv_holds_the_figures_and_keeps_a_title_as_text(measured):
    printed = measured.run("report", "--csv", as_json=False).stdout
    assert printed == (measured.root / "reports" / "board.csv").read_text()
    first, _, last = csv.DictReader(printed.splitlines())
    assert first["title"].startswith("'=1+1 <script>")
    assert (float(first["composite"]), last["composite"]) == (
        rows(measured)["listed"]["composite"],
        "",
    )


def test_the_odd_hardware_out_is_marked(measured, monkeypatch):
    monkeypatch.setattr(summary, "hardware_words", lambda r: "H100" if r.row == "listed" else "L4")
    assert [n for n, row in rows(measured).items() if "other-hardware" in steady_marks(row)] == [
        "listed"
    ]


def test_only_a_signed_note_replaces_the_first_complete_run(measured, listed, monkeypatch):
    monkeypatch.setattr(close.Closing, "_release", lambda *_: unconfirmed("no answer", []))
    second = measured.run("measure", "listed", "--again", "a noisy node", expect=5)["dir"]
    assert rows(measured)["listed"]["attempt"] == 2
    measured.run("rank", listed, "--why", "first", expect=2)
    measured.run("rank", measured.attempt(1, "listed").path, "--why", "refused", expect=2)
    measured.run("rank", second, "--why", " ", expect=2)
    aside = shutil.move(listed, measured.root / "aside")
    assert "listed" not in rows(measured, expect=1)
    shutil.move(aside, listed)
    assert measured.run("rank", second, "--why", "the first was throttled")["replaces"] == 2
    row = rows(measured)["listed"]
    assert (row["attempt"], steady_marks(row)) == (
        3,
        ["teardown-unconfirmed", "seen-before", "replaced"],
    )
    for folder in (listed, second):
        assert "throttled" in measured.run("report", folder)["claims"]["replacement"]["lines"][0]
    assert {p["exit_status"] for p in measured.run("audit", expect=5)["problems"]} == {5}


@pytest.mark.parametrize(
    ("file", "damage", "why"),
    [
        ("private/raw.jsonl", b"{}\n", "private/raw.jsonl: was changed"),
        ("receipt.json", b"\n", "receipt.json: was changed"),
        ("pins/prices.json", b" ", "pins/prices.json: was changed"),
        ("later/001-score.json", b" ", "001-score.json: was changed"),
        ("later/001-score.json", None, "has lost later/001-score.json"),
    ],
)
def test_a_damaged_attempt_is_never_scored_or_ranked(measured, listed, file, damage, why):
    if damage:
        (listed / file).write_bytes((listed / file).read_bytes() + damage)
    else:
        (listed / file).unlink()
    for command in ("score", "report", "export"):
        assert why in measured.run(command, listed, expect=1).stderr
    assert [(name, row["capability_rank"]) for name, row in rows(measured, 1).items()] == [
        ("dear", 1),
        ("unpriced", 2),
    ]
    page = (measured.root / "reports" / "board.html").read_text()
    assert why in page
    assert str(measured.root) not in page


def test_another_attempts_score_cannot_be_passed_off(measured, listed):
    other = measured.attempt(1, "dear").path
    shutil.copy(listed / "later" / "001-score.json", other / "later")
    assert "belongs to another receipt" in measured.run("verify", other, expect=1).text


def test_another_attempt_cannot_stand_in_the_ranked_ones_place(measured, listed):
    dear = measured.attempt(1, "dear").path
    shutil.rmtree(dear)
    dear.symlink_to(listed)
    (left_out,) = measured.run("report", expect=1)["left_out"]
    assert "belongs elsewhere" in left_out["why"]


def test_an_empty_workspace_has_an_empty_board(lab):
    assert lab.run("report")["rankings"] == []
    assert "No row has a run" in (lab.root / "reports" / "board.html").read_text()


def test_capability_ranks_all_rows_and_those_within_the_caps(measured):
    found = rows(measured)
    ranks = {name: (row["capability_rank"], row["capped_rank"]) for name, row in found.items()}
    assert ranks == {"dear": (1, None), "listed": (2, 1), "unpriced": (3, None)}
    assert all(
        r["capability"] == (r["intelligence"] + r["calibration"]) / 2 for r in found.values()
    )


def test_neighbours_have_the_interval_that_compare_gives_or_none(measured, listed):
    def neighbours():
        pairs = measured.run("report")["rankings"][0]["neighbours"]
        return [pair for pair in pairs if pair["view"] == "capability"]

    paired = measured.run("compare", measured.attempt(1, "dear").path, listed)["paired"]
    assert neighbours()[0]["interval"] == paired["figures"]["capability"]["interval"]
    assert [pair["tied"] for pair in neighbours()] == [True, False]
    shutil.rmtree(listed / "private")
    assert [pair["tied"] for pair in neighbours()] == [True, False]
    measured.workspace.pool_key.unlink()
    assert [pair["tied"] for pair in neighbours()] == [None, None]


def test_the_frontier_holds_the_rows_that_none_beats(measured, listed):
    report = model_report(measured.workspace, listed)
    made = {"a": (40, 0.01, 0.3), "b": (60, 0.02, 0.1), "c": (60, 0.03, 0.1), "d": (30, 0.01, 0.2)}
    found = ranking.Ranking([made_up(report, name, *values) for name, values in made.items()])
    frontiers = {entry.score.row: entry.frontiers for entry in found.entries}
    assert frontiers == {"a": ["cost"], "b": ["cost", "latency"], "c": ["latency"], "d": []}


def test_the_sites_rows_hold_the_boards_figures(measured):
    ours = rows(measured)["listed"]
    site = json.loads((measured.root / "reports" / "site" / "secret-results.json").read_text())
    first, _, last = site["systems"]
    assert (site["G_med"], site["board"]["A"]["order"]) == (2.5, ["listed"])
    assert first["jevbench_score"] == first["scores"]["A"] == ours["composite"]
    assert (first["key"], first["ranks"]["capability"]) == ("listed", 2)
    assert first["speed"]["p50_s_adjusted"] == ours["adjusted_p50_s"]
    assert first["cost"]["usd_per_1000"] == float(ours["estimated_usd_per_1000"])
    assert first["intelligence"]["base"] == pytest.approx(first["axes"]["intelligence"])
    assert (last["ranked"], last["cost"]["kind"]) == (False, "unpriced")
