"""Writing private/raw.jsonl so that each batch is bound to the journal as it arrives.

Each batch is also encrypted into a file that git takes, so that a run can go on although its
private folder is gone. That file goes when the attempt is closed.
"""

import base64
import gzip
import io
import json
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal, ResultsMark
from sealrun.manifests.evidence.results import (
    ItemResult,
    Note,
    is_note,
    parse_note,
    parse_result,
    read_lines,
)
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.inputs.age import decrypt, encrypt
from sealrun.manifests.io.digests import new_sha256
from sealrun.manifests.io.files import append_lines, whole_lines
from sealrun.manifests.progress import counted

_BATCH_TYPE = "application/vnd.sealrun.replies+age"
# A lost node takes the items that wait on it along, and they count as shown.
_MOST_WAITING_SHARE = 0.03
_READ_AHEAD_S = 1.0
_FIRST_WINDOW, _GROWTH, _LARGEST_WINDOW = 4, 3, 4096
_RECENT = 8
# With many in flight, a whole round of them may end together, and more rounds within a round trip.
_MOST_ROUNDS_WAITING = 7


class ResultsChanged(BadEvidence):
    def __init__(self) -> None:
        super().__init__("private/raw.jsonl is not what arrived, or its checkpoint is gone")


def largest_window(pool_items: int, at_once: int = 1) -> int:
    share = max(_FIRST_WINDOW, int(pool_items * _MOST_WAITING_SHARE))
    rounds = 0 if at_once == 1 else (1 + _MOST_ROUNDS_WAITING) * at_once
    return min(_LARGEST_WINDOW, max(share, rounds))


def window_after(results: Sequence[ItemResult], largest: int, at_once: int = 1) -> int:
    """How many items may wait on the node: about a second's worth, at the run's own recent pace."""
    recent = [result.latency_s or 0 for result in results[-max(_RECENT, at_once) :]]
    rounds = _READ_AHEAD_S * len(recent) / max(sum(recent), 1e-6) if recent else largest
    paced = math.ceil(rounds * at_once) + at_once - 1
    # It opens gradually, so a system that fails at once has cost few items.
    opened = max(_FIRST_WINDOW, 2 * at_once) + _GROWTH * len(results)
    return min(largest, max(2 * at_once, paced), opened)


class ResultLog:
    def __init__(
        self,
        folder: AttemptFolder,
        journal: Journal,
        *,
        parse: bool = True,
        window: int = 1,
        at_once: int = 1,
    ) -> None:
        """Reads what is bound. A crash may have left more, which the agent can send again.

        Without `parse`, results that are bound are only hashed, and nothing may be appended.
        `window` and `at_once` are for a pass that has not begun.
        """
        self._folder, self._path, self._journal = folder, folder.raw_file, journal
        self._digest, self._size = new_sha256(), 0
        self.results: list[ItemResult] = []
        # Of a driver's run, without replies and grades.
        self.judged: list[ItemResult] = []
        self.ended: Note | None = None
        self._lock = threading.Lock()
        mark, opened = journal.results, journal.last(steps.STREAM)
        if opened and journal.is_signed and (mark is None or journal.was_cut):
            raise ResultsChanged
        self.largest, self._at_once = (
            (opened.window, opened.at_once) if opened else (window, at_once)
        )
        try:
            for line in counted("reading results", read_lines(self._path)) if opened else ():
                if mark and self._size >= mark.bytes:
                    break
                self._digest.update(line)
                self._size += len(line)
                if is_note(line):
                    self._keep([parse_note(line)] if parse else [])
                elif parse or not mark:
                    self.results.append(parse_result(line).without_reply())
        except (ValueError, RecursionError) as error:
            raise ResultsChanged from error
        if mark and mark.sha256 != self._digest.copy().finalize().hex():
            raise ResultsChanged
        if mark:
            self.most_sent = mark.most_sent
        elif opened:
            self.most_sent = upgrade.most_sent(self.results, self.largest)
        else:
            self.most_sent = window_after([], self.largest, self._at_once)

    def _keep(self, notes: Sequence[Note]) -> None:
        for note in notes:
            if note.result:
                self.judged.append(note.result.without_reply())
            elif note.note == "ended":
                self.ended = note.replace(grades=note.grades and {})

    def drop_unbound(self) -> None:
        if self._path.exists() and self._path.stat().st_size > self._size:
            os.truncate(self._path, self._size)

    def append(
        self,
        results: Sequence[ItemResult],
        *,
        sends_more: bool = False,
        held: int = 0,
        notes: Sequence[Note] = (),
    ) -> None:
        """Returns once they are on the disk and bound. Only then may `most_sent` items leave.

        `held` more have come back, and are not stored yet. Any thread may call this.
        """
        lines = "".join(json.dumps(one.model_dump()) + "\n" for one in (*results, *notes)).encode()
        with self._lock:
            self._append(results, lines, held if sends_more else None)
            self._keep(notes)

    def _append(self, results: Sequence[ItemResult], lines: bytes, held: int | None) -> None:
        self.drop_unbound()
        if lines:
            append_lines(self._path, lines, mode=0o600)
            add_batch(self._folder, self._journal, self._size, lines)
        digest, before = self._digest.copy(), len(self.results)
        digest.update(lines)
        self.results += [result.without_reply() for result in results]
        window = window_after(self.results, self.largest, self._at_once)
        limit = 0 if held is None else len(self.results) + held + window
        mark = ResultsMark(
            bytes=self._size + len(lines),
            sha256=digest.copy().finalize().hex(),
            most_sent=max(self.most_sent, limit),
        )
        try:
            self._journal.bind(mark)
        except BaseException:
            del self.results[before:]
            raise
        self._digest, self._size, self.most_sent = digest, mark.bytes, mark.most_sent


def _signed_part(journal: Journal, body: bytes) -> bytes:
    """Anyone can encrypt to the pool key, so each batch is signed, for this attempt alone."""
    return journal.hashes[1].encode() + body


def add_batch(folder: AttemptFolder, journal: Journal, offset: int, lines: bytes) -> None:
    """`offset` is where the lines stand in raw.jsonl."""
    if journal.signer and folder.recipient_file.exists():
        packed = gzip.compress(b"%d %b" % (offset, lines), 1)
        # A system chooses its replies' sizes, and could spell out an item with them.
        padded = packed.ljust(max(2**10, 1 << len(packed).bit_length()), b"\0")
        body = base64.b64encode(encrypt(padded, folder.recipient_file))
        signature = journal.signer.sign(_BATCH_TYPE, _signed_part(journal, body))
        append_lines(folder.batches_file, b"%b %b\n" % (body, signature.encode()))


def read_batches(folder: AttemptFolder, key: PublicKey, pool_key: Path) -> bytes | None:
    """The start of raw.jsonl. None if a batch was changed, or the pool key does not open it."""
    journal, raw = Journal(folder.path), bytearray()
    for line in whole_lines(folder.batches_file):
        body, _, signature = line.rpartition(b" ")
        signed = _signed_part(journal, body), signature.decode(errors="replace")
        if not any(one.signed(_BATCH_TYPE, *signed) for one in key.every):
            return None
        if (packed := decrypt(io.BytesIO(base64.b64decode(body)), pool_key)) is None:
            return None
        offset, _, lines = gzip.decompress(packed).partition(b" ")
        if int(offset) > len(raw):
            return None
        # After a crash, the last results may have come again.
        raw[int(offset) :] = lines
    return bytes(raw)
