"""This process's standard streams, as the user's end of a shell."""

import codecs
import os
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from sealrun.manifests.io.terminal_text import plain


class OwnTerminal:
    def __init__(self, words: list[str], out: TextIO) -> None:
        self.words, self._out = words, out
        is_interactive = not words and sys.stdin.isatty() and out.isatty()
        self.term = os.environ.get("TERM", "dumb") if is_interactive else None
        self.status: int | None = None
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    @contextmanager
    def attached(self) -> Iterator[None]:
        if self.term is None:
            yield
            return
        before = termios.tcgetattr(sys.stdin)
        tty.setraw(sys.stdin, termios.TCSANOW)
        try:
            yield
        finally:
            with suppress(termios.error):
                # What is still unread may be an answer that the sandbox drew from the terminal.
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)

    def read(self) -> bytes | None:
        with suppress(OSError):
            if not select.select([sys.stdin], [], [], 0)[0]:
                return b""
            return os.read(sys.stdin.fileno(), 2**16) or None
        return None

    def write(self, data: bytes, *, is_error: bool) -> None:
        stream = sys.stderr if is_error else self._out
        if self.term is None and stream.isatty():
            data = plain(self._decoders[is_error].decode(data)).encode()
        try:
            stream.buffer.write(data)
            stream.flush()
        except BrokenPipeError:
            raise KeyboardInterrupt from None
