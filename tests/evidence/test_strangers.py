"""What a stranger can check with a bundle, the public key and a revealed pool."""

import json
import shutil

import pytest

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.evidence.verify import verify
from tests.evidence.operator import PRICED, edit_lines, killed
from tests.lab import SECRET, Lab, make_items
from tests.nodes import files_holding
from tests.parts.needs import need_program

# The system works it out, since its command is published.
CHOOSES_DIGITS = "before=HABITS.update(noul=89 / 97)"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A run in two attempts, with a refusal and an invalid answer, exported."""
    need_program("bwrap")
    folder = tmp_path_factory.mktemp("published")
    lab = Lab(folder / "workspace")
    lab.seal(make_items(40, {20: "!422", 30: "!invalid"}))
    lab.row("toy", CHOOSES_DIGITS, tables=PRICED)
    killed(lab, "after:stream", "measure", "toy")
    lab.run("reap")
    lab.run("export", lab.run("measure", "toy", "--resume")["dir"], "--out", folder / "bundle")
    shutil.copy(lab.workspace.signing_pub, folder)
    yield lab
    lab.clean_up()


@pytest.fixture
def stranger(published, tmp_path):
    shutil.copytree(published.root.parent, tmp_path / "s", ignore=lambda *_: ["workspace"])

    def check(*options, expect=0):
        line = "verify", tmp_path / "s/bundle", "--key", tmp_path / "s/signing.pub", *options
        return Lab(tmp_path / "nowhere", init=False).run(*line, expect=expect)

    check.bundle = tmp_path / "s/bundle"
    return check


@pytest.fixture
def revealed(published, tmp_path):
    published.run("reveal", "secret", "--out", tmp_path / "revealed")
    return tmp_path / "revealed"


def test_a_bundle_alone_leaves_the_score_the_signers_word(stranger):
    plain = stranger()
    assert "Every count and score" in " ".join(plain["signers_word"])
    assert plain["checked"] and not plain["score_recomputed"]


def test_the_report_says_that_reap_closed_an_attempt(stranger):
    assert "reap" in (stranger.bundle / "report.md").read_text()


def test_digits_that_a_system_chose_are_not_published(stranger):
    assert files_holding(stranger.bundle, str(89 / 97)[:9]) == []


def test_every_figure_is_recomputed_from_a_revealed_pool(stranger, revealed):
    full = stranger("--revealed", revealed)
    assert full["score_recomputed"]
    assert "Every count and score" not in " ".join(full["signers_word"])
    assert any("to 1e-9" in line for line in full["checked"])
    assert SECRET in (revealed / "items.jsonl").read_text()


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("items.jsonl", lambda lines: lines[0].update(expected="no")),
        ("runs/toy/002/raw.jsonl", lambda lines: lines[0].update(latency_s=9)),
        ("runs/toy/002/raw.jsonl", list.pop),
    ],
)
def test_revealed_files_must_be_the_signed_ones(stranger, revealed, file, change):
    edit_lines(revealed / file, change)
    assert not stranger("--revealed", revealed, expect=1)["score_recomputed"]


def test_a_score_that_the_key_holder_made_up_is_caught(published, revealed, tmp_path):
    workspace, copy = published.workspace, tmp_path / "runs"
    shutil.copytree(workspace.runs / "toy", copy)
    (score,) = verify(copy / "002", workspace.public_key, []).records(Score).values()
    made_up = score.model_copy(update={"cost": score.cost + 1e-8})
    AttemptFolder(copy / "002").add_later(made_up, workspace.signer)
    published.run("verify", copy / "002")
    (problem,) = published.run("verify", copy / "002", "--revealed", revealed, expect=1)["problems"]
    assert "002-score.json.cost" in problem


def strip_to_the_attempt(bundle):
    own = {line.split()[1] for line in (bundle / "SHA256SUMS").read_text().splitlines()}
    for path in sorted(bundle.rglob("*"), reverse=True):
        if path.is_file() and str(path.relative_to(bundle)) not in {*own, "SHA256SUMS"}:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


CHANGES = {
    "stripped": strip_to_the_attempt,
    "no later records": lambda b: shutil.rmtree(b / "later"),
    "no score": lambda b: next(b.glob("later/*-score.json")).unlink(),
    "no export record": lambda b: next(b.glob("later/*-export.json")).unlink(),
    "no other attempt": lambda b: shutil.rmtree(b / "attempts"),
    "a private folder": lambda b: ((b / "private").mkdir(), (b / "private/a.html").touch()),
    "an empty folder": lambda b: (b / "verified-by-everyone").mkdir(),
    "half a file": lambda b: (b / "later/.0123456789ab.partial").touch(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_bundle_with_anything_added_or_taken_out_fails(stranger, change):
    CHANGES[change](stranger.bundle)
    stranger(expect=1)


def test_a_revealed_pool_counts_as_public_and_later_runs_rank_apart(published, revealed):
    published.row("late", tables=PRICED, weights=True)
    assert published.run("measure", "late").attempt.receipt["pool_is_public"]
    rankings = [ranking["rows"] for ranking in published.run("report")["rankings"]]
    assert sorted([row["row"] for row in rows] for rows in rankings) == [["late"], ["toy"]]


def test_items_that_a_live_pool_holds_are_not_revealed_unasked(lab, tmp_path):
    items = make_items(12)
    lab.seal(items[:8], "old")
    lab.seal([item | {"id": f"other-{n}"} for n, item in enumerate(items[6:])], "live")
    refused = lab.run("reveal", "old", "--out", tmp_path / "out", expect=2)
    assert "'live' (2 items)" in refused.stderr and not (tmp_path / "out").exists()
    lab.row(pool="old")
    assert not lab.run("plan", "toy")["pool"]["public"]
    lab.run("reveal", "old", "--out", tmp_path / "out", "--include-shared")
    revealed = (tmp_path / "out/items.jsonl").read_text().splitlines()
    assert [json.loads(line)["expected"] for line in revealed] == [i["expected"] for i in items[:8]]
    assert lab.run("measure", "toy", "--pool", "live")["exposure"]["revealed"] == 2
