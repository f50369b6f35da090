"""A run's spreads, kept among the committed files, so that no clone grades every run again.

They are encrypted and authenticated under a key that is derived from the pool key, and bound to
one signed score. They are no evidence: a file that is missing or does not open is made again.
"""

import json
import os
import secrets
from contextlib import suppress

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.inputs.age import derived_keys
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.results.spread import Sampled, Spread
from sealrun.orchestrator.tasks import load_task

Spreads = dict[str, Spread]
_NONCE = 12


def spread_names(score: Score) -> list[str]:
    """The metrics whose spreads the board needs, for ties and for equating."""
    first = score.metrics[: load_task(score.task.name).pages.most_metrics]
    shown = {one.name for one in first if "answers" in one.rests_on}
    return [one.name for one in score.metrics if one.ranks or one.name in shown]


def _packed(spreads: Spreads) -> bytes:
    """A line of JSON, and then the arrays."""
    heads, arrays = [], []
    for name, spread in spreads.items():
        values = spread.values if isinstance(spread, Sampled) else spread
        more = {"stderr": spread.stderr} if isinstance(spread, Sampled) else {}
        heads.append({"name": name, "count": None if values is None else len(values), **more})
        arrays.append(b"" if values is None else values.astype("<f8").tobytes())
    return b"".join([json.dumps(heads).encode(), b"\n", *arrays])


def _unpacked(data: bytes) -> Spreads:
    line, _, arrays = data.partition(b"\n")
    rest, found = np.frombuffer(arrays, "<f8"), Spreads()
    for head in json.loads(line):
        count = head["count"]
        values, rest = rest[: count or 0], rest[count or 0 :]
        given = None if count is None else values
        found[head["name"]] = Sampled(given, head["stderr"]) if "stderr" in head else values
    return found


class KeptSpreads:
    def __init__(self, workspace: Workspace) -> None:
        self._folder, self._keys = workspace.root / "spreads", list[AESGCM]()
        with suppress(BadInput):  # Without the pool key, ties are unknown.
            self._keys = list(map(AESGCM, derived_keys(workspace.pool_key, b"spreads")))

    def read(self, score: Score, record_sha256: str) -> Spreads | None:
        folder, names = self._folder / score.row, list[str]()
        with suppress(OSError):  # A glob would take longer than reading the file.
            names = os.listdir(folder)
        for path in (folder / name for name in names if name.startswith(record_sha256[:12])):
            for key in self._keys:
                with suppress(InvalidTag, ValueError, OSError):
                    data = memoryview(path.read_bytes())
                    plain = key.decrypt(data[:_NONCE], data[_NONCE:], record_sha256.encode())
                    if list(found := _unpacked(plain)) == spread_names(score):
                        return found
        return None

    def of(self, run: Run, method: Method, score: Score, file: str) -> Spreads:
        """`file` is the score's signed record, if any. Empty if the replies cannot be had."""
        digest = file and sha256_file(run.folder.path / file)
        if digest and (found := self.read(score, digest)) is not None:
            return found
        try:
            found = {name: graded(run, method).spread(name) for name in spread_names(score)}
        except BadInput:
            return {}
        if digest and self._keys and run.folder.path.is_relative_to(run.workspace.runs):
            nonce = secrets.token_bytes(_NONCE)
            data = nonce + self._keys[0].encrypt(nonce, _packed(found), digest.encode())
            # Clones may both write one, and no two encryptions are alike.
            with suppress(OSError):  # The workspace may be read-only.
                write_file(self._folder / score.row / f"{digest[:12]}-{nonce[:4].hex()}.bin", data)
        return found
