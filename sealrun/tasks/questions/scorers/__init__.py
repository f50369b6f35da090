"""How much credit an answer earns. An answer is only ever compared, never run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.tasks.questions.items import LETTERS, ChatItem
from sealrun.tasks.questions.scorers.choice import letters_chosen, options_in
from sealrun.tasks.questions.scorers.number import final_number
from sealrun.tasks.questions.scorers.own.bundle import Bundle
from sealrun.tasks.questions.scorers.own.collect import Collector
from sealrun.tasks.questions.scorers.own.process import ScorerProcess, complete
from sealrun.tasks.questions.scorers.stated import (
    final_part,
    first_sentence,
    in_bold,
    is_bare,
    normalized,
    plain,
    statements,
)

BUILT_IN = ("exact", "includes", "number", "math", "choice", "none")
# Letters and digits of the scripts that put spaces around their words.
_IN_A_WORD = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]"
_YES_OR_NO = {"true": "yes", "false": "no"}
_OPENING_WORD = re.compile(r"[\s*]*(yes|no|true|false)\**[.,!:;\n](?!\W*(?:yes|no|or)\b)", re.I)
_CLOSING_WORD = re.compile(
    r"(?:[.!]|\bso,?|\bin fact,?)\s[\s*]*(yes|no|true|false)[\s*.!]*\Z", re.I
)


@dataclass
class Scorer:
    """A built-in one, or the function of this name in the main file of `bundle`."""

    name: str
    bundle: Bundle | None = field(default=None, repr=False)
    _collector: Collector | None = field(default=None, repr=False)
    _process: ScorerProcess | None = field(default=None, repr=False)

    @classmethod
    def given(cls, option: str, files: Sequence[Path] = ()) -> Self:
        """A built-in one's name, or FILE.py, or FILE.py:FUNCTION. `files` are sealed with it."""
        if named := re.fullmatch(r"(.+\.py)(?::(\w+))?", option):
            if named[2] in BUILT_IN:
                cause = f"{named[2]} is the name of a built-in scorer"
                raise BadInput(cause, place=named[1], hint="Give the function another name.")
            function = named[2] or "score"
            collector = Collector(Path(named[1]), function, files)
            return cls(function, collector.bundle(), collector)
        if files:
            raise BadInput(
                "--scorer-file is for a scorer of your own", hint="Give --scorer FILE.py."
            )
        if option not in BUILT_IN:
            cause = f"there is no scorer {option[:80]!r}.{did_you_mean(option, BUILT_IN)}"
            raise BadInput(cause, hint=f"Choose from {', '.join(BUILT_IN)}, or give FILE.py.")
        return cls(option)

    @property
    def sha256(self) -> str | None:
        return self.bundle.sha256 if self.bundle else None

    @property
    def paths(self) -> list[Path]:
        """The user's files that are sealed with it. `try_out` may add to them."""
        return sorted(set(self._collector.paths.values())) if self._collector else []

    def try_out(self, golds: Iterable[Sequence[str]]) -> None:
        """Runs one that the user has just given, and takes what it turns out to need."""
        if self._collector:
            self.bundle = complete(self._collector, self.name, golds)

    @property
    def told(self) -> dict[str, Any]:
        """For the one who seals it. None of this is public."""
        if not (self._collector and self.bundle):
            return {}
        held = self.bundle.manifest
        return {
            "scorer_files": sorted(held.files),
            "scorer_names": [name for name in held.names if not name.endswith("/")],
            "scorer_packages": {name: one.version for name, one in sorted(held.packages.items())},
            "scorer_denied": sorted(self._collector.denied),
        }

    @contextmanager
    def running(self) -> Iterator[Self]:
        """The same scorer, with one process for all of its answers."""
        if self._process or not self.bundle:
            yield self
            return
        with ScorerProcess.started(self.bundle, self.name) as process:
            process.require_sound(process.load())
            yield replace(self, _process=process)

    def credit(self, item: ChatItem, answer: str, *, cut_off: bool = False) -> float | None:
        """From 0 to 1, or None if no answer can be read. What was cut off must state one."""
        if self.bundle:
            if cut_off and not (is_bare(answer) or statements(normalized(answer), outright=True)):
                return None
            with self.running() as running:
                assert running._process
                return running._process.credit(answer, item.target)
        if self.name not in _IS_RIGHT:
            cause = f"this release has no scorer {self.name[:80]!r}"
            raise BadInput(cause, hint="Upgrade sealrun.")
        answer = final_part(normalized(answer))
        is_right = _IS_RIGHT[self.name](item, answer, cut_off) if answer.strip() else None
        return None if is_right is None else float(is_right)

    def reads_targets_of(self, item: ChatItem) -> bool:
        if self == Scorer("choice"):
            return all(plain(target).upper() in options_of(item) for target in item.target)
        return self != Scorer("number") or all(map(final_number, item.target))


def options_of(item: ChatItem) -> dict[str, str]:
    """By letter. Without any in the item or in its prompt, every letter is one."""
    listed = dict(zip(LETTERS, item.choices or (), strict=False)) or options_in(item.question)
    wanted = {plain(target).upper() for target in item.target}
    return listed if len(listed) > 1 and wanted <= listed.keys() else dict.fromkeys(LETTERS, "")


def _stated(answer: str, *, outright: bool) -> list[str]:
    """Its last statement, and the first sentence of that."""
    last = statements(answer, outright=outright)[:1]
    return [*last, *map(first_sentence, last)]


def _as_compared(text: str) -> str:
    bare = re.sub(r"^(?:the|an?) (?=\w[\w'])", "", plain(text))
    return _YES_OR_NO.get(bare, bare)


def _exact(item: ChatItem, answer: str, cut_off: bool) -> bool | None:
    said, wanted = _stated(answer, outright=cut_off), set(map(_as_compared, item.target))
    # As in "No, because ...", unless it ends on another verdict.
    if wanted <= {"yes", "no"} and (word := _OPENING_WORD.match(said[0] if said else answer)):
        said = [(_CLOSING_WORD.search(word.string[-40:]) or word)[1]]
    if not (said or cut_off):
        said = list(filter(None, [in_bold(answer)]))
    if wanted.intersection(map(_as_compared, (answer, *said))):
        return True
    is_prose = len(answer.split()) > 4 + max(len(target.split()) for target in item.target)
    return None if not said and (cut_off or is_prose) else False


def _includes(item: ChatItem, answer: str, cut_off: bool) -> bool | None:
    if cut_off and not _exact(item, answer, cut_off):
        if not (said := _stated(answer, outright=True)):
            return None
        answer = said[-1]
    words = " ".join(answer.replace("**", "").casefold().split())
    return any(_holds(words, target) for target in item.target)


def _holds(answer: str, target: str) -> bool:
    """As whole words or a whole number, and not right after a "not"."""
    wanted = " ".join(normalized(target).replace("**", "").casefold().split()) or target
    wanted, answer = (re.sub(r"(?<=\d),(?=\d{3}\b)", "", text) for text in (wanted, answer))
    before = rf"(?<!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted) else ""
    after = rf"(?!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted[-1]) else ""
    before += r"(?<!\d[.,/])(?<!(?<!\w)-)" if wanted[0].isdigit() else ""
    after += r"(?![.,/]0*[1-9])" if wanted[-1].isdigit() else ""
    negated = r"(?<!\bnot )(?<!n't )(?<!\bnon-)(?<![不非])"
    return bool(re.search(negated + before + re.escape(wanted) + after, answer))


def _number(item: ChatItem, answer: str, cut_off: bool) -> bool | None:
    if (number := final_number(answer, item.question, outright=cut_off)) is None:
        return None
    wanted = filter(None, map(final_number, item.target))
    return any(number.meets(one, item.sent_text) for one in wanted)


def _math(item: ChatItem, answer: str, cut_off: bool) -> bool | None:
    from sealrun.tasks.questions.scorers.maths import is_equal

    verdicts = {is_equal(answer, one, item.sent_text, outright=cut_off) for one in item.target}
    return None if verdicts == {None} else True in verdicts


def _choice(item: ChatItem, answer: str, cut_off: bool) -> bool | None:
    chosen = letters_chosen(answer, options_of(item), outright=cut_off)
    wanted = {plain(target).upper() for target in item.target}
    if item.sealrun.select_all:
        return chosen == wanted if chosen else None
    return chosen <= wanted if len(chosen) == 1 else None


_IS_RIGHT = {
    "exact": _exact,
    "includes": _includes,
    "number": _number,
    "math": _math,
    "choice": _choice,
}
