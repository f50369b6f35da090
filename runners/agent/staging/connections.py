"""HTTP for downloads: redirects, and urllib's proxies, over a connection that is kept alive."""

from __future__ import annotations

import http.client
import re
import string
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

if TYPE_CHECKING:
    import ssl

_STALL_S = 30
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
# The Hub's form, from the IETF's draft: `"resolvers";r=0;t=55`, for none remaining and 55 s to go.
_USED_UP = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})\b")


def stated_wait_s(header: Callable[[str], str | None]) -> int | None:
    """How long a reply asks us to stay away. One more second, since its figure is rounded."""
    if resets := _USED_UP.findall(header("RateLimit") or ""):
        return max(map(int, resets)) + 1
    after = (header("Retry-After") or "").strip()
    if re.fullmatch(r"[0-9]{1,9}", after):
        return int(after) + 1
    try:
        date = parsedate_tz(after)
        return max(0, round(mktime_tz(date) - time.time())) + 1 if date else None
    except (ValueError, OverflowError):
        return None


@cache
def _tls() -> ssl.SSLContext:
    """Loading the authorities takes tens of milliseconds, so connections share them."""
    try:
        import ssl
    except ImportError:
        raise urllib.error.URLError("this Python has no TLS") from None
    return ssl.create_default_context()


class DownloadSession(urllib.request.AbstractHTTPHandler):
    """For one thread. After a reply that is not read to its end, call `close`."""

    def __init__(self) -> None:
        super().__init__()
        self._connection: http.client.HTTPConnection | None = None
        self._peer: tuple[str, str, str | None] | None = None
        self._opener = urllib.request.OpenerDirector()
        for handler in (
            self,
            urllib.request.ProxyHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
        ):
            self._opener.add_handler(handler)

    def get(self, url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        """The reply's `url` is where the redirects led."""
        for _ in range(_MOST_REDIRECTS):
            if not isinstance(reply := self._hop(url, headers), str):
                return reply
            url = reply
        raise http.client.HTTPException("too many redirects")

    def locate(self, url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        """Like `get`, but the reply's `url` is good for every range of the file.

        A server may sign its redirect for the Range that it was sent, so none is followed that came
        of one. The Hub does so, and counts calls, so its `resolve` is not even tried with a Range.
        """
        for _ in range(_MOST_REDIRECTS):
            may_be_the_file = headers and "/resolve/" not in urlsplit(url).path
            if may_be_the_file and not isinstance(reply := self._hop(url, headers), str):
                return reply
            if isinstance(reply := self._hop(url, {}), str):
                url = reply
            elif headers:
                reply.close()
                self.close()
                return self.get(url, headers)
            else:
                return reply
        raise http.client.HTTPException("too many redirects")

    def _hop(self, url: str, headers: dict[str, str]) -> http.client.HTTPResponse | str:
        """The reply, or the address to which it redirects."""
        request = urllib.request.Request(url, headers={"User-Agent": "sealrun"} | headers)
        try:
            reply: http.client.HTTPResponse = self._opener.open(request)
        except urllib.error.HTTPError as error:
            location: str | None = error.headers["Location"]
            if error.code not in _REDIRECTS or not location:
                raise
            with error:
                if len(error.read(2**16)) == 2**16:
                    self.close()
            return urljoin(url, quote(location, safe=string.punctuation, encoding="latin-1"))
        return reply

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._peer = None

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        headers = {name.title(): value for name, value in request.header_items()}
        # Set by ProxyHandler for https. The proxy's login must not go on through the tunnel.
        tunnel: str | None = getattr(request, "_tunnel_host", None)
        login = headers.pop("Proxy-Authorization", None) if tunnel else None
        if self._peer != (peer := (request.type, request.host, tunnel)):
            self.close()
        if self._connection:
            # The server may have closed it since the last reply.
            with suppress(ConnectionError, urllib.error.URLError):
                return _ask(self._connection, request, headers)
            self.close()
        self._connection, self._peer = _connection_to(*peer, login), peer
        return _ask(self._connection, request, headers)

    https_open = http_open
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_


def _connection_to(
    scheme: str, host: str, tunnel: str | None, login: str | None
) -> http.client.HTTPConnection:
    if scheme == "http":
        return http.client.HTTPConnection(host, timeout=_STALL_S)
    tls = _tls()
    connection = http.client.HTTPSConnection(host, timeout=_STALL_S, context=tls)
    if tunnel:
        connection.set_tunnel(tunnel, headers={"Proxy-Authorization": login} if login else {})
    return connection


def _ask(
    connection: http.client.HTTPConnection, request: urllib.request.Request, headers: dict[str, str]
) -> http.client.HTTPResponse:
    try:
        connection.request("GET", request.selector, headers=headers)
    except OSError as error:
        raise urllib.error.URLError(error) from None
    reply = connection.getresponse()
    reply.url = request.full_url
    return reply
