"""Writing private/raw.jsonl so that each batch is bound to the journal as it arrives."""

import json
import math
import os
from collections.abc import Sequence

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.batches import add_batch
from sealrun.manifests.evidence.checkpoint import ResultsMark
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.results import ItemResult, parse_result, read_lines
from sealrun.manifests.io.digests import new_sha256
from sealrun.manifests.io.files import append_lines
from sealrun.manifests.progress import counted

# A lost node takes the items that wait on it along, and they count as shown.
_MOST_WAITING_SHARE = 0.03
_READ_AHEAD_S = 1.0
_FIRST_WINDOW, _GROWTH, _LARGEST_WINDOW = 4, 3, 4096
_RECENT = 8


class ResultsChanged(BadEvidence):
    def __init__(self) -> None:
        super().__init__("private/raw.jsonl is not what arrived, or its checkpoint is gone")


def largest_window(pool_items: int) -> int:
    return min(_LARGEST_WINDOW, max(_FIRST_WINDOW, int(pool_items * _MOST_WAITING_SHARE)))


def window_after(results: Sequence[ItemResult], largest: int) -> int:
    """How many items may wait on the node: about a second's worth, at the run's own recent pace."""
    recent = [result.latency_s or 0 for result in results[-_RECENT:]]
    paced = math.ceil(_READ_AHEAD_S * len(recent) / max(sum(recent), 1e-6)) if recent else largest
    # It opens gradually, so a system that fails at once has cost few items.
    return min(largest, max(2, paced), _FIRST_WINDOW + _GROWTH * len(results))


class ResultLog:
    def __init__(self, folder: AttemptFolder, journal: Journal, *, parse: bool = True) -> None:
        """Reads what is bound. A crash may have left more, which the agent can send again.

        Without `parse`, results that are bound are only hashed, and nothing may be appended.
        """
        self._folder, self._path, self._journal = folder, folder.raw_file, journal
        self._digest, self._size = new_sha256(), 0
        self.results: list[ItemResult] = []
        mark, opened = journal.results, journal.last(steps.STREAM)
        if opened and journal.is_signed and (mark is None or journal.was_cut):
            raise ResultsChanged
        planned = 1 if journal.config.hosted else largest_window(journal.config.pool_items)
        self.largest = opened.window if opened else planned
        try:
            for line in counted("reading results", read_lines(self._path)) if opened else ():
                if mark and self._size >= mark.bytes:
                    break
                self._digest.update(line)
                self._size += len(line)
                if parse or not mark:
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
            self.most_sent = window_after([], self.largest)

    def drop_unbound(self) -> None:
        if self._path.exists() and self._path.stat().st_size > self._size:
            os.truncate(self._path, self._size)

    def append(self, results: Sequence[ItemResult], *, sends_more: bool = False) -> None:
        """Returns once they are on the disk and bound. Only then may `most_sent` items leave."""
        lines = "".join(json.dumps(result.model_dump()) + "\n" for result in results).encode()
        self.drop_unbound()
        if lines:
            append_lines(self._path, lines, mode=0o600)
            add_batch(self._folder, self._journal, self._size, lines)
        digest, before = self._digest.copy(), len(self.results)
        digest.update(lines)
        self.results += [result.without_reply() for result in results]
        limit = len(self.results) + window_after(self.results, self.largest) if sends_more else 0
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
