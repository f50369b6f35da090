"""A run's items and replies, read as they were signed and parsed again."""

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self, TypeVar

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import RAW_FILE
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.results import (
    ItemResult,
    Note,
    OwnCount,
    is_note,
    parse_note,
    parse_result,
)
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.io.digests import new_sha256
from sealrun.manifests.progress import counted
from sealrun.manifests.replies import raw_file_of
from sealrun.manifests.upgrade import LOST, may_have_unmeasured, rescaled_as_then, unmeasured_in
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.grader import Reply
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.contracts.recording import Served
from sealrun.orchestrator.pools import files_of, open_pool
from sealrun.orchestrator.prompting import Prompter, prompter, protocol_of
from sealrun.orchestrator.results.amendments import Amended, amended
from sealrun.orchestrator.results.chains import (
    RESTORE,
    Chain,
    VerifiedAttempt,
    chain_to,
    verified_attempt,
)
from sealrun.orchestrator.results.figures import GradedRun
from sealrun.orchestrator.token_counts import own_count_of_reply, own_counts
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.hosted import is_providers_failure
from sealrun.runners.client.requests import Request
from sealrun.runners.client.result_writer import result_fields
from sealrun.teardown.faults import own_results

Line = TypeVar("Line")


@dataclass(frozen=True)
class BaseRun(Chain, ABC):
    """With its items and replies, wherever those are kept."""

    @property
    def sent_again(self) -> int:
        if self.receipt.driven:
            lost = sum(stream.unmeasured for stream in self.streams)
            return lost + sum(result.tries > 1 for result in self.stored_results)
        again, measured = set(self._superseded), set[int]()
        for receipt, results in zip(self.receipts, self.results_by_attempt, strict=True):
            own = {result.position for result in results}
            left = [position for position in receipt.positions(measured) if position not in own]
            again.update(left[: receipt.stream.unmeasured if receipt.stream else 0])
            measured |= own
        return sum(result.tries > 1 or result.position in again for result in self.results)

    @cached_property
    def protocol(self) -> AnyProtocol:
        probed = [attempt for attempt in self.attempts if attempt.receipt.habits]
        return self._protocol_in((probed or self.attempts)[-1])

    @cached_property
    def _prompt_of(self) -> Prompter:
        return prompter(self.pool.task.name, self.row)

    def _protocol_in(self, attempt: VerifiedAttempt) -> AnyProtocol:
        protocol = protocol_of(self.row, self.pool)
        protocol.habits = attempt.receipt.habits
        return protocol

    @cached_property
    def items(self) -> Sequence[Item]:
        return self._read_items()

    @abstractmethod
    def _read_items(self) -> Sequence[Item]: ...

    @abstractmethod
    def _raw_file(self, attempt: VerifiedAttempt) -> Path: ...

    @abstractmethod
    def own_scorer(self, digest: str) -> object: ...

    def _lines(self, attempt: VerifiedAttempt) -> Iterator[bytes]:
        path, signed = self._raw_file(attempt), attempt.receipt.private.get(RAW_FILE)
        if path.exists() != bool(signed):
            hint = "Give the attempt under runs/. An exported bundle holds no replies."
            raise BadInput("is missing, or is not the attempt's own", place=path, hint=hint)
        # Hashed as it is read, so that what is scored is what was signed.
        digest = new_sha256()
        with path.open("rb") if signed else io.BytesIO() as file:
            for line in file:
                digest.update(line)
                if line.endswith(b"\n"):
                    yield line
        if signed and digest.finalize().hex() != signed:
            raise BadEvidence("is not the file that was signed", place=path, hint=RESTORE)

    def _stored(self, attempt: VerifiedAttempt) -> Iterator[ItemResult]:
        """Without those at the end of the file that a failing node caused."""
        for number, line in enumerate(filterfalse(is_note, self._lines(attempt))):
            if number < attempt.receipt.items.results:
                yield _parsed(parse_result, line, attempt.folder.raw_file)

    def notes(self, attempts: Iterable[VerifiedAttempt] | None = None) -> list[Note]:
        return [
            _parsed(parse_note, line, attempt.folder.raw_file)
            for attempt in attempts or self.attempts
            for line in filter(is_note, self._lines(attempt))
        ]

    @property
    def grades(self) -> dict[str, Any] | None:
        return self.stored_grades

    @cached_property
    def stored_grades(self) -> dict[str, Any] | None:
        """What a driver made of the whole run. None if the pool has no driver."""
        if not self.receipt.driven:
            return None
        ended = [note.grades for note in self.notes(self.attempts[-1:]) if note.note == "ended"]
        if not (self.is_complete and ended and ended[-1]):
            raise BadEvidence("holds no grades", place=self.folder.raw_file, hint=RESTORE)
        return ended[-1]

    def recorded(self) -> list[ItemResult]:
        """Every reply that a driver got, the judge's too, whole."""
        judged = [note.result for note in self.notes() if note.result]
        return [*(result for attempt in self.attempts for result in self._stored(attempt)), *judged]

    def row_files(self) -> dict[str, bytes]:
        files = (file for note in self.notes() for file in note.files.items())
        return {name: base64.b64decode(data) for name, data in files}

    def _counting(self, by_attempt: Iterable[Iterable[ItemResult]]) -> list[ItemResult]:
        found = [
            result
            for receipt, results in zip(self.receipts, by_attempt, strict=True)
            for result in results
            if result.position not in self._superseded or receipt.asked_again
        ]
        return sorted(found, key=lambda result: result.position)

    @cached_property
    def stored_results(self) -> list[ItemResult]:
        """As they were parsed at the time. Reading them takes no pool key."""
        return self._counting(
            (result.without_reply() for result in counted("reading results", self._stored(attempt)))
            for attempt in self.attempts
        )

    @property
    def measured_ahead(self) -> frozenset[int]:
        """The positions that have a result, from that at which a resume begins."""
        positions, stream = [one.position for one in self.stored_results], self.receipt.stream
        return frozenset(p for p in positions if stream and p >= stream.next_position)

    @cached_property
    def results_by_attempt(self) -> list[list[ItemResult]]:
        """Parsed again, from the replies as they came."""
        return list(map(self._parsed_again_in, self.attempts))

    def _parsed_again_in(self, attempt: VerifiedAttempt) -> list[ItemResult]:
        stored = counted("parsing replies", self._stored(attempt), attempt.receipt.items.results)
        return list(map(partial(self._parsed_again, self._protocol_in(attempt)), stored))

    @cached_property
    def results(self) -> list[ItemResult]:
        """One for each position that has one, in order."""
        return self._counting(self.results_by_attempt)

    @property
    def unmeasured(self) -> list[int]:
        """Positions that count as failed, without a result of the system's own."""
        if self._superseded or not any(map(may_have_unmeasured, self.receipts)):
            return []
        return sorted(
            position
            for receipt, results in zip(self.receipts, self.results_by_attempt, strict=True)
            for position in unmeasured_in(receipt, results, own_results, is_providers_failure)
        )

    @cached_property
    def _truncated_to(self) -> set[int]:
        """The prompt tokens of an input that the system cut down, as a waived check saw them."""
        checks = (c for receipt in self.receipts for gate in receipt.gates for c in gate.checks)
        return {count for check in checks for count in check.evidence.get("truncated_to", ())}

    def _parsed_again(self, protocol: AnyProtocol, result: ItemResult) -> ItemResult:
        if result.query:
            return _query_parsed_again(protocol, result, result.query.tokens)
        if not 0 < result.position <= len(self.items):
            raise BadEvidence("has a result that is not the pool's", place=self.folder.path)
        prompt, written = self._prompt_of(self.items[result.position - 1]), ""
        if not result.reply_cut_from:
            reply = (result.reply or "").encode(errors="surrogateescape")
            error = None if result.status_code else result.error or LOST
            exchange = Exchange(result.status_code, reply, None, error)
            parsed = Request(b"", prompt.shape).parsed(protocol.parser, exchange)
            result, written = result.model_copy(update=_as_then(result, parsed)), parsed.text
        sent, received = own_counts(prompt, result, written)
        is_uncounted = result.ending == "cut-off" and result.usage is None
        if is_uncounted and (used := protocol.tokens_when_cut_off(written)):
            received = OwnCount(*[max(used, received.likely)] * 2)
        update: dict[str, Any] = {"reply": None, "own_counts": (sent, received)}
        return result.model_copy(
            update=update | ({"probs": None} if self._is_truncated(result) else {})
        )

    def _is_truncated(self, result: ItemResult) -> bool:
        return bool(result.usage and result.usage["input_tokens"] in self._truncated_to)

    def replies(self, *, with_text: bool) -> Iterator[tuple[Item, Reply]]:
        """For each of `results`. A text can be large, so it is read again for this."""
        counting = set(map(id, self.results))
        for attempt, results in zip(self.attempts, self.results_by_attempt, strict=True):
            stored = self._stored(attempt) if with_text else results
            for raw, result in zip(stored, results, strict=True):
                if id(result) in counting:
                    answered = result.ok and not self._is_truncated(result)
                    whole = result.model_copy(update={"reply": raw.reply}) if with_text else result
                    yield self.items[result.position - 1], Reply(answered, whole, self.protocol)

    @cached_property
    def graded(self) -> list[tuple[object, GradedRun]]:
        """The last grading, for `grading.graded` to keep."""
        return []


def _query_parsed_again(protocol: AnyProtocol, result: ItemResult, sent: OwnCount) -> ItemResult:
    served = Served.of(result)
    exchange = Exchange(served.status, served.body, None, None if served.status else result.error)
    parsed = Request(b"", {}).parsed(protocol.parser, exchange)
    fields = {} if result.reply_cut_from else result_fields(parsed)
    reported, counted = (parsed.usage or {}).get("output_tokens"), result.counted_output_tokens
    received = own_count_of_reply(parsed.text, reported, result.pieces, counted)
    return result.model_copy(update=fields | {"reply": None, "own_counts": (sent, received)})


def _as_then(stored: ItemResult, parsed: ParsedReply) -> dict[str, Any]:
    if stored.keeps_its_outcome and parsed.outcome == "refused" and parsed.is_completion:
        return {}
    if (
        stored.keeps_its_outcome
        and not stored.ok
        and (parsed.is_served or stored.outcome == "refused")
    ):
        return {"error": parsed.error or stored.error, "probs": None, "prediction": None}
    return rescaled_as_then(stored.rescaled, result_fields(parsed))


def _parsed(parse: Callable[[bytes], Line], line: bytes, path: Path) -> Line:
    try:
        return parse(line)
    except (ValueError, RecursionError):
        raise BadEvidence("holds a line that is no result", place=path, hint=RESTORE) from None


@dataclass(frozen=True)
class Run(BaseRun):
    """A run of this workspace."""

    workspace: Workspace

    @classmethod
    def open(cls, workspace: Workspace, path: Path, ledger: Ledger | None = None) -> Self:
        known = ledger or workspace.read_ledger()
        last = verified_attempt(workspace, known, path)
        row = last.receipt.row

        def find(number: int) -> VerifiedAttempt:
            return verified_attempt(workspace, known, workspace.attempt(row, number).path)

        return cls(chain_to(last, find), workspace)

    def amended(self, ledger: Ledger) -> Amended:
        return amended(self.workspace, ledger, self.attempts[0].receipt, self.row)

    @property
    def sealed_pool(self) -> Pool:
        return self.workspace.pool_with_hash(self.receipt.pool, self.receipt.pins.pool)

    def _read_items(self) -> Sequence[Item]:
        return open_pool(self.workspace, self.sealed_pool)

    def own_scorer(self, digest: str) -> object:
        return files_of(self.workspace, self.sealed_pool).scorer(digest)

    def _raw_file(self, attempt: VerifiedAttempt) -> Path:
        return raw_file_of(self.workspace, attempt.folder, attempt.receipt.private.get(RAW_FILE))
