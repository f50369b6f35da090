"""Comparing mathematical answers with math-verify, in a process of its own.

A stranger's answer, such as 9^{9^{9^9}}, can keep Python in one operation that no signal handler
interrupts. The limit is on CPU time, so that a busy controller lowers no score.
"""

import atexit
import json
import re
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

from sealrun.manifests.errors import SealrunError
from sealrun.tasks.questions.scorers.number import final_number, only_number
from sealrun.tasks.questions.scorers.stated import (
    boxes,
    first_sentence,
    in_bold,
    is_bare,
    plain,
    statements,
)

CPU_SECONDS = 5
_MOST_MEMORY, _LONGEST_ENDING = 2**31, 5000
_NOT_A_WORD = re.compile(
    r"\\(?:text\w*|mbox|mathrm|begin|end) ?\{[^{}]*\}|\\[a-zA-Z]+"
    r"|\b(?:and|or|pi|sqrt|sin|cos|tan|log|ln)\b|(?<=[\d^])[a-z]{2,3}|[a-z]{2,3}(?= ?[-+=^/)}])"
)
_EULERS_E = re.compile(r"(?<![A-Za-z])e(?![A-Za-z]|[-+]?\d)")
_AS_TYPED = (
    (r"(?:√|(?<!\\)\bsqrt)(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"π|(?<![\\a-z])pi\b", r"\\pi "),
    ("²", "^2"),
    ("³", "^3"),
    ("∞", r"\\infty "),
    (r"(?<=\d)e([-+]?\d+)$", r"\\times 10^{\1}"),
    (r"^(\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}"),
)


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, *request: object) -> bool | None:
        with self._lock:
            self._process = process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Its warnings quote answers.
                stderr=subprocess.DEVNULL,
            )
            assert process.stdin and process.stdout
            line = b""
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(request).encode() + b"\n")
                    process.stdin.flush()
                line = process.stdout.readline()
            finally:
                if not line:
                    self.close()
            if line:
                return {b"True\n": True, b"False\n": False}.get(line)
            if process.returncode in (-signal.SIGPROF, -signal.SIGSEGV):
                return None
            cause = f"math-verify ended with status {process.returncode}"
            raise SealrunError(cause, hint="Try again. If that fails, install sealrun again.")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


_WORKER = _Worker()
atexit.register(_WORKER.close)


def final_expression(target: str) -> str:
    """A worked solution ends on a box, or on ####."""
    found = [held for _, held in boxes(target)] or target.split("\n#### ")
    return found[-1].strip()


def is_equal(reply: str, target: str, prompt: str, *, outright: bool = False) -> bool | None:
    """None if no answer can be read, or not within the limit."""
    wanted, said = final_expression(target), statements(reply, outright=outright)
    held = [text for _, text in boxes(reply.rpartition("\n\n")[2])]
    if len(set(held)) > 1 and held[-1].count(",") < wanted.count(",") and not only_number(wanted):
        said = [", ".join(held)]  # A list, with a box for each.
    alone = [reply] if is_bare(reply) or not (outright or "\n" in reply.strip()) else []
    bold = None if outright else in_bold(reply)
    if bold and plain(bold).isalpha() and not plain(wanted).isalpha():
        bold = None  # A heading, or a stressed word.
    if said and len(word := plain(first_sentence(said[0]))) > 2 and word.isalpha():
        # As in "so the answer is correct".
        said = said if plain(wanted).isalpha() else said[1:] or said
    whole = {text for _, text in boxes(reply)}
    found_in = (one if one in whole else _expression(one) for one in (*said, bold, *alone) if one)
    given = next(filter(None, found_in), None)
    if given and _EULERS_E.search(f"{given} {wanted}"):
        # Then 2e-1 is not 0.2.
        given, wanted = (re.sub(r"(?<=\d)e(?=[-+])", " e ", text) for text in (given, wanted))
    number = only_number(wanted)
    if given is None:
        if outright and not said:
            return None
        if number and not re.search(r"\$.*\$|\\[(\[]", reply[-200:]):
            found = final_number(said[0] if outright else reply)
            return None if found is None else found.meets(number, prompt)
        return _verified(said[0] if outright else reply[-_LONGEST_ENDING:], _as_latex(wanted))
    is_the_word = plain(given) == plain(wanted) and plain(given).isalpha() and len(plain(given)) > 2
    if given == wanted or is_the_word:
        return True
    if given.startswith(("<", ">", "≠", "\\ne")) or (number and re.search("[<>!]=", given)):
        return None
    if number and (
        found := only_number(given.rpartition("=")[2] if given.count("=") == 1 else given)
    ):
        return found.meets(number, prompt)
    return _verified(_as_latex(given), _as_latex(wanted))


def _expression(said: str) -> str | None:
    """The mathematics with which a statement starts. None if it starts with words."""
    said = first_sentence(said).strip(" *").rstrip(".").rstrip(" *")
    if span := re.match(r"\$+((?:\\\$|[^$])+)\$+|\\[(\[](.+?)\\[)\]]", said):
        goes_on = re.match(r"(?:,| and| or|, and) (?:\$|\\\()| ?=|\d", said[span.end() :])
        return re.sub(r"(?<!\\)\$|\\[()]", "", said) if goes_on else span[1] or span[2]
    said = re.sub(r"(?<=[\d*]) \((?!or )[^()]*[ =][^()]*\)$|\*\*|\\\]$", "", said)
    words = re.findall(r"[^\W\d_]{2,}", _NOT_A_WORD.sub("", said))
    is_one_word = len(said.split()) == 1 and (said.isascii() or said.isalpha())
    return said if not words or is_one_word or only_number(said) else None


def _as_latex(text: str) -> str:
    if "$" in text.replace("\\$", ""):
        return text
    for pattern, replacement in _AS_TYPED:
        text = re.sub(pattern, replacement, text)
    return f"\\boxed{{{text}}}"


@lru_cache(maxsize=2**14)
def _verified(reply: str, wanted: str) -> bool | None:
    return _WORKER.ask(reply, wanted, CPU_SECONDS)


def _serve() -> None:
    from math_verify import parse, verify

    # Loading the grammar is not the first answer's time.
    verify(parse("$1$"), parse("$x^2$"))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    for line in sys.stdin:
        reply, wanted, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        gold, given = (parse(text, parsing_timeout=None) for text in (wanted, reply))
        verdict = verify(gold, given, timeout_seconds=None) if given else None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(verdict, flush=True)


if __name__ == "__main__":
    _serve()
