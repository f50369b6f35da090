"""Tells whether a piece of code came from a model. Replies are read only once that is asked."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from .messages import PACKAGES

# What differs when code is indented, quoted or kept as JSON.
_FORM = re.compile(r"""(?:\\+[nrt]|[\s'"\\`])+""")
# A shorter line is too often the same by chance.
_SHORTEST = 6
_ACTIVE = re.compile(r"\w\(|\w=|^import")
# The start of each call, which may be all that a task took from the middle of a line.
_CALLS = re.compile(r"(?<![\w)\]])(?=([\w)\]]{1,40}\(.{6}))")
_WRITTEN = ("content", "text", "arguments", "reasoning", "reasoning_content", "refusal")


def _bare(text: str) -> str:
    return _FORM.sub("", text)


@cache
def _bare_file(path: str) -> str:
    with open(path, "rb") as file:
        return _bare(file.read().decode(errors="ignore"))


def _pieces(code: str) -> Iterator[str]:
    """Short lines are put together."""
    piece = ""
    for line in code.splitlines():
        if len(piece := piece + _bare(line)) >= _SHORTEST:
            yield piece
            piece = ""
    yield from _CALLS.findall(_bare(code))


def _strings(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _strings(inner, f"{path}{value.get('index', '')}/{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, path)


def _texts(body: str) -> Iterator[str]:
    """A stream's pieces are put together, and a tool's arguments are taken apart."""
    is_whole = body.lstrip().startswith("{")
    joined: dict[str, list[str]] = {}
    for event in [body] if is_whole else re.findall(r"^data:(.*)", body, re.M):
        with suppress(ValueError, RecursionError):
            for path, text in _strings(json.loads(event)):
                if any(f"/{name}" in path for name in _WRITTEN) and "/logprobs" not in path:
                    joined.setdefault(path, []).append(text)
    for text in map("".join, joined.values()):
        yield text
        with suppress(ValueError, RecursionError):
            yield from (inner for _, inner in _strings(json.loads(text)))


class ModelText:
    """The relay adds each reply to the file `replies`, and a zero byte, before it passes it on."""

    def __init__(self, replies: int, folder_tar: str) -> None:
        self._replies, self._folder_tar = replies, folder_tar
        self._read, self._lock = 0, threading.RLock()
        self._all = ""
        self._lines: set[str] = set()
        # The task's samples, once they are loaded. Its files may hold them compressed.
        self.data: Callable[[], Iterable[object]] = tuple

    def exists(self) -> bool:
        return os.fstat(self._replies).st_size > 0

    @cached_property
    def _data(self) -> str:
        return _bare("".join(map(repr, self.data())))

    def _catch_up(self) -> None:
        with self._lock:
            unread = os.fstat(self._replies).st_size - self._read
            bodies = os.pread(self._replies, unread, self._read).split(b"\0")[:-1]
            self._read += sum(len(body) + 1 for body in bodies)
            texts = [text for body in bodies for text in _texts(body.decode(errors="replace"))]
            self._all += "".join(f"{_bare(text)}\n" for text in texts)
            lines = (_bare(line) for text in texts for line in text.splitlines())
            self._lines |= {one for one in lines if len(one) >= _SHORTEST and _ACTIVE.search(one)}

    def has(self, word: str) -> bool:
        self._catch_up()
        return word in self._all

    def is_in(self, code: str, compiler: str) -> bool:
        """Whether it has a model's line that is neither the task's nor in the compiling file."""
        self._catch_up()
        whole, shared = _bare(code), {piece for piece in set(_pieces(code)) if piece in self._all}
        with self._lock:
            shared |= {line for line in self._lines if line in whole}
        is_pinned = compiler.startswith(f"{PACKAGES}/") and os.path.isfile(compiler)
        own = [self._folder_tar, *[compiler] * is_pinned]
        foreign = (line for line in shared if all(line not in _bare_file(file) for file in own))
        return any(line not in self._data for line in foreign)
