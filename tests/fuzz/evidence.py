"""Fuzz targets for journals, receipts and the ledger.

A changed byte stops at the signature or the hash chain. So most of these edit the content of a
real attempt, chain and sign it again with the workspace's key, and then run the commands on it.
"""

import base64
import io
import json
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from unittest import mock

import typer.main

from sealrun.cli import app
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.chain import _LINE_TYPE, GENESIS
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.signing import PAYLOAD_TYPE, _envelope
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.trees import checksum_listing
from sealrun.runners.nodes.owned import LocalNode
from tests.evidence.operator import forget
from tests.fuzz.edits import ACTIONS, edit, edited
from tests.fuzz.parsers import Target
from tests.lab import Lab, read_lines

# What a rented node adds to a journal, after its `rent` entry.
_RENTING = [
    ("offer", {"instance_type": "a", "location": "b", "usd_per_hour": "1.5"}),
    ("create", {"kind": "volume"}),
    ("not-created", {"kind": "volume"}),
    ("create", {"kind": "instance"}),
    ("created", {"kind": "instance", "id": "i"}),
    ("taken-over", {"since": "2026-01-01T00:00:00Z"}),
]


def _compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _statement(envelope):
    return json.loads(base64.b64decode(json.loads(envelope)["payload"]))


def _hashes(statement):
    return {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}


def _unlinked(path):
    links = ("seq", "previous", "signature")
    return [{k: v for k, v in entry.items() if k not in links} for entry in read_lines(path)]


def _chained(entries, signer=None):
    lines, previous = [], GENESIS
    for seq, entry in enumerate(entries, 1):
        line = _compact(
            entry | {"seq": seq, "previous": previous} if type(entry) is dict else entry
        )
        if signer:
            line = line[:-1] + b',"signature":"%b"}' % signer.sign(_LINE_TYPE, line).encode()
        lines.append(line + b"\n")
        previous = sha256(line)
    return b"".join(lines)


class Forger:
    def __init__(self, root):
        lab = Lab(root)
        lab.row()
        try:
            self._folder = lab.run("measure", "toy").attempt.path
        finally:
            lab.clean_up()
        self._lab, self._root, self._signer = lab, root, lab.workspace.signer
        self._program = typer.main.get_command(app)
        self._envelope = (self._folder / "receipt.json").read_bytes()
        self.statement = _statement(self._envelope)
        (self._score_file,) = self._folder.glob("later/*.json")
        self.score = _statement(self._score_file.read_bytes())
        self.ledger = _unlinked(root / "ledger.jsonl")
        self.journal = _unlinked(self._folder / "journal.jsonl")
        rent = [entry["step"] for entry in self.journal].index("rent")
        added = [self.journal[rent] | {"step": step, "data": data} for step, data in _RENTING]
        self.journal[rent + 1 : rent + 1] = added

    def _sign(self, path, statement, changed, edits):
        hashes = _hashes(statement) | changed
        subject = [{"name": name, "digest": {"sha256": h}} for name, h in hashes.items()]
        payload = _compact(edited(statement | {"subject": subject}, edits))
        signature = self._signer.sign(PAYLOAD_TYPE, payload)
        path.write_bytes(envelope := _envelope(payload, self._signer.public.id, signature))
        return sha256(envelope)

    def _write(self, *, closed=True, journal=b"", receipt=b"", score=b"", ledger=b""):
        """Writes the attempt with these edits, and mends every hash that names an edited file."""
        lines = _chained(edited(self.journal, journal))
        (self._folder / "journal.jsonl").write_bytes(lines)
        facts = {"opened": {"plan_sha256": sha256(lines.split(b"\n")[0])}}
        if closed:
            changed = {"journal.jsonl": sha256(lines)}
            digest = self._sign(self._folder / "receipt.json", self.statement, changed, receipt)
            bound = {"receipt.json": digest}
            sums = checksum_listing(_hashes(self.statement) | changed | bound)
            (self._folder / "SHA256SUMS").write_bytes(sums)
            facts["closed"] = {"receipt_sha256": digest}
            facts["filed"] = {"sha256": self._sign(self._score_file, self.score, bound, score)}
        else:
            (self._folder / "receipt.json").unlink(missing_ok=True)
            self._score_file.unlink(missing_ok=True)
        entries = [
            entry | {"data": entry["data"] | facts.get(entry["step"], {})}
            for entry in self.ledger
            if closed or entry["step"] not in ("closed", "filed")
        ]
        signed = _chained(edited(entries, ledger), self._signer)
        (self._root / "ledger.jsonl").write_bytes(signed)
        forget(self._lab)

    def _run(self, *arguments):
        printed = io.StringIO()
        with redirect_stdout(printed), redirect_stderr(io.StringIO()):
            status = self._program.main(
                [*arguments, "--workspace", str(self._root), "--json"], standalone_mode=False
            )
        assert status in (0, 1, 5), printed.getvalue()
        assert isinstance(json.loads(printed.getvalue()), dict)
        return status

    def _commands(self):
        """Each one's exit status. A traceback fails the target."""
        # Asking the node for orphans takes a process, and reads none of the evidence.
        with mock.patch.object(LocalNode, "tags", return_value=[]):
            return {
                "verify": self._run("verify", str(self._folder)),
                "audit": self._run("audit"),
                "attempts": self._run("attempts"),
                "reap": self._run("reap", "--dry-run"),
            }

    def closed(self, part, data):
        self._write(**{part: data})
        return self._commands()

    def dead_journal(self, data):
        self._write(closed=False, journal=data)
        # What a real `reap` does last.
        with suppress(BadEvidence):
            self._signer.envelope({}, Journal(self._folder).receipt({}))
        statuses = self._commands()
        assert statuses["verify"] and statuses["audit"], "an attempt without a receipt is clean"
        return statuses

    def envelope(self, data):
        with suppress(BadEvidence):
            self._signer.public.open(data, Receipt, "receipt.json")
            assert data == self._envelope

    def journal_bytes(self, data):
        (self._folder / "journal.jsonl").write_bytes(data)
        with suppress(BadEvidence):
            journal = Journal(self._folder)
            assert [entry.seq for entry in journal.entries] == [*range(1, data.count(b"\n") + 1)]

    def targets(self):
        seeds = [edit(place, place % ACTIONS) for place in range(0, 400, 13)]
        parts = ("journal", "receipt", "score", "ledger")
        targets = {part: Target(partial(self.closed, part), seeds) for part in parts}
        return targets | {
            "dead-journal": Target(self.dead_journal, seeds),
            "receipt-bytes": Target(self.envelope, [self._envelope]),
            "journal-bytes": Target(self.journal_bytes, [_chained(self.journal[1:5])]),
        }
