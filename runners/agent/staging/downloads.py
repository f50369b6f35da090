"""Downloading a file on the node: in pieces, over several connections, and hashed as it lands."""

from __future__ import annotations

import http.client
import os
import threading
import urllib.error
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing

from sealrun.runners.agent.staging.connections import DownloadSession, stated_wait_s
from sealrun.runners.agent.staging.hashing import StreamHash
from sealrun.runners.agent.wire.staging import CONNECTIONS, LARGEST_PLAIN_FILE

UNREACHABLE = "the server cannot be reached"
# After a lasting 429 that names no time.
USUAL_WAIT_S = 20

PIECE = 2**25
_SMALLEST_PIECE = 2**22
_BUFFER = 2**19
_TRIAL_S, _WORTH_DOUBLING = 0.5, 1.2
_TRIES_WITHOUT_PROGRESS = 4
_RETRY_S = 1.5
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class DownloadFailed(Exception):
    """The message is ours, since a library's could quote a signed address."""

    def __init__(self, problem: str, wait_s: int | None = None) -> None:
        super().__init__(problem)
        self.wait_s = wait_s


class _NoRanges(Exception):
    pass


class _Expired(Exception):
    pass


def _pieces(size: int, connections: int) -> dict[int, int]:
    """Each one's end, by its start.

    They are taken in order and get smaller, so the connections end together, with little to hash.
    """
    least = size if size <= LARGEST_PLAIN_FILE else _SMALLEST_PIECE
    ends, start = {}, 0
    while start < size:
        length = min(PIECE, max(least, (size - start) // (4 * connections)))
        ends[start] = min(size, start + length)
        start += length
    return ends or {0: 0}


class Download:
    def __init__(self, path: str, size: int, connections: int = CONNECTIONS) -> None:
        self._url, self._path, self._size, self._connections = "", path, size, connections
        # Where the redirects from `_url` led. The Hub counts each call, and the CDN does not.
        self._address: str | None = None
        self._resolved = 0
        self._resolving = threading.Lock()
        self._changed = threading.Condition()
        # The kernel takes one write to a file at a time, and would let the others spin.
        self._writing = threading.Lock()
        # Once set, no request is made. Replies that are on their way are still stored.
        self._stopped = threading.Event()
        self._plan(_pieces(size, connections))
        self.resumed = self._width = 0

    def _plan(self, ends: dict[int, int]) -> None:
        self._ends = ends
        # By the start of each piece, how far it has got.
        self._reached = {start: start for start in ends}
        self.fetched = 0

    @property
    def missing(self) -> list[tuple[int, int]]:
        edges = [(self._reached[start], end) for start, end in self._ends.items()]
        return [(at, end) for at, end in edges if at < end]

    def run(self, url: str) -> str | None:
        """The hash of the file as it was read back, if all of it came. No byte is written twice.

        After a failure, it can be run again with a new address, and goes on where it was.
        """
        if url != self._url:
            self._url, self._address = url, None
        try:
            return self._in_pieces()
        except _NoRanges:
            self._plan({0: self._size})
            return self._in_pieces()

    def _in_pieces(self) -> str | None:
        self._stopped.clear()
        waiting = deque(s for s, end in self._ends.items() if self._reached[s] < max(end, 1))
        mode = "r+b" if self.fetched else "w+b"
        with open(self._path, mode) as file, ThreadPoolExecutor(1) as beside:
            fetching = beside.submit(self._fetch, file.fileno(), waiting)
            fetching.add_done_callback(self._stop_on_failure)
            digest = StreamHash()
            try:
                for start, end in self._ends.items():
                    self._hash_behind(digest, file.fileno(), start, end)
                fetching.result()
                whole = not self._stopped.is_set()
            finally:
                self._stopped.set()
                digest.finish()
        return digest.finish() if whole else None

    def _stop_on_failure(self, fetching: Future[None]) -> None:
        if fetching.exception():
            self._stopped.set()

    def _fetch(self, file: int, waiting: deque[int]) -> None:
        """Doubles the connections for as long as that pays. On a full link, more only do harm."""
        self._width = narrower = min(CONNECTIONS, self._connections, len(waiting))
        workers: list[Future[None]] = []
        rate = 0
        with ThreadPoolExecutor(self._connections) as pool:
            while more := range(len(workers), self._width):
                workers += [pool.submit(self._work, file, waiting, number) for number in more]
                before = self.fetched
                while wait(workers, _TRIAL_S).not_done and self.fetched == before:
                    pass
                rate, earlier_rate = self.fetched - before, rate
                if rate <= earlier_rate * _WORTH_DOUBLING:
                    self._width = narrower
                elif waiting:
                    narrower, self._width = self._width, min(2 * self._width, self._connections)
        for worker in workers:
            worker.result()

    def _hash_behind(self, digest: StreamHash, file: int, start: int, end: int) -> None:
        hashed = start
        while hashed < end and not self._stopped.is_set():
            with self._changed:
                if self._reached[start] <= hashed:
                    self._changed.wait(0.05)
                    continue
                reached = min(end, self._reached[start])
            digest.update_from(file, hashed, reached)
            hashed = reached

    def _work(self, file: int, waiting: deque[int], number: int) -> None:
        with closing(DownloadSession()) as session:
            while not self._stopped.is_set() and number < self._width:
                with self._changed:
                    if not waiting:
                        return
                    start = waiting.popleft()
                try:
                    self._persist(session, file, start)
                finally:
                    if self._reached[start] < self._ends[start]:
                        self._stopped.set()

    def _persist(self, session: DownloadSession, file: int, start: int) -> None:
        tries, fetched = 0, self.fetched
        while not self._stopped.is_set():
            before = self._reached[start]
            try:
                return self._transfer(session, file, start)
            except _Expired:
                session.close()
                continue
            except (OSError, ValueError, http.client.HTTPException) as error:
                failure = self._failure(error, tries)
            session.close()
            advanced = self._reached[start] > before
            self.resumed += advanced
            # A server may take fewer connections than we open. This one then waits for its turn.
            tries = int(not advanced) + (0 if self.fetched > fetched else tries)
            fetched = self.fetched
            if tries >= _TRIES_WITHOUT_PROGRESS:
                raise failure
            self._stopped.wait(tries * _RETRY_S)
        return None

    def _failure(self, error: Exception, tries: int) -> DownloadFailed:
        """Raises it, unless another try is worth making now."""
        if isinstance(error, urllib.error.HTTPError):
            problem = f"the server answered {error.code}"
            error.close()
            if error.code not in _WORTH_RETRYING:
                raise DownloadFailed(problem) from None
            if wait_s := stated_wait_s(error.headers.get):
                raise DownloadFailed(problem, wait_s) from None
            return DownloadFailed(problem, USUAL_WAIT_S if error.code == 429 else None)
        if isinstance(error, urllib.error.URLError) and tries and not self.fetched:
            raise DownloadFailed(UNREACHABLE) from None
        cause = type(getattr(error, "reason", error)).__name__
        return DownloadFailed(f"the transfer failed ({cause})")

    def _resolve(
        self, session: DownloadSession, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        """Retries by itself, with the lock held, so that the other threads add no calls."""
        tries = 0
        try:
            while True:
                try:
                    reply = self._locate(session, headers)
                except (OSError, ValueError, http.client.HTTPException) as error:
                    failure = self._failure(error, tries)
                else:
                    self._resolved += 1
                    return reply
                session.close()
                tries += 1
                if tries >= _TRIES_WITHOUT_PROGRESS or self._stopped.wait(tries * _RETRY_S):
                    raise failure
        except DownloadFailed:
            self._stopped.set()
            raise

    def _locate(
        self, session: DownloadSession, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        try:
            reply = session.locate(self._url, headers)
            self._address = reply.url
        except urllib.error.HTTPError as error:
            if error.code != 403 or not headers or error.url == self._url:
                raise
            # A new address that takes no Range. Each piece then has to get its own.
            error.close()
            session.close()
            reply = session.get(self._url, headers)
            self._address = self._url
        return reply

    def _request(
        self, session: DownloadSession, headers: dict[str, str]
    ) -> http.client.HTTPResponse | None:
        """One thread follows the redirects, and the others go straight to where they led."""
        with self._resolving:
            if self._stopped.is_set():
                return None
            if self._address is None:
                return self._resolve(session, headers)
            address, resolved = self._address, self._resolved
        try:
            return session.get(address, headers)
        except urllib.error.HTTPError as error:
            if address == self._url or error.code in _WORTH_RETRYING:
                raise
            error.close()
            with self._resolving:
                if self._resolved == resolved:
                    self._address = None
            raise _Expired from None

    def _transfer(self, session: DownloadSession, file: int, start: int) -> None:
        at, end = self._reached[start], self._ends[start]
        is_last = end == self._size
        wanted = {"Range": f"bytes={at}-{'' if is_last else end - 1}"} if at or not is_last else {}
        if (reply := self._request(session, wanted)) is None:
            return
        # One byte beyond the pin is enough for the inventory to refuse the file.
        limit, buffer = end + is_last, memoryview(bytearray(_BUFFER))
        with reply:
            if reply.status != 206:
                if len(self._ends) > 1:
                    raise _NoRanges
                skipped = 0
                while skipped < at and (count := reply.readinto(buffer[: at - skipped])):
                    skipped += count
            while at < limit and (count := reply.readinto(buffer[: limit - at])):
                with self._writing:
                    at += _write(file, buffer[:count], at)
                with self._changed:
                    self._reached[start] = at
                    self.fetched += count
                    self._changed.notify_all()
            if at < end and reply.length != 0:
                raise ConnectionError("cut short")
            if not reply.isclosed():
                session.close()


def _write(file: int, data: memoryview, offset: int) -> int:
    written = 0
    try:
        while written < len(data):
            written += os.pwrite(file, data[written:], offset + written)
    except OSError as error:
        raise DownloadFailed(f"the node could not store it ({error.strerror})") from None
    return written
