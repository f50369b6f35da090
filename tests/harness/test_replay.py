"""`verify --run-task` and `harness-log`, which run the harness on recorded replies."""

import io
import json
import shutil
import stat
import subprocess
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

import sealrun
from sealrun.manifests.errors import BadEvidence, NotFetched
from sealrun.manifests.evidence import verify as evidence
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.commands.harness_log import _plain_files
from sealrun.orchestrator.results import replay
from sealrun.orchestrator.results.recompute import RevealedRun
from sealrun.tasks.harness import environment, process
from tests.formats.test_edited_scores import Unchecked
from tests.harness import program
from tests.harness.direct import TASKS
from tests.harness.parts import SHARED_CACHE, packages
from tests.harness.program import SHOWN, scripted, seal  # noqa: F401
from tests.harness.rows import watched_row


def published(lab, tmp_path, attempt=1):
    """The arguments of a stranger's `verify`."""
    bundle, revealed, key = tmp_path / "bundle", tmp_path / "revealed", tmp_path / "key.pub"
    lab.run("export", lab.attempt(attempt).path, "--out", bundle)
    lab.run("reveal", "task", "--out", revealed)
    shutil.copy(lab.root / "keys" / "signing.pub", key)
    return SimpleNamespace(folder=bundle, key=key, revealed=revealed)


def verify(lab, given, *flags, expect):
    options = "--key", given.key, "--revealed", given.revealed
    return lab.run("verify", given.folder, *options, *flags, expect=expect, as_json=False).text


@pytest.mark.usefixtures("scripted")
def test_a_stranger_recomputes_the_score_and_notices_each_change(lab, tmp_path, monkeypatch):
    seal(lab, turns=2, epochs=2, forgives=True, cues={1: "!always"})
    watched_row(lab)
    lab.run("measure", "toy")
    given = published(lab, tmp_path)
    (lab.root / "keys").rename(tmp_path / "away")

    SHOWN.clear()
    said = verify(lab, given, expect=2)
    assert "NOT recomputed" in said and "--run-task" in said and not SHOWN
    assert sealrun.verify(**vars(given), run_task=True)["score_recomputed"] and SHOWN
    lab.run("verify", given.folder, "--key", given.key, "--run-task", expect=2)

    for name in ("task.tar", "requirements.lock", "runs/toy/001/raw.jsonl"):
        before = (path := given.revealed / name).read_bytes()
        path.write_bytes(before.replace(b"0", b"1", 1))
        assert "is not the file" in verify(lab, given, "--run-task", expect=1)
        path.write_bytes(before)

    credit, report = program._credit, program._report

    def swapped(*arguments):
        found = report(*arguments)
        (figure,) = found.figures
        values = reversed(figure.samples.values())
        samples = dict(zip(figure.samples, values, strict=True))
        return replace(found, figures=[replace(figure, samples=samples)])

    def reworded(port, task, sample, epoch):
        return credit(port, task, sample | {"turns": ["Something else."]}, epoch)

    def skipping(port, task, sample, epoch):
        return 1.0 if sample["answer"] == "2" else credit(port, task, sample, epoch)

    def not_fetched(_):
        raise NotFetched("no index")

    for module, name, other, status, words in (
        (program, "_credit", lambda *a: 1 - credit(*a), 1, "metrics.0.value"),
        (program, "_report", swapped, 1, "graded otherwise"),
        (program, "_credit", reworded, 1, "never recorded"),
        (program, "_credit", skipping, 1, "never asked for: 4"),
        (program, "_credit", lambda *_: 1 / 0, 2, "nothing for or against the signer"),
        # As if the receipt had claimed more samples, over which a cost would be spread.
        (RevealedRun, "samples", 13, 1, "pool_items: signed 13, but 12"),
        (environment, "installed", not_fetched, 4, "no index"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, other)
            assert words in verify(lab, given, "--run-task", expect=status)
    (tmp_path / "away").rename(lab.root / "keys")


@pytest.mark.usefixtures("scripted")
def test_a_signer_cannot_leave_out_what_would_cost_the_rank(lab, tmp_path):
    seal(lab)
    watched_row(lab)
    lab.run("measure", "toy")
    given = published(lab, tmp_path)
    given.folder = shutil.copytree(lab.workspace.runs / "toy", tmp_path / "toy") / "001"
    signed = evidence.verify(given.folder, lab.workspace.public_key, []).records(Score)
    score = [*signed.values()][-1].model_dump(mode="json", exclude={"driven"})
    AttemptFolder(given.folder).add_later(Unchecked(**score), lab.workspace.signer)
    assert ".driven: signed None" in verify(lab, given, "--run-task", expect=1)


@pytest.mark.parametrize("files", [{"w/tokenizer.json": b"other"}, {"../sealrun/task.tar": b"{}"}])
def test_a_replay_takes_only_the_rows_pinned_files(files):
    pinned = SimpleNamespace(path="tokenizer.json", sha256=sha256(b"{}"))
    manifest = SimpleNamespace(snapshots=[SimpleNamespace(name="w", files=[pinned])])
    run = SimpleNamespace(manifest=manifest, folder=SimpleNamespace(path="here"))
    run.row_files = lambda: {"w/tokenizer.json": b"{}"}
    assert replay._pinned_row_files(run)
    run.row_files = lambda: files
    with pytest.raises(BadEvidence, match="pinned files"):
        replay._pinned_row_files(run)


def test_a_log_is_unpacked_without_links_hidden_files_or_a_way_out():
    log = io.BytesIO()
    with tarfile.open(fileobj=log, mode="w") as archive:
        for name in ("./run.eval", "a/b", "a", "../up", "/root", ".gitignore", "x/.git/c", "\x1b"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
            link = tarfile.TarInfo(f"link{kind.decode()}")
            link.type, link.linkname = kind, "./run.eval"
            archive.addfile(link)
    both = process.with_file(log.getvalue(), "run.eval", b"last")
    assert dict(_plain_files(both)) == {"run.eval": b"last", "a/b": b""}
    assert dict(_plain_files(b"no tar")) == {}


@pytest.mark.slow
@pytest.mark.usefixtures("scripted")
def test_the_log_of_a_run_that_broke_off_is_made_by_a_replay(lab, tmp_path, monkeypatch):
    seal(lab, cues={6: "!dies"})
    watched_row(lab)
    folder = lab.run("measure", "toy", expect=4).attempt.path
    monkeypatch.setattr(replay, "_QUIET_S", 0.2)
    found = lab.run("harness-log", folder, "--out", tmp_path / "log")
    assert found["replayed"] and found["problem"]
    for taken in (tmp_path / "log", folder / "log"):
        lab.run("harness-log", folder, "--out", taken, expect=2)


@pytest.mark.slow
def test_inspect_opens_the_log_and_a_stranger_runs_it_again(lab, tmp_path):
    packages("inspect")
    lab.env |= SHARED_CACHE
    entry = "--task", "inspect", "--entry", "tasks.py@epochs"
    lab.run("seal", TASKS / "inspect_epochs", "--pool", "task", *entry)
    watched_row(lab)
    ran = lab.run("measure", "toy")

    for out, is_replayed in ((lab.root / "log", False), (lab.root / "again", True)):
        found = lab.run("harness-log", ran.attempt.path, "--out", out)
        assert (found["replayed"], found["problem"]) == (is_replayed, None)
        assert stat.S_IMODE(out.stat().st_mode) == 0o700
        assert (out / ".gitignore").read_text() == "*\n"
        (log,) = out.glob("*.eval")
        command = f"{found['view'][1].partition(' view ')[0]} log dump --header-only {log}"
        env = {"HOME": str(tmp_path)}
        dumped = subprocess.run(["sh", "-c", command], capture_output=True, check=True, env=env)
        metrics = json.loads(dumped.stdout)["results"]["scores"][0]["metrics"]
        assert metrics["accuracy"]["value"] == ran["score"]["metrics"][0]["value"]
        (ran.attempt.path / "private" / "harness-log.tar.age").unlink(missing_ok=True)

    assert "graded every sample" in verify(lab, published(lab, tmp_path), "--run-task", expect=0)
