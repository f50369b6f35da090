""" "The system had not seen this pool before" is signed only where it is true."""

import json
import shutil

import pytest

from sealrun.manifests.io.digests import sha256
from tests.evidence.operator import PRICED, UNSEEN, cut_lines, edit_json, exposure_claim, forget
from tests.lab import make_items
from tests.marks import slow
from tests.nodes import files_holding


def disguised(items):
    """With other ids, gold and order."""
    return [i | {"id": f"new-{n}", "expected": i["labels"][0]} for n, i in enumerate(items[::-1])]


@pytest.fixture
def measured(lab):
    lab.row(tables=PRICED, weights=True)
    lab.run("measure", "toy")
    return lab


def test_items_are_known_by_their_content_even_after_their_pool_is_gone(measured):
    lab, items = measured, make_items()
    shutil.rmtree(lab.root / "pools/secret")
    lab.seal(disguised(items), "again")
    refused = lab.run("measure", "toy", "--pool", "again", expect=2)
    assert "10 of the 10 sealed items" in refused.stderr

    relabelled = [item | {"split": "open"} for item in items]
    lab.seal(disguised(relabelled + make_items(3, text="fresh")), "relabelled")
    refused = lab.run("measure", "toy", "--pool", "relabelled", expect=2)
    assert "10 of the 13 sealed items" in refused.stderr


def test_an_overlap_is_counted_from_fingerprints_that_confirm_no_guess(measured):
    lab, items = measured, make_items()
    lab.seal(disguised(items[:4] + make_items(12, text="fresh")), "overlapping")
    ran = lab.run("measure", "toy", "--pool", "overlapping")
    assert exposure_claim(lab, ran["dir"]) == ["It had been sent 4 of these 14 items before."]
    assert exposure_claim(lab, lab.attempt(1).path) == [UNSEEN]

    from sealrun.tasks.jevbench.items import DecisionItem

    guess = sha256(DecisionItem.model_validate(items[0]).content())[:16]
    assert files_holding(lab.root, guess) == []
    next(lab.root.glob(f"fingerprints/{ran.attempt.receipt['pins']['pool'][:16]}*")).unlink()
    lab.run("measure", "toy", "--again", "a test", expect=1)


def test_the_hash_of_a_run_that_stopped_early_confirms_no_guess(lab):
    lab.seal(make_items(12, {1: "!die"}))
    lab.row()
    attempt = lab.run("measure", "toy", expect=4).attempt
    guess = b""
    for item in make_items(attempt.receipt["stream"]["items"]["released"], {1: "!die"}):
        asked = {"decision": item["question"]}
        request = {"model": "default", "state": item["state"], "questions": asked}
        guess += json.dumps(request, separators=(",", ":")).encode() + b"\n"
    assert guess.startswith(attempt.out("seen.jsonl").splitlines()[-1]), "the guess is right"
    assert files_holding(attempt.path, sha256(guess)) == []


def test_a_new_name_and_a_new_readme_make_no_new_system(measured):
    folder = measured.root / "rows/renamed"
    shutil.copytree(measured.root / "rows/toy", folder)
    (folder / "MODEL_MANIFEST.json").unlink()
    (folder / "weights/README.md").write_text("Now with a README.")
    assert "already seen" in measured.run("measure", "renamed", expect=2).stderr


def test_a_second_author_on_a_shared_base_is_measured_and_disclosed(measured):
    folder = measured.root / "rows/second"
    shutil.copytree(measured.root / "rows/toy", folder)
    (folder / "server/prompt.py").write_text("OWN = True")
    assert "shared = true" in measured.run("measure", "second", expect=2).stderr
    measured.add_to_row("second", "shared = true")
    report = measured.run("report", measured.run("measure", "second")["dir"])
    assert "a base that others share" in report["claims"]["weights"]["lines"][0]


@pytest.mark.parametrize("edit", [{"public": True}, {"gap": 50}, {"long_positions": [1]}])
def test_a_pools_record_cannot_be_edited(lab, edit):
    lab.row()
    edit_json(lab.root / "pools/secret/pool.json", **edit)
    for command in ("measure", "plan", "smoke"):
        assert "not as it was sealed" in lab.run(command, "toy", expect=2).stderr


def test_sealing_again_does_not_bless_an_edit(lab):
    lab.seal()
    edit_json(lab.root / "pools/secret/pool.json", public=True)
    path = lab.root.parent / "items.jsonl"
    path.write_text("\n".join(map(json.dumps, make_items())))
    lab.run("seal", path, "--pool", "secret", "--public", expect=2)


@pytest.mark.parametrize("step", [slow("opened"), "exposed"])
def test_an_attempt_that_the_ledger_lacks_stops_its_row_until_it_is_mended(measured, step):
    lab, ledger = measured, measured.root / "ledger.jsonl"
    second = lab.run("measure", "toy", "--again", "a test")["dir"]
    shutil.copytree(lab.root / "rows/toy", lab.root / "rows/renamed")
    lines = ledger.read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if f'"step":"{step}"' in line)
    ledger.write_text("".join(lines[:last]))
    forget(lab)
    board, *refused = (
        lab.run(*command, expect=None)
        for command in (
            ["report"],
            ["export", lab.attempt(1).path],
            ["measure", "toy", "--again", "a test"],
            ["measure", "renamed", "--again", "a test"],
        )
    )
    assert [ran.status for ran in (board, *refused)] == [1] * 4
    assert all("not in the ledger" in ran.stderr for ran in refused)
    assert (board["rankings"], board["left_out"][0]["attempt"]) == ([], 2)

    lab.run("reap", "--reenter")
    assert len(lab.run("exposures")["exposures"]) == 2
    lab.run("export", second)
    assert bool(lab.run("audit")["notes"]) == (step == "opened")


def test_a_reveal_cut_from_the_ledger_makes_no_pool_secret_again(lab, tmp_path):
    lab.row()
    lab.run("reveal", "secret", "--out", tmp_path / "out")
    cut_lines(lab.root / "ledger.jsonl", '"step":"revealed"')
    forget(lab)
    assert "was revealed" in lab.run("measure", "toy", expect=1).stderr
    lab.run("reveal", "secret", "--out", tmp_path / "out")
    assert lab.run("plan", "toy")["pool"]["public"]


def test_the_first_attempt_cut_from_the_ledger_is_no_fresh_start(measured):
    cut_lines(measured.root / "ledger.jsonl", '"step":"registered"')
    measured.run("measure", "toy", expect=1)
