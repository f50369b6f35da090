"""What is settled after a run: its words, its price, and G."""

import json
import re
import shutil
from pathlib import Path
from statistics import median

import pytest

from tests.lab import make_items, steady_marks
from tests.orchestrator.render.conftest import HOSTILE

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'


def put_first(lab, row, text):
    path = lab.root / "rows" / row / "row.toml"
    path.write_text(f"{text}\n{path.read_text()}")


def freeze_with(lab, line):
    table = lab.root.parent / "table.toml"
    table.write_text(lab.run("prices", as_json=False).stdout + line)
    lab.run("prices", "--freeze", table)


def recomputed(lab, bundle):
    revealed, key = lab.root.parent / "revealed", lab.root / "keys" / "signing.pub"
    lab.run("reveal", "secret", "--out", revealed)
    return lab.run("verify", bundle, "--key", key, "--revealed", revealed)["score_recomputed"]


def test_late_words_and_a_late_price_reach_the_report_marked_as_later(measured):
    attempt = measured.attempt(1, "unpriced").path
    signed = (attempt / "receipt.json").read_bytes()
    words = 'title = "Better"\nauthor = "Ada"\nnotes = ["Trained on cats."]\n'
    put_first(measured, "unpriced", words + 'links = {repo = "https://example.org/a"}')
    measured.add_to_row("unpriced", f'{PRICED}[limits]\nlease = "7m"')
    assert measured.run("report", attempt)["title"] == "unpriced"
    measured.run("amend", "unpriced", "--why", "the card was read")
    report = measured.run("report", attempt)
    assert (report["title"], report["author"]) == ("Better", "Ada")
    assert report["score"]["estimate"]["price"]["outcome"] == "listed"
    assert not report["score"]["preregistered"]
    claims = report["claims"]
    assert (claims["later_notes"]["kind"], claims["later_notes"]["lines"]) == (
        "later",
        ["Trained on cats."],
    )
    assert claims["notes"]["lines"] == ["None."]
    assert (attempt / "receipt.json").read_bytes() == signed
    rows = {row["row"]: row for row in measured.run("report")["rankings"][0]["rows"]}
    assert steady_marks(rows["unpriced"]) == ["amended-later", "not-preregistered"]
    assert rows["unpriced"]["rank"] is not None

    bundle = Path(measured.run("export", attempt)["dir"])
    text = (bundle / "disclosure.md").read_text()
    for said in ("# Better", "Later note, not verified: Trained", "pricing was amended later"):
        assert said in text
    (cited, *_) = json.loads((bundle / "report.json").read_text())["claims"]["later_notes"][
        "evidence"
    ]
    assert (bundle / cited["file"]).read_bytes() == (measured.root / cited["file"]).read_bytes()
    assert recomputed(measured, bundle)
    assert measured.run("audit")["clean"]


def test_a_later_deviation_and_other_later_words_reach_a_full_disclosure(measured, listed):
    row = measured.root / "rows/listed/row.toml"
    kept = [line for line in row.read_text().splitlines() if not line.startswith(("dev", "notes"))]
    notes = json.dumps([f"Point {n}: " + "and so on " * 20 for n in range(30)])
    words = f'deviations = ["It ran in fp8"]\nnotes = {notes}\nauthor_code = false'
    row.write_text("\n".join([words, *kept]))
    assert "sealrun amend listed" in measured.run("report", listed).stderr
    measured.run("amend", "listed", "--why", "the log was read")
    measured.run("report")
    folder = measured.root / "reports/listed/002"
    for path in (folder / "disclosure.md", folder / "report.html", *folder.glob("../../site/*")):
        text = path.read_text().replace("\\", "")
        assert re.search(r"Deviation, amended later, .{,40}: It ran in fp8", text)
        assert "amendment 2 changed author_code: true -" in text
    claims = json.loads((folder / "report.json").read_text())["claims"]
    assert claims["later_deviations"]["lines"] == ["It ran in fp8"]
    assert claims["deviations"]["lines"] == [HOSTILE]

    row.write_text("\n".join(['variant_of = "dear"', *kept]))
    measured.run("amend", "listed", "--why", "none of it was true")
    assert measured.run("report", listed)["siblings"] == ["dear"]
    text = (folder / "disclosure.md").read_text()
    assert "Deviation 1 (withdrawn or reworded" in text
    assert "variant of dear (amended later" in text


def test_what_a_row_declares_can_follow_its_run_and_changes_no_figure(measured, listed):
    before = measured.run("report", listed)
    put_first(
        measured,
        "listed",
        'training_data = "None"\nreview = "Read"\nself_reported = { accuracy = 99 }\n'
        'submission = { by = "author-1", at = 2026-10-06 }',
    )
    changes = measured.run("amend", "listed", "--why", "From the form")["changes"]
    assert len(changes) == 5 and not any(change.startswith("pins") for change in changes)
    after = measured.run("report", listed)
    assert after["score"] == before["score"]
    assert after["claims"]["later_self_reported"]["lines"][0].endswith('here: "accuracy: 99"')
    assert after["claims"]["later_submission"]["lines"] == [
        "It was submitted by author-1 on 2026-10-06."
    ]


def test_the_title_of_the_rows_next_model_is_not_this_runs(measured):
    put_first(measured, "dear", 'title = "Second model"')
    (measured.root / "rows" / "dear" / "weights" / "model.bin").write_bytes(b"new")
    measured.run("pin", "dear")
    measured.run("amend", "dear", "--why", "new weights")
    report = measured.run("report", measured.attempt(1, "dear").path)
    assert report["title"] == "dear"
    assert report["claims"]["amendment_1"]["lines"][-1].endswith("does not apply to it.")


def test_a_new_table_touches_only_the_rows_whose_rate_changed(measured, listed):
    freeze_with(measured, '"org/dear" = {input = 1, output = 1}')
    rows = {row["row"]: row for row in measured.run("report")["rankings"][0]["rows"]}
    assert [name for name, row in rows.items() if "not-preregistered" in row["marks"]] == ["dear"]
    assert "still matches" in measured.run("amend", "listed", "--why", "x", expect=2).stderr
    assert "scoring.prices" in measured.run("amend", "dear", "--why", "x")["changes"][0]
    assert recomputed(measured, measured.run("export", listed)["dir"])


def test_g_is_the_fields_median_and_holds_once_it_is_frozen(measured, listed):
    found = measured.run("gap", "secret")
    splits = {g["name"]: g["competence"] for g in measured.run("score", listed)["groups"]}
    assert found["gaps"]["listed"] == splits["open"] - splits["sealed"]
    assert (len(found["gaps"]), found["gap"]) == (3, median(found["gaps"].values()))
    assert measured.run("score", listed)["terms"]["basis"]["gap"] == 2.5
    measured.run("gap", "secret", "--freeze")
    head = measured.workspace.read_ledger().head
    assert measured.run("gap", "secret", "--freeze")["before"] == found["gap"]
    assert measured.workspace.read_ledger().head == head
    score = measured.run("report", listed)["score"]
    # This pool was sealed with a G of its own, from which the median departs.
    assert (score["terms"]["basis"]["gap"], score["preregistered"]) == (found["gap"], False)
    assert len(measured.run("report")["rankings"]) == 1
    assert recomputed(measured, measured.run("export", listed)["dir"])
    assert "Measure the field first" in measured.run("gap", "demo", expect=2).stderr
    shutil.rmtree(measured.attempt(1, "dear").path)
    assert "not whole" in measured.run("gap", "secret", "--freeze", expect=1).stderr


def test_a_frozen_g_sets_the_penalty_and_is_as_registered_if_the_pool_gave_none(lab):
    items = make_items(60)
    for item in items:
        if item["question"]["type"] == "noul" and item["split"] == "sealed":
            item["expected"] = "no"
    lab.seal(
        [item for item in items if item["question"]["type"] == "noul"]
        + [
            item | {"id": f"again-{n}", "state": f"again {n}"}
            for n, item in enumerate([items[9]] * 3)
        ]
    )
    lab.row(tables=PRICED)
    ran = lab.run("measure", "toy")
    assert ran["score"]["intelligence"] == pytest.approx(50 * 0.08)
    assert lab.run("gap", "secret", "--freeze")["gap"] == pytest.approx(100)
    score = lab.run("score", ran["dir"])
    assert (score["intelligence"], score["preregistered"]) == (pytest.approx(50), True)
