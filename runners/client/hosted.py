"""One timed request to a hosted API, over TLS. Nothing is redirected or decompressed."""

import json
import os
import re
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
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
    LARGEST_REPLY,
    LARGEST_STREAM,
    MOST_ARRIVALS,
    Flow,
)

ACCOUNT_STATUSES = (401, 402, 403, 407)
REQUEST_STATUSES = (400, 413, 415, 422)
_BROKEN_OFF, _PAUSED = "the stream was broken off", "the controller was paused"
_CONNECT_S = 20
_LONGEST_IDLE_S = 1
_LOOK_EVERY_S, _A_PAUSE_NS = 0.1, 10**9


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


class _Try:
    """One request on its way. It has a thread of its own, so that its caller can give it up."""

    def __init__(self, connection: socket.socket | None) -> None:
        self.connection, self.is_new = connection, False
        self.started_ns: int | None = None
        self.body = bytearray()
        self.streams, self.last_byte_ns = False, 0

    def note(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("start_tls.complete"):
            self.connection, self.is_new = details["return_value"].get_extra_info("socket"), True
        # A proxy is first sent a CONNECT.
        if event.endswith("send_request_headers.started") and details["request"].method == b"POST":
            self.started_ns = time.monotonic_ns()

    @property
    def span_ns(self) -> int:
        return time.monotonic_ns() - self.started_ns if self.started_ns else 0

    def cut(self) -> None:
        if self.connection:
            with suppress(OSError):
                socket.socket.shutdown(self.connection, socket.SHUT_RDWR)


class HostedClient:
    def __init__(self, api: Api, row_folder: Path, path: str, check: Callable[[], None]) -> None:
        """`check` is called while a reply is awaited, and raises to give that up."""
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
        self._http = httpx.Client(
            headers=headers,
            verify=tls_context(api, row_folder),
            proxy=proxy_for(api),
            trust_env=False,
            timeout=httpx.Timeout(_CONNECT_S),
            limits=httpx.Limits(keepalive_expiry=_LONGEST_IDLE_S),
        )
        self._last = _Try(None)
        self._next_at = self._answered_at = 0.0
        self.connections = 0

    @property
    def wait_s(self) -> float:
        """Until the row's pace, and the provider's Retry-After, allow the next request."""
        return max(0, self._next_at - time.monotonic())

    def request(self, body: bytes, timeout_s: float, most_tokens: int) -> Exchange:
        asked_ns, attempt = time.monotonic_ns(), _Try(self._last.connection)
        could_reuse = time.monotonic() - self._answered_at < _LONGEST_IDLE_S
        self._last, self._answered_at = attempt, 0
        self._next_at = time.monotonic() + 60 / (self._api.requests_per_minute or float("inf"))
        reply: Future[Exchange] = Future()
        arguments = attempt, self._with_extra(body), timeout_s, reply
        threading.Thread(target=self._run, args=arguments, daemon=True).start()
        try:
            exchange = self._await(attempt, reply, Flow(timeout_s, most_tokens))
        finally:
            self.connections += attempt.is_new
            if not reply.done():
                attempt.cut()
        if exchange.status == 200:
            self._answered_at = time.monotonic()
        if (redacted := self._redacted(exchange.body)) != exchange.body:
            exchange = exchange._replace(body=redacted, arrivals=())
        if could_reuse and attempt.is_new and attempt.started_ns:
            # It hung up on us, so the wait for a new connection is its own doing.
            return exchange._replace(held_ns=attempt.started_ns - asked_ns)
        return exchange

    def _with_extra(self, body: bytes) -> bytes:
        if not self._api.extra:
            return body
        return b"%b,%b" % (json.dumps(self._api.extra).encode()[:-1], body[1:])

    def _await(self, attempt: _Try, reply: Future[Exchange], flow: Flow) -> Exchange:
        """A socket's own timeout would start again with each byte of a dripping reply."""
        allowed_ns = timeout_ns = int(flow.timeout_s * 1e9)
        while True:
            looked_ns = time.monotonic_ns()
            is_done = wait([reply], _LOOK_EVERY_S).done
            away_ns, span_ns = time.monotonic_ns() - looked_ns, attempt.span_ns
            if is_done:
                span_ns = reply.result().span_ns or 0
            # After Ctrl-Z, or on a frozen machine, the time is ours.
            if away_ns > _A_PAUSE_NS and span_ns > away_ns / 2:
                return Exchange(None, b"", span_ns, _PAUSED)
            if is_done:
                return reply.result()
            self._check()
            if span_ns >= allowed_ns:
                if not (attempt.streams and flow.has_gone_on(bytes(attempt.body))):
                    return Exchange(None, b"", span_ns, TIMEOUT)
                allowed_ns = attempt.last_byte_ns + timeout_ns

    def _run(self, attempt: _Try, body: bytes, timeout_s: float, reply: Future[Exchange]) -> None:
        try:
            reply.set_result(self._exchange(attempt, body, timeout_s))
        except Exception as error:
            reply.set_exception(error)

    def _exchange(self, attempt: _Try, body: bytes, timeout_s: float) -> Exchange:
        data, problem = attempt.body, None
        arrivals: list[tuple[int, int]] = []
        timeout = httpx.Timeout(max(_CONNECT_S, 3 * timeout_s), connect=_CONNECT_S)
        try:
            with self._http.stream(
                "POST", self._url, content=body, timeout=timeout, extensions={"trace": attempt.note}
            ) as reply:
                self._note_wait(reply)
                attempt.streams = EVENT_STREAM in reply.headers.get("Content-Type", "").lower()
                largest = LARGEST_STREAM if attempt.streams else LARGEST_REPLY
                for piece in reply.iter_raw():
                    attempt.last_byte_ns = attempt.span_ns
                    data += piece
                    if attempt.streams and len(arrivals) < MOST_ARRIVALS:
                        arrivals.append((len(data), attempt.last_byte_ns))
                    if len(data) > largest:
                        problem = f"the reply is larger than {largest >> 20} MiB"
                        break
        except httpx.TransportError as error:
            if attempt.started_ns is None:
                return Exchange(None, b"", None, self._why_unconnected(error))
            if attempt.streams and data.rstrip().endswith(b"[DONE]"):  # The answer was given.
                return Exchange(200, bytes(data), attempt.last_byte_ns, arrivals=tuple(arrivals))
            problem = _BROKEN_OFF if attempt.streams else RESET
        if problem:
            return Exchange(None, b"", attempt.span_ns, problem)
        return Exchange(reply.status_code, bytes(data), attempt.span_ns, arrivals=tuple(arrivals))

    def _note_wait(self, reply: httpx.Response) -> None:
        if reply.is_error:
            given = reply.headers.get("Retry-After", "")
            is_number = re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", given)
            seconds = float(given) if is_number else stated_wait_s(reply.headers.get) or 0
            self._next_at = max(self._next_at, time.monotonic() + seconds)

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
        self._http.close()
