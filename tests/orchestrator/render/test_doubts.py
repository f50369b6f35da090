"""A figure that is in doubt decides no rank."""

import json
from contextlib import contextmanager

import pytest

from sealrun.runners.client import conditions
from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.evidence.operator import PRICED
from tests.lab import make_items

RANKS = ("capped_rank", "capability_rank", "rank")
SLOW_ONCE = "before=R = reply_to; reply_to = lambda b: (time.sleep(2 * (b'SLOW' in b)), R(b))[1]"


@contextmanager
def busy_node():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conditions, "BUSY_SHARE", -1)
        yield


def standing(lab, ranking=0):
    row = next(r for r in lab.run("report")["rankings"][ranking]["rows"] if r["row"] == "toy")
    return [name for name in RANKS if row[name]], row


def with_profile(lab, old, new):
    text = str(JevBenchProfile.bundled_file())
    with open(text) as bundled:
        lines = [new if line.startswith(old) else line for line in bundled.read().splitlines()]
    (lab.root / "profile.toml").write_text("\n".join(lines))
    lab.configure(top='profile = "profile.toml"')


def test_a_disturbed_timing_gives_no_place_by_composite_or_on_a_frontier(lab):
    lab.row(tables=PRICED)
    with busy_node():
        lab.run("measure", "toy")
    ranks, row = standing(lab)
    assert (ranks, row["frontiers"]) == (["capped_rank", "capability_rank"], [])
    site = json.loads((lab.root / "reports/site/secret-results.json").read_text())
    assert (site["board"]["A"]["order"], site["systems"][0]["ranks"]["A"]) == ([], None)
    assert "already seen" in lab.run("measure", "toy", expect=2).text


@pytest.mark.parametrize(
    ("profile", "tables", "ranks"),
    [
        (("time_limit_s", "time_limit_s = 1.5"), "", []),
        (None, '[limits]\nrequest_timeout = "1s"', []),
        (("cap_s", "cap_s = 0.1"), "", ["capability_rank"]),
    ],
    ids=["a late item", "a timeout", "the cap"],
)
def test_a_row_that_lost_by_it_is_measured_again_once_and_that_run_counts(
    lab, profile, tables, ranks
):
    if profile:
        with_profile(lab, *profile)
    lab.seal(make_items(12, {} if ranks else {5: "SLOW"}))
    lab.row("toy", SLOW_ONCE, tables=PRICED + tables)
    with busy_node():
        lab.run("measure", "toy")
    assert standing(lab)[0] == ranks
    assert "disturbed in attempt 1" in lab.run("measure", "toy").attempt.receipt["again"]
    _, row = standing(lab)
    assert (row["attempt"], row["rank"], "replaced" in row["marks"]) == (2, 1, True)
    assert "already seen" in lab.run("measure", "toy", expect=2).text
    assert lab.run("audit")["clean"]


def test_a_disturbed_run_earns_no_second_showing_for_a_changed_system(lab):
    with_profile(lab, "cap_s", "cap_s = 0.1")
    lab.row(tables=PRICED, weights=True)
    with busy_node():
        lab.run("measure", "toy")
    lab.row("toy", "noul=0.1", tables=PRICED, weights=True)
    lab.run("amend", "toy", "--why", "A better prompt.")
    assert "already seen" in lab.run("measure", "toy", expect=2).text


def test_a_system_that_takes_a_steady_40_ms_keeps_its_ranks(lab, monkeypatch):
    monkeypatch.setattr(conditions, "share_on_the_step", lambda spans: 1)
    lab.row(tables=PRICED)
    assert "delayed-ack" in lab.run("measure", "toy")["conditions"]["warnings"]
    assert standing(lab)[0] == list(RANKS)


def test_a_system_that_replies_out_of_turn_has_no_headline_rank(lab, monkeypatch):
    monkeypatch.setattr(conditions, "_warnings", lambda *_: {"out-of-turn": "it replied unasked"})
    lab.row(tables=PRICED)
    lab.run("measure", "toy")
    assert standing(lab)[0] == ["capability_rank"]
    assert "already seen" in lab.run("measure", "toy", expect=2).text


def test_a_rows_own_price_decides_no_rank_until_the_table_does(lab, tmp_path):
    own = "rates = {input = 0.0001, output = 0}"
    lab.row(tables=f'[pricing]\nbase_model = "org/mine"\nreason = "It is small."\n{own}')
    lab.run("measure", "toy")
    ranks, row = standing(lab)
    assert (ranks, row["frontiers"]) == (["capability_rank"], ["latency"])
    table = lab.run("prices", as_json=False).stdout + '"org/mine" = {input = 0.05, output = 0.1}'
    (tmp_path / "prices.toml").write_text(table)
    lab.run("prices", "--freeze", tmp_path / "prices.toml")
    assert standing(lab)[0] == list(RANKS)


@pytest.mark.parametrize(("revealed", "ranks"), [(3, list(RANKS)), (9, [])])
def test_a_run_on_mostly_revealed_items_has_no_rank(lab, tmp_path, revealed, ranks):
    lab.seal(make_items(revealed), "old")
    lab.run("reveal", "old", "--out", tmp_path / "open")
    lab.row(tables=PRICED)
    lab.run("measure", "toy")
    found, row = standing(lab)
    assert (found, row["marks"]) == (ranks, ["revealed-items"])


def test_a_run_after_the_reveal_has_no_headline_rank(lab, tmp_path):
    lab.row(tables=PRICED)
    lab.run("reveal", "secret", "--out", tmp_path / "open")
    lab.run("measure", "toy")
    assert standing(lab)[0] == ["capability_rank", "rank"]
