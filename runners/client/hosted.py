"""Timed requests to a hosted API, over TLS. Nothing is redirected or decompressed."""

import gzip
import json
import os
import re
import resource
import socket
import ssl
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import httpx

from sealrun.manifests.errors import BadInput, ProviderFailed, StillNeeded
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.api import Api
from sealrun.runners.agent.parsing import BROKE_OFF
from sealrun.runners.agent.staging.connections import stated_wait_s
from sealrun.runners.agent.timing.client import NO_CONNECTION, RESET, TIMEOUT, Exchange
from sealrun.runners.agent.timing.replies import (
    EVENT_STREAM,
    LARGEST_PACKED,
    LARGEST_STREAM,
    MOST_ARRIVALS,
    Flow,
)

ACCOUNT_STATUSES = (401, 402, 403, 407)
REQUEST_STATUSES = (400, 413, 415, 422)
_BROKEN_OFF, _PAUSED = "the stream was broken off", "the controller was paused"
_CONNECT_S = 20
_LONGEST_IDLE_S = 1
LOOK_EVERY_S, _A_PAUSE_NS = 0.1, 10**9
_PACK_FROM = 2**16
_OPEN_FILES, _SWITCH_S = 8192, 0.05


def may_pass(status: int | None, error: str | None) -> bool:
    """Whether a failure is of a kind that comes and goes at a provider."""
    if status is None:
        return error in (RESET, _BROKEN_OFF, _PAUSED) or (error or "").startswith(NO_CONNECTION)
    return status in (408, 409, 425, 429) or status >= 500


def is_providers_failure(result: ItemResult) -> bool:
    status, error = result.status_code, result.error or ""
    if error.startswith("refused"):
        return False
    if status is None or status == 200:
        return error in BROKE_OFF or may_pass(status, error)
    return status not in REQUEST_STATUSES


def api_key(api: Api) -> str | None:
    if api.key_env is None:
        return None
    if not (key := os.environ.get(api.key_env, "").strip()):
        raise StillNeeded(f"{api.key_env} is not set", hint=f"Set it to your key for {api.host}.")
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{api.key_env} holds a character that no header can", hint="Set it again.")
    return key


def tls_context(api: Api, row_folder: Path) -> ssl.SSLContext:
    authority = row_folder / api.certificate if api.certificate else None
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        hint = "Give the authority's certificate, in PEM."
        raise BadInput("is not a readable certificate", place=authority, hint=hint) from error
    # SSLKEYLOGFILE would put all that protects the key on the disk.
    context.keylog_filename = None  # type: ignore[assignment]
    # httpcore sets this for each connection, while other threads may be reading it in OpenSSL.
    context.set_alpn_protocols(["http/1.1"])
    context.set_alpn_protocols = lambda _: None  # type: ignore[assignment, method-assign]
    return context


def proxy_for(api: Api) -> httpx.Proxy | None:
    address = urllib.request.getproxies().get("https")
    if not address or urllib.request.proxy_bypass(httpx.URL(api.url).netloc.decode()):
        return None
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.scheme in ("http", "https") and proxy.url.host:
            return proxy
    # It may hold a password, so it is not quoted.
    hint = f"Set it as in http://proxy.example.org:3128, or add {api.host} to NO_PROXY."
    raise BadInput("is not the address of an HTTP proxy", place="HTTPS_PROXY", hint=hint)


@contextmanager
def many_connections() -> Iterator[None]:
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= files < _OPEN_FILES:
        wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else min(_OPEN_FILES, most)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
    # A thread that waits for the interpreter wakes this often, and hundreds of them fill a core.
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_S)
    try:
        yield
    finally:
        if usual_s < _SWITCH_S / 2:  # Otherwise another row's pass has set it, and will undo that.
            sys.setswitchinterval(usual_s)


class _Place:
    """A connection, with a thread so that a request can be given up.

    Each has a client of its own: httpx's pool looks at all its connections for every request.
    """

    def __init__(self) -> None:
        self.flights: SimpleQueue[Flight | None] = SimpleQueue()
        self.connection: socket.socket | None = None
        self.answered_at = 0.0


class Flight:
    """One request on its way."""

    def __init__(self, body: bytes, flow: Flow, place: _Place, *, packs: bool) -> None:
        self.body, self.flow, self.place, self._packs = body, flow, place, packs
        self.asked_ns, self._allowed_ns = time.monotonic_ns(), int(flow.timeout_s * 1e9)
        self.could_reuse = time.monotonic() - place.answered_at < _LONGEST_IDLE_S
        self.started_ns: int | None = None
        self.is_new = self.is_cut = self.streams = False
        self.size = self.last_byte_ns = 0
        # What is compressed, and what came since. They change together, for another thread reads.
        self._received = b"", bytearray()
        # The exchange is without its body.
        self.outcome: Exchange | Exception | None = None

    @property
    def span_ns(self) -> int:
        return time.monotonic_ns() - self.started_ns if self.started_ns else 0

    @property
    def received(self) -> bytes:
        packed, rest = self._received
        return gzip.decompress(packed) + rest if packed else bytes(rest)

    def receive(self, piece: bytes) -> str | None:
        """Says so if that is too much. Hundreds of streams would not fit in memory as they come."""
        self.last_byte_ns, (packed, rest) = self.span_ns, self._received
        self.size += len(piece)
        rest += piece
        if self._packs and len(rest) >= _PACK_FROM:
            self._received = packed + gzip.compress(rest, 1), bytearray()
        if self.size > (largest := LARGEST_STREAM if self.streams else self.flow.largest_whole):
            return f"the reply is larger than {largest >> 20} MiB"
        if len(packed) > LARGEST_PACKED:
            return f"the reply is larger than {LARGEST_PACKED >> 20} MiB when compressed"
        return None

    def is_overdue(self) -> bool:
        """A socket's own timeout would start again with each byte of a dripping reply."""
        if self.outcome or self.span_ns < self._allowed_ns:
            return False
        if not (self.streams and self.flow.has_gone_on(self.received)):
            return True
        self._allowed_ns = self.last_byte_ns + int(self.flow.timeout_s * 1e9)
        return False

    def cut(self) -> None:
        self.is_cut = True
        self.place.flights.put(None)
        if connection := self.place.connection:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class HostedClient:
    """All of its public methods are for one thread."""

    def __init__(self, api: Api, row_folder: Path, path: str, check: Callable[[], None]) -> None:
        """`check` is called while a single reply is awaited, and raises to give that up."""
        self._api, self._check, self._key = api, check, api_key(api)
        self._url = httpx.URL(api.url).copy_with(raw_path=path.encode())
        headers = {
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": f"sealrun/{version('sealrun')}",
        }
        if self._key:
            is_bearer = api.key_header.lower() == "authorization"
            headers[api.key_header] = f"Bearer {self._key}" if is_bearer else self._key
        self._new_http = partial(
            httpx.Client,
            headers=headers,
            verify=tls_context(api, row_folder),
            proxy=proxy_for(api),
            trust_env=False,
            timeout=httpx.Timeout(_CONNECT_S),
            limits=httpx.Limits(keepalive_expiry=_LONGEST_IDLE_S),
        )
        self._idle: list[_Place] = []
        self._flights: set[Flight] = set()
        self._ended: SimpleQueue[Flight] = SimpleQueue()
        # For what the places' threads change.
        self._lock = threading.Lock()
        self._with_provider: set[Flight] = set()
        self._paced_until = self._told_to_wait_until = self._look_at = 0.0
        self.connections = self.most_at_once = 0

    @property
    def wait_s(self) -> float:
        """Until the row's pace, and the provider's Retry-After, allow the next request."""
        return max(0, max(self._paced_until, self._told_to_wait_until) - time.monotonic())

    def request(self, body: bytes, timeout_s: float, most_tokens: int) -> Exchange:
        """With nothing else in flight. If it raises, the request is still to be cut."""
        flight = self.begin(body, timeout_s, most_tokens, packs=False)
        while True:
            looked_ns = time.monotonic_ns()
            ended = self.next_ended(LOOK_EVERY_S)
            away_ns = time.monotonic_ns() - looked_ns
            span_ns = ended[1].span_ns or 0 if ended else flight.span_ns
            # After Ctrl-Z, or on a frozen machine, the time is ours.
            if away_ns > _A_PAUSE_NS and span_ns > away_ns / 2:
                self.cut_all()
                return Exchange(None, b"", span_ns, _PAUSED, sent_ns=flight.asked_ns)
            if ended:
                return ended[1]
            self._check()

    def begin(self, body: bytes, timeout_s: float, most_tokens: int, *, packs: bool) -> Flight:
        if not self._idle:
            self._idle.append(new := _Place())
            threading.Thread(target=self._serve, args=(new, self._new_http()), daemon=True).start()
        flow, place = Flow(timeout_s, most_tokens), self._idle.pop()
        flight = Flight(self._with_extra(body), flow, place, packs=packs)
        self._paced_until = time.monotonic() + 60 / (self._api.requests_per_minute or float("inf"))
        self._flights.add(flight)
        place.flights.put(flight)
        return flight

    def next_ended(self, wait_s: float) -> tuple[Flight, Exchange] | None:
        if time.monotonic() >= self._look_at:
            if flight := next((one for one in self._flights if one.is_overdue()), None):
                self._cut(flight)
                return flight, self._dated(flight, Exchange(None, b"", flight.span_ns, TIMEOUT))
            self._look_at = time.monotonic() + LOOK_EVERY_S
        try:
            flight = self._ended.get(timeout=wait_s)
        except Empty:
            return None
        if flight.is_cut:
            return None
        if isinstance(exchange := flight.outcome, Exception):
            raise exchange
        assert exchange
        self._flights.remove(flight)
        self._idle.append(flight.place)
        flight.place.answered_at = time.monotonic() if exchange.status == 200 else 0
        if exchange.status:
            body = self._redacted(received := flight.received)
            arrivals = exchange.arrivals if body == received else ()
            exchange = exchange._replace(body=body, arrivals=arrivals)
        return flight, self._dated(flight, exchange)

    def cut_all(self) -> list[Flight]:
        """Gives those of them that the provider may have got."""
        flights = list(self._flights)
        for flight in flights:
            self._cut(flight)
        return [flight for flight in flights if flight.started_ns]

    def _cut(self, flight: Flight) -> None:
        with self._lock:
            flight.cut()
            self._with_provider.discard(flight)
        self._flights.discard(flight)

    @staticmethod
    def _dated(flight: Flight, exchange: Exchange) -> Exchange:
        started_ns = flight.started_ns or flight.asked_ns
        # If it hung up on us, the wait for a new connection is its own doing.
        sent_ns = flight.asked_ns if flight.could_reuse and flight.is_new else started_ns
        return exchange._replace(sent_ns=sent_ns, held_ns=started_ns - sent_ns)

    def _with_extra(self, body: bytes) -> bytes:
        extra = self._api.extra
        if any(f'"{key}":'.encode() in body for key in extra):  # What a task sets stands.
            given = json.loads(body)
            extra = {key: value for key, value in extra.items() if key not in given}
        return b"%b,%b" % (json.dumps(extra).encode()[:-1], body[1:]) if extra else body

    def _serve(self, place: _Place, http: httpx.Client) -> None:
        with http:
            while flight := place.flights.get():
                try:
                    flight.outcome = self._exchange(http, flight)
                except Exception as error:
                    flight.outcome = error
                with self._lock:
                    self._with_provider.discard(flight)
                self._ended.put(flight)
                del flight  # An idle place must keep no reply.

    def _note(self, flight: Flight, event: str, details: dict[str, Any]) -> None:
        if event.endswith("start_tls.complete"):
            flight.place.connection = details["return_value"].get_extra_info("socket")
            with self._lock:
                self.connections += not flight.is_new
                flight.is_new = True
        # A proxy is first sent a CONNECT.
        if event.endswith("send_request_headers.started") and details["request"].method == b"POST":
            with self._lock:
                if flight.is_cut:
                    raise httpx.WriteError("it was given up before it had a connection")
                self._with_provider.add(flight)
                self.most_at_once = max(self.most_at_once, len(self._with_provider))
                flight.started_ns = time.monotonic_ns()

    def _exchange(self, http: httpx.Client, flight: Flight) -> Exchange:
        problem, trace = None, {"trace": partial(self._note, flight)}
        arrivals: list[tuple[int, int]] = []
        timeout = httpx.Timeout(max(_CONNECT_S, 3 * flight.flow.timeout_s), connect=_CONNECT_S)
        try:
            with http.stream(
                "POST", self._url, content=flight.body, timeout=timeout, extensions=trace
            ) as reply:
                self._note_wait(reply)
                flight.streams = EVENT_STREAM in reply.headers.get("Content-Type", "").lower()
                for piece in reply.iter_raw():
                    if problem := flight.receive(piece):
                        break
                    if flight.streams and len(arrivals) < MOST_ARRIVALS:
                        arrivals.append((flight.size, flight.last_byte_ns))
        except httpx.TransportError as error:
            if flight.started_ns is None:
                return Exchange(None, b"", None, self._why_unconnected(error))
            if flight.streams and flight.received.rstrip().endswith(b"[DONE]"):  # It has answered.
                return Exchange(200, b"", flight.last_byte_ns, arrivals=tuple(arrivals))
            problem = _BROKEN_OFF if flight.streams else RESET
        if problem:
            return Exchange(None, b"", flight.span_ns, problem)
        return Exchange(reply.status_code, b"", flight.span_ns, arrivals=tuple(arrivals))

    def _note_wait(self, reply: httpx.Response) -> None:
        if reply.is_error:
            given = reply.headers.get("Retry-After", "")
            is_number = re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", given)
            seconds = float(given) if is_number else stated_wait_s(reply.headers.get) or 0
            with self._lock:
                self._told_to_wait_until = max(self._told_to_wait_until, time.monotonic() + seconds)

    def _why_unconnected(self, error: httpx.TransportError) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            hint = "Check `url`. For a private authority, set `certificate` under [api]."
            raise ProviderFailed(f"its certificate is not trusted: {error}", hint=hint) from error
        if isinstance(error, httpx.ProxyError):
            return f"{NO_CONNECTION}: the proxy answered {str(error)[:3]}"
        return f"{NO_CONNECTION} to {self._api.host}: {error or type(error).__name__}"

    def _redacted(self, body: bytes) -> bytes:
        """An error may quote the key, and replies are stored."""
        if self._key:
            escaped = json.dumps(self._key)[1:-1]
            for form in (self._key, escaped, escaped.replace("/", "\\/")):
                body = body.replace(form.encode(), b"[the key]")
        return body

    def close(self) -> None:
        self.cut_all()
        while self._idle:
            self._idle.pop().flights.put(None)
