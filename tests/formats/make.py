"""Writes a sample workspace with every stored format: python -m tests.formats.make FILE.tar.gz"""

import sys
import tarfile
import tempfile
from pathlib import Path

import pyrage

from tests.lab import Lab, make_items

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch) / "workspace")
        lab.seal(make_items(12, text="A made-up item"), "sample")
        table = Path(scratch) / "prices.toml"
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
        keep(lab, target)


def keep(lab, target):
    """Without a private key. The pool is kept as its plaintext, which the test encrypts again."""
    key = pyrage.x25519.Identity.from_str(lab.workspace.pool_key.read_text().strip())
    sealed = lab.root / "pools" / "sample" / "items.jsonl.age"
    sealed.with_suffix("").write_bytes(pyrage.decrypt(sealed.read_bytes(), [key]))

    def chosen(entry):
        left_out = entry.name.endswith((".key", ".age", "/demo"))
        return None if left_out else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(target, "w:gz") as archive:
        archive.add(lab.root, "workspace", filter=chosen)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
