"""Asking a scorer in its sandbox. No error of this module quotes an answer or a target."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from sealrun.manifests.errors import ScorerFailed
from sealrun.manifests.sandboxed_python import SandboxedPython, sandboxed_python
from sealrun.tasks.questions.scorers.own import inside, packages
from sealrun.tasks.questions.scorers.own.bundle import FOLDER, Bundle, Need, is_outside
from sealrun.tasks.questions.scorers.own.collect import Collector

# Passing one fails the scoring. It never lowers a score.
LOAD_SECONDS, ANSWER_SECONDS, MEMORY = 60, 30, 2**31
_MOST_TRIED = 1000
_WORD = re.compile(r"[^\W_]+")


class ScorerOutput(BaseModel):
    needs: list[Need]
    credit: Annotated[float, Field(ge=0, le=1)] | None = None
    problem: str | None = None


@dataclass(frozen=True)
class ScorerProcess:
    bundle: Bundle
    function: str
    python: SandboxedPython

    @classmethod
    @contextmanager
    def started(cls, bundle: Bundle, function: str) -> Iterator["ScorerProcess"]:
        held: dict[str, bytes | None] = {**dict.fromkeys(bundle.manifest.names), **bundle.files}
        files: dict[str, bytes | Path | None] = {
            posixpath.normpath(f"{FOLDER}/{name}") + "/" * name.endswith("/"): data
            for name, data in held.items()
        }
        for top, path in packages.paths_of(bundle.manifest.packages).items():
            files[f"{inside.PACKAGES}/{top}"] = path
        script = Path(inside.__file__).read_text()
        with sandboxed_python(script, files, folder=FOLDER, memory=MEMORY) as python:
            yield cls(bundle, function, python)

    @property
    def _code(self) -> str:
        modules = (data for name, data in self.bundle.files.items() if name.endswith(".py"))
        return b"\n".join(modules).decode(errors="replace")

    def load(self) -> ScorerOutput:
        entry = f"{FOLDER}/{self.bundle.manifest.entry}"
        request = {"entry": entry, "function": self.function, "code": self._code}
        return self._ask(request, LOAD_SECONDS)

    def ask(self, answer: str, targets: Sequence[str]) -> ScorerOutput:
        return self._ask([answer, list(targets)], ANSWER_SECONDS)

    def _ask(self, request: object, seconds: float) -> ScorerOutput:
        try:
            return ScorerOutput.model_validate(self.python.ask(request, seconds))
        except TimeoutError:
            raise ScorerFailed(f"the scorer took over {seconds} s", hint=self._mend) from None
        except (EOFError, ValidationError):
            raise ScorerFailed("the scorer's process ended", hint=self._mend) from None

    @property
    def _mend(self) -> str:
        return (
            f"Write {self.function}(answer, targets) to give True, False or a number from 0 to 1 "
            f"for any text. It has {ANSWER_SECONDS} s and {MEMORY // 2**30} GiB, no network, no "
            "environment and no file to write."
        )

    def credit(self, answer: str, targets: Sequence[str]) -> float:
        reply = self.ask(answer, targets)
        self.require_sound(reply, [answer, *targets])
        if reply.credit is None:
            raise ScorerFailed("the scorer gave nothing", hint=self._mend)
        return reply.credit

    def require_sound(self, reply: ScorerOutput, secrets: Sequence[str] = ()) -> None:
        self.require_met(reply.needs, secrets)
        if reply.problem is not None:
            # Most often, the last thing that it looked for is why.
            lacked = [n for n in reply.needs if n.kind in ("open", "import", "denied")][-1:]
            why = [
                f", without {self._shown(need.name, secrets)}"
                for need in lacked
                if need.key in self.bundle.manifest.settled and need.line in reply.problem
            ]
            cause = f"the scorer {_printable(reply.problem)}{''.join(why)}"
            raise ScorerFailed(cause, hint=self._mend)

    def require_met(self, needs: Iterable[Need], secrets: Sequence[str]) -> None:
        """A credit that was given without something that the scorer looked for does not count."""
        for need in needs:
            if not (self.bundle.meets(need) or _is_of_no_account(need)):
                hint = "`reveal` publishes what is added. See docs/scorers.md."
                raise ScorerFailed(self._lack(need, secrets), hint=hint)

    def _lack(self, need: Need, secrets: Sequence[str]) -> str:
        name, line = self._shown(need.name, secrets), _printable(need.line)
        if need.kind == "denied":
            return f"the scorer reached for {_printable(need.what)} {line}, which it never has"
        if need.kind in ("import", "optional"):
            what, way = f"the module {name}", f"an `import {name}` in the scorer adds it"
        elif is_outside(need.name):
            what, way = name, "put it beside the scorer, and open it from there"
        else:
            folder = posixpath.dirname(name)
            given = (folder or "FILE") if need.kind == "glob" or "…" in name else name
            what, way = name, f"--scorer-file {given} adds it"
        return f"the scorer looked for {what} {line}, which is not sealed with it ({way})"

    def _shown(self, name: str, secrets: Sequence[str]) -> str:
        """Without the words that the scorer may have taken from an answer or a target."""
        text, own = " ".join(secrets).casefold(), set(_WORD.findall(self._code))
        words = [word for word in _WORD.findall(text) if len(word) > 2 or word == text]
        words += [one.casefold() for one in secrets if one]

        def shown(found: re.Match[str]) -> str:
            word = found[0].casefold()
            is_theirs = word in text or any(one in word for one in words)
            return "…" if is_theirs and found[0] not in own else found[0]

        return _printable(_WORD.sub(shown, name[:200]))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:200])


def _is_of_no_account(need: Need) -> bool:
    """A package's optional import, which would fail outside the sandbox too."""
    return need.kind == "optional" and not packages.providers(need.what.partition(".")[0])


def _trial_answers(targets: Sequence[str]) -> dict[str, str]:
    """By how an error names them."""
    made_up = {f"the answer {answer!r}": answer for answer in ("", "I cannot tell.")}
    return {"an answer that is the first target": targets[0]} | made_up


def try_out(bundle: Bundle, function: str, targets: Sequence[str]) -> None:
    with ScorerProcess.started(bundle, function) as process:
        process.require_sound(process.load())
        for named, answer in _trial_answers(targets).items():
            try:
                process.credit(answer, targets)
            except ScorerFailed as error:
                raise ScorerFailed(f"{error.cause}, for {named}", hint=error.mend) from None


def complete(collector: Collector, function: str, golds: Iterable[Sequence[str]]) -> Bundle:
    """Runs the scorer, and gives it what it lacked, until it lacks nothing that there is."""
    tried = list(islice(golds, _MOST_TRIED))
    trials = [(answer, tried[0]) for answer in _trial_answers(tried[0]).values()]
    trials += [(targets[0], targets) for targets in dict.fromkeys(map(tuple, tried[1:]))]
    has_grown, asked = True, list[tuple[list[Need], Sequence[str]]]()
    while has_grown:
        with ScorerProcess.started(collector.bundle(), function) as process:
            loaded = process.load()
            has_grown, asked = collector.add(loaded.needs), []
            for answer, targets in () if has_grown or loaded.problem else trials:
                if needs := process.ask(answer, targets).needs:
                    has_grown |= collector.add(needs)
                    asked.append((needs, targets))
    bundle = collector.bundle()
    for needs, targets in asked:
        replace(process, bundle=bundle).require_met(needs, targets)
    # As it will be stored, which is without its name if it is one file.
    stored = Bundle.of_source(bundle.source) if bundle.is_one_file else bundle
    try_out(stored, function, tried[0])
    return bundle
