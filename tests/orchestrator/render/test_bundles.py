"""An exported bundle, as a stranger checks it, and what it must not hold."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import CHECKOUT, SECRET
from tests.orchestrator.render.browser import without_network
from tests.parts.needs import lacking


@pytest.fixture
def stranger(measured, listed, tmp_path):
    """A folder with nothing but bundle/ and signing.pub."""
    measured.run("export", listed, "--out", tmp_path / "stranger" / "bundle")
    shutil.copy(measured.root / "keys" / "signing.pub", tmp_path / "stranger")
    return tmp_path / "stranger"


@pytest.fixture
def as_the_docs_say(stranger, tmp_path):
    """Runs the commands of the manual itself, with no network."""
    path = f"{Path(sys.prefix, 'tools', 'bin')}:{os.environ['PATH']}"
    if not shutil.which("cosign", path=path):
        lacking("cosign is not installed")
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs" / "publishing.md").read_text(), re.S)
    (commands,) = [block for block in blocks if "cosign" in block]
    return lambda: subprocess.run(
        without_network("sh", "-exc", commands),
        cwd=stranger,
        env={"PATH": path, "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )


def verify(stranger, folder="bundle"):
    command = [sys.executable, "-m", "sealrun", "verify", folder, "--key", "signing.pub"]
    return subprocess.run(command, cwd=stranger, capture_output=True, text=True)


def test_a_stranger_verifies_it_report_and_all(stranger):
    assert not [*stranger.rglob("private"), *stranger.rglob("*.key"), *stranger.rglob("*.age")]
    assert verify(stranger).returncode == verify(stranger, "bundle/attempts/001").returncode == 0
    links = re.findall(r'href="([^#"]+)"', (stranger / "bundle" / "report.html").read_text())
    assert all((stranger / "bundle" / link).is_file() for link in links)
    assert "attempts/001/receipt.json" in links
    (stranger / "bundle" / "report.html").write_text("composite 99")
    assert "report.html: was changed" in verify(stranger).stdout


def test_cosign_verifies_it_with_no_network(as_the_docs_say):
    ran = as_the_docs_say()
    assert (ran.returncode, ran.stderr.count("Verified OK")) == (0, 2), ran.stderr


def test_cosign_refuses_a_changed_receipt(as_the_docs_say, stranger):
    file = stranger / "bundle" / "receipt.json"
    envelope = json.loads(file.read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b'"answered":116', b'"answered":120')
    file.write_text(json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}))
    ran = as_the_docs_say()
    assert (ran.returncode, ran.stderr.count("Verified OK")) == (1, 0)
    assert "signature" in ran.stderr.splitlines()[-1]


@pytest.mark.parametrize("file", ["journal.jsonl", "BUNDLE.sha256", "report.md"])
def test_cosign_and_sha256sum_refuse_a_changed_file(as_the_docs_say, stranger, file):
    with (stranger / "bundle" / file).open("a") as changed:
        changed.write("\n")
    assert as_the_docs_say().returncode == 1


def test_only_an_untouched_bundle_is_written_over(measured, listed):
    bundle = Path(measured.run("export", listed)["dir"])
    measured.run("export", listed)
    assert "is a bundle already" in measured.run("export", bundle, expect=2).stderr
    (bundle / "mine.txt").write_text("keep")
    for target in (bundle, listed, measured.root / "keys", measured.root / "Makefile"):
        measured.run("export", listed, "--out", target, expect=2)
    assert (bundle / "mine.txt").read_text() == "keep"
    assert measured.run("audit")["clean"]


def test_an_echoed_canary_is_in_no_file_outside_private(measured, listed):
    canary = re.compile(rb"zq.sealed|zq.id|cannot do")
    replies = [line["reply"] for line in measured.attempt(2, "listed").raw]
    assert SECRET in json.loads(replies[0])["model"]
    assert SECRET in json.loads(replies[3])["error"]
    assert SECRET in (listed / "private" / "system.log").read_text()
    assert b"zq_sealed_text_1_" in (listed / "private" / "out.tar").read_bytes()
    commands = [["score", listed], ["report", listed], ["report"], ["export", listed]]
    commands.append(["compare", listed, measured.attempt(1, "dear").path])
    for command in commands:
        for as_json in (True, False):
            assert not canary.search(measured.run(*command, as_json=as_json).text.encode())
    # These two are the operator's input: one names an item's id, the other words the error.
    public = [
        path
        for path in measured.root.rglob("*")
        if path.is_file()
        and "private" not in path.relative_to(measured.root).parts
        and path.name not in ("row.toml", "server.py")
    ]
    assert {".html", ".md", ".svg", ".csv", ".json", ".jsonl"} <= {path.suffix for path in public}
    for path in public:
        data = path.read_bytes()
        signed = b"".join(map(base64.b64decode, re.findall(rb'"payload": "([^"]+)"', data)))
        assert not canary.search(bytes(path) + data + signed), path


def test_every_published_point_stands_for_several_items(measured, listed):
    score = measured.run("score", listed)
    bins = [one for found in score["calibration_by_type"].values() for one in found["reliability"]]
    shown = [group for group in score["groups"] if group["accuracy"] is not None]
    for points in (bins, shown, score["latency"]["by_size"]):
        assert min(point["items"] for point in points) >= 5
