"""Writes a sample of every stored format: python -m tests.formats.make FILE.tar.gz"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pyrage
import pytest

from tests.evidence.operator import PRICED, clean, commit, killed
from tests.harness import program
from tests.lab import CHECKOUT, Lab, make_items
from tests.orchestrator.test_chat import chat_row
from tests.queue.forge import submit, toy

ITEMS = make_items(12, text="A made-up item")


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        sample, os.environ["XDG_STATE_HOME"] = Path(scratch) / "sample", scratch
        labs = Lab(sample / "workspace"), Lab(sample / "retired")
        for lab in labs:
            lab.seal(ITEMS, "sample")
        in_use(labs[0], Path(scratch) / "prices.toml")
        retired(labs[1], sample)
        chat = Lab(sample / "chat")
        amended(chat, sample)
        team = Lab(sample / "team")
        rolled_back(team, Path(scratch))
        crowd = Lab(sample / "crowd")
        under_load(crowd)
        harness = Lab(sample / "harness")
        with pytest.MonkeyPatch.context() as patch:
            program.use(patch)
            driven(harness, sample)
        board = Lab(sample / "board")
        living(board, sample)
        for lab in (*labs, chat, team, crowd, harness, board):
            strip(lab)
        keep(sample, target)


def in_use(lab, table):
    table.write_text(lab.run("prices", as_json=False).stdout.replace('name = "', 'name = "A '))
    lab.run("prices", "--freeze", table)
    lab.row("toy", "one_based", pool="sample", tables=PRICED, weights=True)
    lab.run("smoke", "toy", "--keep", "5m", expect=3)
    lab.run("reap", "--kept")
    lab.add_to_row("toy", '[mapping]\nscore_keys = "one-based"')
    lab.run("amend", "toy", "--why", "It counts from 1.")
    lab.run("measure", "toy")
    again = lab.run("measure", "toy", "--again", "For the sample.")
    lab.run("rank", again["dir"], "--why", "For the sample.")


def retired(lab, published):
    """A run that `reap` closed and a new key went on with, as a bundle and a revealed pool."""
    lab.row("toy", pool="sample", tables=PRICED, weights=True)
    killed(lab, "after:stream", "measure", "toy")
    lab.run("reap")
    lab.run("rekey", "--why", "For the sample.")
    lab.run("export", lab.run("measure", "toy", "--resume")["dir"], "--out", published / "bundle")
    lab.run("reveal", "sample", "--out", published / "revealed")


def amended(lab, published):
    """A chat pool with a template, a server with a small context, and a later scorer."""
    items = [{"question": f"say:{n}/{2 - n % 2}", "target": n} for n in range(1, 9)]
    lab.seal(items, "sample", "--template=Now {question}", "--scorer=exact")
    chat_row(lab, "context=5000", pool="sample")
    run = lab.run("measure", "toy")["dir"]
    lab.run("amend", "--pool=sample", "--scorer=number", "--why", "For the sample.")
    lab.run("export", run, "--out", published / "chat-bundle")
    lab.run("reveal", "sample", "--out", published / "chat-revealed")


def rolled_back(lab, scratch):
    """A scorer with a file beside it, a run that is on record as lost, and one that counts."""
    (scratch / "half.txt").write_text("0.5")
    (scorer := scratch / "mine.py").write_text(
        "from pathlib import Path\n\n\ndef score(answer, targets):\n"
        "    return float(Path(__file__).with_name('half.txt').read_text())\n"
    )
    lab.seal([{"input": f"say:{n}", "target": n} for n in range(8)], "sample", "--scorer", scorer)
    chat_row(lab, pool="sample")
    commit(lab)
    lab.run("measure", "toy")
    clean(lab, back_to="HEAD")
    lab.run("reap", "--lost", "For the sample.")
    lab.run("measure", "toy", "--again", "For the sample.")
    shutil.rmtree(lab.root / ".git")


def under_load(lab):
    """Many at once: a run that was resumed around the results it had, and its throughput."""
    items = make_items(24, {6: "!slow", 7: "!slow"}, "A made-up item")
    lab.seal(items, "sample", "--concurrency=4", "--throughput")
    slow = "R = reply_to; reply_to = lambda b: (b'!slow' in b and time.sleep(2)) or R(b)"
    lab.row("toy", "delay=0.1", f"before={slow}", pool="sample", tables=PRICED)
    killed(lab, "after:batch#2", "measure", "toy")
    lab.run("reap")
    lab.run("measure", "toy", "--resume")


def driven(lab, published):
    """A harness's run that was resumed once, as a bundle and a revealed pool."""
    program.seal(lab, pool="sample", turns=2)
    shutil.rmtree(published / "sample-folder")
    chat_row(lab, pool="sample")
    dying = lab.start("measure", "toy", module=program.__name__, env={"KILL_AT": "after:batch#5"})
    lab.finish(dying, -9)
    lab.run("reap")
    run = lab.run("measure", "toy", "--resume")["dir"]
    lab.run("export", run, "--out", published / "harness-bundle")
    lab.run("reveal", "sample", "--out", published / "harness-revealed")


def living(lab, published):
    """Submissions on two equated draws: one withdrawn, one refused and one that cannot start."""
    for name in ("sample", "sample-2"):
        lab.seal(make_items(12, text=f"A made-up item of {name}"), name)
    sent = {f"anchor-{n}": ("sample", toy(f"noul=0.{n + 6}")) for n in (1, 2, 3)}
    sent["fresh"] = "sample-2", toy("noul=0.85", top='training_data = "None."')
    sent["refused"] = "sample", toy("before=import nowhere")
    sent["held"] = "sample", toy(tables="[hardware]\ngpus = 1")
    for name, (pool, files) in sent.items():
        submit(lab, name, files, "--pool", pool)
    shutil.rmtree(published / "sent")
    lab.run("campaign", expect=4)
    lab.run("site")
    lab.run("campaign", *[*sent][:3], "--pool", "sample-2")
    lab.run("equate", "sample-2", "--to", "sample", "--freeze")
    lab.run("withdraw", "anchor-1", "--why", "For the sample.", "--superseded-by", "anchor-2")
    lab.run("site")
    shutil.copy(lab.root / "site/rows/fresh-001/fresh-001.zip", published)
    # Spreads do not open without the pool key.
    for made in ("site", "reports", "spreads"):
        shutil.rmtree(lab.root / made)


def strip(lab):
    """The files of the pool are kept as their plaintext, which the test encrypts again."""
    key = pyrage.x25519.Identity.from_str(lab.workspace.pool_key.read_text().strip())
    for path in (sealed := list(lab.root.glob("pools/sample*/*.age"))):
        path.with_suffix("").write_bytes(pyrage.decrypt(path.read_bytes(), [key]))
    for path in (*sealed, *lab.root.rglob("*.key")):
        path.unlink()
    for path in lab.root.glob("*/demo"):
        shutil.rmtree(path)


def keep(sample, target):
    local = sample.parent, CHECKOUT, Path(sys.prefix)
    unwanted = [b"PRIVATE KEY", b"AGE-SECRET-KEY", *map(bytes, local)]
    for path in filter(Path.is_file, sample.rglob("*")):
        if found := [text for text in unwanted if text in path.read_bytes()]:
            sys.exit(f"{path.relative_to(sample)} holds {found}, so no sample was written.")

    def nobodys(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(target, "w:gz") as archive:
        for folder in sorted(sample.iterdir()):
            archive.add(folder, folder.name, filter=nobodys)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
