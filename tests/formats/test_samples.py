"""What each released version stored still opens whole."""

import json
import tarfile
from pathlib import Path

import pyrage
import pytest

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.upgrade import ReceiptFormat
from sealrun.orchestrator.plan.registration import Registrar
from sealrun.orchestrator.plan.system import System
from tests.evidence.operator import clone, commit, pull
from tests.harness import program
from tests.lab import Lab
from tests.parts.needs import need_program
from tests.queue.forge import states

SAMPLES = sorted(Path(__file__).parent.glob("v*.tar.gz"))


def unpacked(sample, tmp_path, workspace):
    lab = Lab(tmp_path / workspace)
    recipient = pyrage.x25519.Recipient.from_str(lab.workspace.pool_pub.read_text().strip())
    with tarfile.open(sample) as archive:
        archive.extractall(tmp_path, filter="data")
    lab.workspace.pool_pub.write_text(f"{recipient}\n")
    pool = lab.root / "pools" / "sample"
    for plain in (
        *lab.root.glob("pools/sample*/items.jsonl"),
        *pool.glob("scorer-*"),
        *pool.glob("*.tar"),
        *pool.glob("*.lock"),
    ):
        Path(f"{plain}.age").write_bytes(pyrage.encrypt(plain.read_bytes(), [recipient]))
    return lab


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path, "workspace")


def test_the_evidence_verifies(stored):
    assert stored.run("audit")["attempts"] == 3
    statuses = [attempt["status"] for attempt in stored.run("attempts")["attempts"]]
    assert statuses == ["refused", "complete", "complete"]
    assert stored.run("verify", stored.attempt(1).path)["teardown"] == "confirmed"
    assert len(stored.run("exposures")["exposures"]) == 2


def test_the_row_still_matches_its_registration(stored):
    workspace = stored.workspace
    system, pool = System.load(workspace, "toy", may_pin=False), workspace.pool("sample")
    assert system.ran_in(workspace.attempt("toy", 3).receipt(workspace.public_key), pool.record)
    Registrar(workspace, workspace.read_ledger(), system, pool).reason(None)


def test_results_and_scores_are_read(stored):
    comparison = stored.run("compare", stored.attempt(2).path, stored.attempt(3).path)
    assert (comparison["compared"], comparison["flipped"]) == (12, 0)
    (ranked,) = stored.run("report")["rankings"][0]["rows"]
    assert (ranked["attempt"], ranked["rank"]) == (3, 1)
    score = json.loads((stored.root / "reports/toy/003/report.json").read_text())["score"]
    assert (score["capability"], score["unreadable"]) == (ranked["capability"], None)


@pytest.mark.parametrize("sample", SAMPLES[:2], ids=lambda path: path.name)
def test_stored_replies_get_their_encrypted_copy_where_they_are(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "workspace")
    lab.run("rekey", "--why", "The sample has no signing key.")
    commit(lab)
    other = clone(lab, "other")
    assert "replies are not here" in other.run("audit", expect=1).text
    assert "in this clone alone" in lab.run("audit")["notes"][-1]
    lab.run("report")
    pull(other, lab)
    other.run("audit")
    other.run("compare", other.attempt(2).path, other.attempt(3).path)
    assert other.attempt(3).raw == lab.attempt(3).raw != []


# Version 1 could neither replace a key nor reveal a pool.
@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda path: path.name)
def test_a_retired_pool_and_what_was_published_of_it_are_read(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "retired")
    assert lab.run("audit")["attempts"] == 2
    stranger = Lab(tmp_path / "nowhere", init=False)
    given = "--key", lab.workspace.signing_pub, "--revealed", tmp_path / "revealed"
    assert stranger.run("verify", tmp_path / "bundle", *given)["score_recomputed"]


# Version 2's chat runs are made by its own code, in test_rescoring.py.
@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda path: path.name)
def test_a_chat_run_and_its_amended_scorer_are_read(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "chat")
    (ranked,) = lab.run("report")["rankings"][0]["rows"]
    assert (ranked["accuracy"], "scorer-amended" in ranked["marks"]) == (0.5, True)
    given = "--revealed", tmp_path / "chat-revealed"
    assert lab.run("verify", tmp_path / "chat-bundle", *given)["score_recomputed"]


@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda path: path.name)
def test_a_recorded_loss_and_a_sealed_scorer_are_read(sample, tmp_path):
    need_program("bwrap")
    lab = unpacked(sample, tmp_path, "team")
    assert "LOST: attempt 1 of toy" in lab.run("audit")["notes"][0]
    assert lab.run("score", lab.attempt(2).path)["accuracy"] == 0.5


def test_a_receipt_cannot_claim_what_another_format_meant(stored):
    receipt = stored.workspace.attempt("toy", 2).receipt(stored.workspace.public_key)
    meanings = [name for name, v in vars(ReceiptFormat).items() if isinstance(v, property)]
    as_stored = receipt.model_dump(mode="json")
    claiming = Receipt.model_validate(as_stored | {n: not getattr(receipt, n) for n in meanings})
    assert {getattr(claiming, name) for name in meanings} == {as_stored["version"] > 1}
    assert claiming.model_dump(mode="json") == as_stored
    assert not as_stored.keys() & meanings


@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda path: path.name)
def test_a_run_with_many_at_once_and_its_throughput_are_read(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "crowd")
    assert lab.run("audit")["attempts"] == 2
    receipt = lab.workspace.attempt("toy", 2).receipt(lab.workspace.public_key)
    assert (receipt.concurrency, receipt.measured_ahead > 0) == (4, True)
    assert receipt.throughput.steps[1].at_once == 2
    (ranking,) = lab.run("report")["rankings"]
    assert (ranking["rows"][0]["attempt"], ranking["concurrency"]) == (2, 4)
    assert lab.run("score", lab.attempt(2).path)["items"]["answered"] == 24


@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda path: path.name)
def test_a_harnesss_resumed_run_is_read_and_replayed(sample, tmp_path, monkeypatch):
    program.use(monkeypatch)
    lab = unpacked(sample, tmp_path, "harness")
    assert lab.run("audit")["attempts"] == 2
    assert lab.workspace.attempt("toy", 2).receipt(lab.workspace.public_key).driven.recorded
    (ranked,) = lab.run("report")["rankings"][0]["rows"]
    assert (ranked["accuracy"], ranked["requests"], ranked["rank"]) == (0.75, 24, 1)
    given = "--revealed", tmp_path / "harness-revealed", "--run-task"
    assert lab.run("verify", tmp_path / "harness-bundle", *given)["score_recomputed"]


@pytest.mark.parametrize("sample", SAMPLES[2:], ids=lambda path: path.name)
def test_a_queue_an_equating_a_withdrawal_and_publications_are_read(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "board")
    assert lab.run("audit")["attempts"] == 8
    assert states(lab) == {"refused": "refused", "held": "held"}
    assert "'nowhere'" in lab.run("reply", "refused")["reply"]
    board = lab.run("report")
    (ranking,) = board["rankings"]
    equated = {row["row"]: row["equated"] for row in ranking["rows"]}
    assert equated == {"anchor-2": False, "anchor-3": False, "fresh": True}
    assert [one["superseded_by"] for one in board["withdrawn"]] == ["anchor-2"]
    assert board["changes"]["since"]
    lab.run("verify", tmp_path / "fresh-001.zip")
