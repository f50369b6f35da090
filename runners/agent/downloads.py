"""Downloading a file on the node, and going on from where a broken download stopped."""

from __future__ import annotations

import http.client
import os
import time
import urllib.error
import urllib.request

UNREACHABLE = "the server cannot be reached"
_TRIES_WITHOUT_PROGRESS = 4
_STALL_S = 30
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


def download(url: str, path: str, size: int) -> tuple[str | None, int]:
    """Why it failed, if it did, and how often it went on from a broken transfer."""
    open(path, "wb").close()
    tries = resumed = 0
    while True:
        before = os.path.getsize(path)
        try:
            _continue(url, path, before, size)
            return None, resumed
        except urllib.error.HTTPError as error:
            problem = f"the server answered {error.code}"
            if error.code not in _WORTH_RETRYING:
                return problem, resumed
        except (OSError, http.client.HTTPException) as error:
            # The error's own text could quote a signed address.
            problem = f"the transfer failed ({type(getattr(error, 'reason', error)).__name__})"
            if isinstance(error, urllib.error.URLError) and not before:
                return UNREACHABLE, resumed
        advanced = os.path.getsize(path) > before
        tries, resumed = 0 if advanced else tries + 1, resumed + advanced
        if tries >= _TRIES_WITHOUT_PROGRESS:
            return problem, resumed
        time.sleep(tries * 1.5)


def _continue(url: str, path: str, offset: int, size: int) -> None:
    request = urllib.request.Request(url, headers={"User-Agent": "sealrun"})
    if offset:
        request.add_header("Range", f"bytes={offset}-")
    with urllib.request.urlopen(request, timeout=_STALL_S) as reply, open(path, "r+b") as file:
        file.truncate(file.seek(offset if reply.status == 206 else 0))
        # One byte beyond the pin is enough for the inventory to refuse it.
        while file.tell() <= size and (chunk := reply.read1(2**20)):
            file.write(chunk)
        if file.tell() < size and reply.length:
            raise ConnectionError("cut short")
