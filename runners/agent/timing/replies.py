"""Reading one HTTP/1 reply, within a size and a deadline. Nothing is decompressed or followed."""

from __future__ import annotations

import gzip
import re
import select
import socket
import time
from collections.abc import Generator, Iterator

from sealrun.runners.agent.timing.arrival import receive

LARGEST_HEAD = 2**16
LARGEST_REPLY = 2**20
# One that is generated and not streamed may have logprobs for each of its tokens, or its prompt's.
LARGEST_GENERATED = 2**22
# Each token of a stream comes in an event of some hundred bytes.
LARGEST_STREAM = 2**24
EVENT_STREAM = "text/event-stream"
# Only the first token is looked up in them.
MOST_ARRIVALS = 1024
# The first text may be blank, and so no token.
_ARRIVALS_AFTER_TEXT = 64
# Hundreds of streams would not fit the agent's memory as they come. Packed, they take a twentieth.
_PACK_FROM, LARGEST_PACKED = 2**15, 2**21
CUT_SHORT = "the connection was closed before the reply was whole"

_STATUS_LINE = re.compile(rb"http/1\.([01]) ([1-5]\d\d)\b")
_LENGTH = re.compile(rb"\d{1,15}")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})\s*(;.*)?")
_USUAL_CHUNK = re.compile(rb"([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")
# A bare line feed is allowed to end a line.
_LINE_END, _HEAD_END = re.compile(rb"\r?\n"), re.compile(rb"\r?\n\r?\n")
_SOME_TEXT = re.compile(
    rb'"(?:content|text|reasoning|reasoning_content|thinking|arguments)"\s*:\s*"[^"]'
)
# Some gateways send a token letter by letter.
_MOST_EVENTS_A_TOKEN = 4


class BadReply(Exception):
    """The message never quotes the reply."""


class Flow:
    """Tells a long answer from a hang. Keep-alive events are no text, and text has its limit."""

    def __init__(self, timeout_s: float, most_tokens: int) -> None:
        self.timeout_s = timeout_s
        self.largest_whole = LARGEST_GENERATED if most_tokens else LARGEST_REPLY
        self._events_left, self._looked_at = most_tokens * _MOST_EVENTS_A_TOKEN, 0
        self._set_aside = 0

    def set_aside(self, stream: bytes | bytearray) -> None:
        """From now on, it is shown only what follows this."""
        self._set_aside += len(_SOME_TEXT.findall(stream, self._looked_at))
        self._looked_at = 0

    def has_gone_on(self, stream: bytes | bytearray) -> bool:
        """Since it was last asked."""
        self.set_aside(stream)
        events, self._set_aside = self._set_aside, 0
        self._events_left, self._looked_at = self._events_left - events, len(stream)
        return events > 0 and self._events_left > 0


def wait_for(connection: socket.socket, event: int, wait_ms: float) -> bool:
    poller = select.poll()
    poller.register(connection, event)
    return bool(poller.poll(max(0, wait_ms)))


def plain_body(data: bytes) -> bytes | None:
    """The body, if this is one whole 200 of the commonest kind, on a connection that stays open.

    After a long wait the CPU's caches are cold, and ReplyReader would double the pause.
    """
    head, ended, body = data.partition(b"\r\n\r\n")
    head = head.lower() + b"\r"
    is_plain = (
        ended
        and head.startswith(b"http/1.1 200 ")
        and b"\ncontent-length: %d\r" % len(body) in head
        and head.count(b"content-length") == 1
        and head.count(b"\n") == head.count(b"\r\n")
        and b"chunked" not in head
        and b"close" not in head
    )
    return body if is_plain else None


class ReplyParser:
    """Is fed what arrives, and does no I/O. With `packs`, a long body is compressed as it grows."""

    def __init__(self, flow: Flow | None, *, packs: bool = False) -> None:
        self._flow, self._packs = flow, packs
        self._data, self._read, self._received = bytearray(), 0, 0
        self._largest, self._is_closed = flow.largest_whole if flow else LARGEST_REPLY, False
        self._body, self._packed = bytearray(), bytearray()
        self._notes_left = MOST_ARRIVALS
        self._steps = self._reply()
        self.status, self.is_reusable = 100, False
        self.last_byte_ns = 0
        # 0 if the body is not packed.
        self.unpacked_size = 0
        # For a stream of events: how much of the body was there, and when.
        self.arrivals: list[tuple[int, int]] = []

    def feed(self, piece: bytes | memoryview, arrived_ns: int) -> bool:
        """Says whether the reply is whole. An empty piece is the connection's end."""
        del self._data[: self._read]
        self._data += piece
        self._read, self._received = 0, self._received + len(piece)
        # The end counts too: a reply without a length is not whole before it.
        self.last_byte_ns, self._is_closed = arrived_ns, not piece
        if self._received > self._largest:
            raise BadReply(f"the reply is larger than {self._largest >> 20} MiB")
        is_whole = next(self._steps, True)
        if self._is_closed and not is_whole:
            raise BadReply(CUT_SHORT)
        return is_whole

    @property
    def body(self) -> bytes:
        return bytes(self._packed or self._body)

    @property
    def has_surplus(self) -> bool:
        return self._read < len(self._data)

    def later_deadline_ns(self) -> int:
        """For a stream whose text has gone on since this was last asked. Otherwise 0."""
        flow = self._flow
        if flow and self._largest == LARGEST_STREAM and flow.has_gone_on(self._body):
            return self.last_byte_ns + int(flow.timeout_s * 1e9)
        return 0

    # Each generator yields False when it needs more.

    def _until(self, end: re.Pattern[bytes]) -> Generator[bool, None, bytes]:
        while not (found := end.search(self._data, self._read, self._read + LARGEST_HEAD)):
            if len(self._data) - self._read >= LARGEST_HEAD:
                raise BadReply("the reply's headers are larger than 64 KiB")
            yield False
        start, self._read = self._read, found.end()
        return bytes(self._data[start : found.start()])

    def _exactly(self, size: int) -> Iterator[bool]:
        while size := size - self._take(size):
            yield False

    def _reply(self) -> Iterator[bool]:
        while self.status < 200:
            first, *lines = (yield from self._until(_HEAD_END)).lower().split(b"\n")
            match = _STATUS_LINE.match(first)
            if not match:
                raise BadReply("the reply is not HTTP/1")
            self.status = int(match[2])
        fields = [line.partition(b":") for line in lines]
        headers = {name: value.strip() for name, _, value in fields}
        connection = headers.get(b"connection", b"")
        persistent = b"keep-alive" in connection or first.startswith(b"http/1.1")
        self.is_reusable = persistent and b"close" not in connection
        if self.status in (204, 304):
            return
        if EVENT_STREAM.encode() in headers.get(b"content-type", b""):
            self._largest = LARGEST_STREAM
        if b"chunked" in headers.get(b"transfer-encoding", b""):
            yield from self._chunks()
        elif b"content-length" in headers:
            lengths = {value.strip() for name, _, value in fields if name == b"content-length"}
            if len(lengths) > 1 or not _LENGTH.fullmatch(headers[b"content-length"]):
                raise BadReply("the reply's Content-Length is not a number, or not one")
            yield from self._exactly(int(headers[b"content-length"]))
        else:
            self.is_reusable = False
            while not self._is_closed:
                self._take(self._largest)
                yield False
        if self._packed:
            self._pack()

    def _chunks(self) -> Iterator[bool]:
        while True:
            if self._read == len(self._data):
                yield False
            # Nearly every token comes as one whole chunk, and the general way takes twice as long.
            if usual := _USUAL_CHUNK.match(self._data, self._read):
                length = int(usual[1], 16)
                if self._data.startswith(b"\r\n", usual.end() + length):
                    self._read = usual.end()
                    self._take(length)
                    self._read += 2
                    continue
            size = _CHUNK_SIZE.fullmatch((yield from self._until(_LINE_END)))
            if not size:
                raise BadReply("a chunk's size is not a number")
            if not int(size[1], 16):
                break
            yield from self._exactly(int(size[1], 16))
            if (yield from self._until(_LINE_END)):
                raise BadReply("a chunk is longer than it says")
        while (yield from self._until(_LINE_END)):
            pass

    def _take(self, most: int) -> int:
        """Moves what is there to the body. Nothing is read ahead, so it came in the last piece."""
        part = self._data[self._read : self._read + most]
        self._read += len(part)
        self._body += part
        if self._notes_left and part and self._largest == LARGEST_STREAM:
            self._note_arrival(part)
        if self._packs and len(self._body) >= _PACK_FROM:
            self._pack()
        return len(part)

    def _note_arrival(self, part: bytearray) -> None:
        if self.arrivals and self.arrivals[-1][1] == self.last_byte_ns:
            self.arrivals.pop()
        else:
            self._notes_left -= 1
        self.arrivals.append((self.unpacked_size + len(self._body), self.last_byte_ns))
        if self._notes_left > _ARRIVALS_AFTER_TEXT and _SOME_TEXT.search(part):
            self._notes_left = _ARRIVALS_AFTER_TEXT

    def _pack(self) -> None:
        if self._flow:
            self._flow.set_aside(self._body)
        self._packed += gzip.compress(self._body, 1, mtime=0)
        self.unpacked_size += len(self._body)
        self._body.clear()
        if len(self._packed) > LARGEST_PACKED:
            raise BadReply(f"the reply is larger than {LARGEST_PACKED >> 20} MiB when compressed")


def acknowledge(connection: socket.socket) -> None:
    """A server that writes in pieces waits for that, and Linux would delay it by 40 ms."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class ReplyReader(ReplyParser):
    """Waits on one connection for the rest of a reply."""

    def __init__(
        self,
        connection: socket.socket,
        first: bytes,
        arrived_ns: int,
        deadline_ns: int,
        landing: memoryview,
        flow: Flow | None = None,
    ) -> None:
        super().__init__(flow)
        self._connection, self._deadline_ns, self._landing = connection, deadline_ns, landing
        self._first = first, arrived_ns

    def reply(self) -> tuple[int, bytes, bool]:
        """The status, the body, and whether the connection may be used again."""
        is_whole = self.feed(*self._first)
        while not is_whole:
            acknowledge(self._connection)
            while not self._is_readable_in_time():
                self._deadline_ns = self.later_deadline_ns()
                if not self._deadline_ns:
                    raise TimeoutError
            count, arrived_ns = receive(self._connection, self._landing, self.last_byte_ns)
            is_whole = self.feed(self._landing[:count], arrived_ns)
        return self.status, self.body, self.is_reusable

    def _is_readable_in_time(self) -> bool:
        left_ms = (self._deadline_ns - time.monotonic_ns()) / 1e6
        return left_ms > 0 and wait_for(self._connection, select.POLLIN, min(left_ms, 2**31 - 1))
