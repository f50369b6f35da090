"""`score`, `prices` and `compare` on measured rows."""

import shutil
from decimal import Decimal

import pytest

from sealrun.manifests.io.digests import sha256_file
from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.orchestrator.render.conftest import LONG_POSITION


def later(folder):
    return sorted(path.name for path in (folder / "later").iterdir())


def test_the_score_is_bound_to_its_receipt_profile_and_table(measured, listed):
    score = measured.run("score", listed)
    assert score["receipts"] == {"2": sha256_file(listed / "receipt.json")}
    registered = (listed / "registration" / "PREREG.md").read_text()
    for name in ("profile", "prices"):
        assert score["terms"][name] == sha256_file(listed / "pins" / f"{name}.json")
        assert score["terms"][name] in registered
    assert (score["preregistered"], score["terms"]["basis"]["gap"]) == (True, 2.5)
    for name in ("intelligence", "calibration", "speed", "cost", "composite", "accuracy"):
        assert score["intervals"][name][0] <= score[name] <= score["intervals"][name][1]
    families = [group for group in score["groups"] if group["by"] == "family"]
    right = sum(group["items"] * group["accuracy"] for group in families)
    assert (len(families), right) == (2, pytest.approx(120 * score["accuracy"]))
    assert later(listed) == ["001-score.json"]
    assert measured.run("audit")["clean"]


def test_the_cost_is_that_of_the_raw_results(measured, listed):
    common = [r for r in measured.attempt(2, "listed").raw if r["position"] != LONG_POSITION]
    tokens = sum(line["usage"]["input_tokens"] for line in common if line["usage"])
    usd = measured.run("score", listed)["estimate"]["usd_per_1000"]
    assert float(usd) == pytest.approx(tokens * 0.09 / 1000 / 119)


def test_another_profile_adds_a_score_and_leaves_the_board_alone(measured, listed, tmp_path):
    before, strict = measured.run("report")["rankings"], tmp_path / "strict.toml"
    strict.write_text(
        JevBenchProfile.bundled_file()
        .read_text()
        .replace("time_limit_s = 10", "time_limit_s = 1e-9")
    )
    score = measured.run("score", listed, "--profile", strict)
    assert (score["accuracy"], score["latency"]["over_limit"], score["preregistered"]) == (
        0,
        120,
        False,
    )
    assert later(listed) == ["001-score.json", "002-score.json"]
    assert measured.run("report")["rankings"] == before
    assert len(measured.run("report", listed)["claims"]["other_scores"]["table"]) == 3
    assert measured.run("audit")["clean"]


def test_freezing_a_table_shows_whose_cost_changes(measured, listed, tmp_path):
    old, table = measured.run("prices")["sha256"], tmp_path / "new.toml"
    table.write_text(measured.run("prices", as_json=False).stdout)
    assert measured.run("prices", "--freeze", table, "--dry-run")["sha256"] == old
    table.write_text(
        table.read_text().replace("0.09", "0.18") + "unpriced = {input = 1, output = 1}"
    )
    measured.run("prices", "--freeze", table, "--dry-run")
    assert measured.run("prices")["sha256"] == old
    changes = {c["row"]: c for c in measured.run("prices", "--freeze", table)["changes"]}
    assert changes.keys() == {"listed", "unpriced"}
    was, now = (Decimal(changes["listed"][when]["usd_per_1000"]) for when in ("before", "after"))
    assert now == pytest.approx(2 * was)
    score = measured.run("score", measured.attempt(1, "unpriced").path)
    assert score["estimate"]["usd_per_1000"] == changes["unpriced"]["after"]["usd_per_1000"]
    assert (score["composite"] is None, score["preregistered"]) == (False, False)
    assert measured.run("score", listed, "--prices", old[:8])["preregistered"]
    assert "scoring.prices" in measured.run("smoke", "listed", expect=2).stderr
    assert measured.run("audit")["clean"]


def test_a_lost_frozen_table_is_noticed_and_can_be_put_back(measured, listed, tmp_path):
    table = tmp_path / "new.toml"
    table.write_text('name = "empty"')
    measured.run("prices", "--freeze", table)
    shutil.rmtree(measured.root / "prices")
    measured.run("audit", expect=1)
    assert "--freeze" in measured.run("score", listed, expect=1).stderr
    measured.run("prices", "--freeze", table)
    assert measured.run("score", listed)["cost"] is None


def test_compare_gives_a_paired_interval(measured, listed):
    other = measured.attempt(1, "unpriced").path
    figures = measured.run("compare", listed, other)["paired"]["figures"]
    first, second = (measured.run("score", path)["intelligence"] for path in (listed, other))
    low, high = figures["intelligence"]["interval"]
    assert 0 < low < figures["intelligence"]["difference"] == first - second < high
    assert figures["composite"] is None
    itself = measured.run("compare", listed, listed)["paired"]["figures"]
    assert {tuple(found["interval"]) for found in itself.values()} == {(0, 0)}
    assert "paired 95% interval" in measured.run("compare", listed, other, as_json=False).stdout


def test_an_attempt_without_results_has_a_report_but_no_score(measured):
    refused = measured.attempt(1, "listed").path
    assert "nothing to score" in measured.run("score", refused, expect=2).stderr
    report = measured.run("report", refused)
    assert (report["score"], report["claims"]["smoke"]["alarm"]) == (None, True)
    assert "does not apply" in report["claims"]["amendment_1"]["lines"][-1]


def test_a_signed_score_is_reported_without_the_private_files(measured, listed):
    composite = measured.run("score", listed)["composite"]
    shutil.rmtree(listed / "private")
    shutil.rmtree(measured.root / "replies")
    assert measured.run("report", listed)["score"]["composite"] == composite
    assert "replies are not here" in measured.run("score", listed, expect=2).stderr
