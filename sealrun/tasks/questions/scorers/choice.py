"""Reading which options a reply chose."""

import re
from collections.abc import Mapping

from sealrun.tasks.questions.scorers.stated import (
    ANSWER,
    DECORATION,
    in_bold,
    normalized,
    plain,
    statements,
)

_OPTION = (
    r"(?i:options?|choices?|letters?|letra|alternativa|opción|opção|opzione|вариант|选项|選択肢)"
)
_ARTICLE = r"(?i:the|la|die|both)\s|a (?=[A-Z]\b|letra|alternativa)"
_LEAD = re.compile(rf"(?:{DECORATION}|[:}}-]|{_OPTION}|{_ARTICLE}){{0,30}}+")
_LETTER = re.compile(r"[A-Za-z](?![A-Za-zÀ-ɏ\d]|['.-][A-Za-z]|_\w|\^|\s?[=+])")
_CLOSING = r"(?:[*_`\"'“”»$)\]}>】」]|\\[)\]]|\\right)"
_OR = r"or|oder|ou|o|или|或者?|または|maybe|possibly|perhaps"
_AFTER_A_LABEL = re.compile(rf"{_CLOSING}{{0,9}}+[.:]?[* ]{{0,4}}")
_BETWEEN = re.compile(rf"(?:{_CLOSING}|[ ,;/&、+]|and|und|et|y|и|和|与|と|{_OR}){{0,12}}+")
_OR_ANOTHER = re.compile(
    rf"(?:(?!\bno[tr]?\b|n't|than)[^.\n]){{0,80}}?\b(?:{_OR}) \W{{0,2}}(?:\([A-Z]\)|[A-Z]\)$)"
    r"|[^.\n]{0,20}\b[A-Z]\W{0,3} is also (?:correct|right)|\W*(?:都|均)?不正确"
)
# After these words a capital is a letter, though "A" and "I" are words too.
_AFTER_A_LETTER = r"is|and|or|because|since|as|which|with|for|but|seems|not|fits|und|oder|et|ou|y"
_AS_A_WORD = re.compile(rf"(?:[AI] (?!(?:{_AFTER_A_LETTER})\b)[a-z\d$]|[a-z] +\w)")
_REJECTED = re.compile(
    rf"{_CLOSING}{{0,9}} (?:is|are|was) ?(?:not\b|n't|incorrect|wrong|false)"
    r"|(?:、[A-Z]){0,25}(?:选项|项)?[都均]?(?:不正确|错误)",
    re.I,
)
_IN_FAVOUR = r"because|since|(?:ist|est|es|é|è) (?:die |la |a )?(?:richtig|korrekt|corre[ct]|bonne)"
# Weaker than a statement: "the best option is C", and "C is correct".
_PREFERRED = re.compile(
    r"(?i:\b(?:correct|best|right|closest|good|likely|appropriate|accurate|final|my)"
    r"(?: \w+){0,2}? (?:option|choice|answer|match|statement|response|one)s?\b[^.\n]{0,120}?"
    r"(?:\b(?:is|be|are)\b|:)"
    r"|\b(?:I|we)(?:'d|'ll| would| will)? (?:choose|pick|select|go with)"
    r"|\b(?:corresponds to|matches|which is|closest to)(?= (?:option|choice)))|(?<![不错])选择?"
    r"|(?<!\w)(?=\(?[A-Z][)*]{0,3} is (?:the )?(?:correct|right|best|answer)\b)"
    r"|(?<!not )(?<!n't )\b(?:is|be|as):?\s+(?=[\"*]{0,3}(?:[A-Z][.)]|\([A-Z]\)))"
    r"|(?i:\bit's|\bmy pick:|correta é)(?= (?:a )?\W{0,3}[A-Z]\b)"
    # But "answer C describes" only mentions it.
    rf"|(?i:(?<![^\W_])(?:{ANSWER}))(?= \W{{0,3}}[A-Z]\b(?![)*]{{0,3}} (?!{_IN_FAVOUR})[a-z]))"
    r"|(?m:^(?=\W{0,4}[A-Z][.)].*(?:[✅✔✓]|[-\u2013:] correct\W*$)))"
    r"|(?<![A-Z])(?=[A-Z](?:选项|项)?(?:是)?正确)"
)
_LABEL = re.compile(
    rf"^[ *#>-]{{0,9}}\(?([A-Z])(?:[.):]|\*\*|$)|(?<!\w)\(([A-Z])\)|{_OPTION} ([A-Z])\b", re.M
)
_NEGATION = re.compile(r"\b(?:not|no|cannot|neither|incorrect|wrong|eliminate|out)\b|n't", re.I)
_IN_A_PROMPT = re.compile(r"(?:^|(?<=\s))[(\[]?([A-Z])[.):\]、]|\(([A-Z])\)|^([A-Z])\s", re.M)
# Cyrillic, standing alone.
_LOOKALIKE = re.compile(r"(?<!\w)[АВСЕ](?=[).*]|$)")
_LONGEST_ENDING = 2000


def options_in(prompt: str) -> dict[str, str]:
    """The options that a prompt lists itself, lettered from A on."""
    found: dict[str, str] = {}
    prompt = normalized(prompt)
    labels = _labels_in(prompt)
    for label, following in zip(labels, [*labels[1:], None], strict=False):
        text = prompt[label.end() : following.start() if following else None]
        letter = label[label.lastindex or 0]
        if letter == "A" or chr(ord(letter) - 1) in found:
            found[letter] = text.strip().partition("\n")[0]
    return found


def _labels_in(prompt: str) -> list[re.Match[str]]:
    """Without those in an option's text, as in "A) C. difficile" and "D) Both (A) and (B)"."""
    is_one_a_line = all(re.search(rf"^ *[(\[]?{n}[.):\]、]", prompt, re.M) for n in "AB")
    labels: list[re.Match[str]] = []
    for label in _IN_A_PROMPT.finditer(prompt):
        before = prompt[labels[-1].end() : label.start()] if labels else "\n"
        is_in_a_list = is_one_a_line and labels and not labels[-1][3]
        if "\n" in before or (before.strip() and not is_in_a_list):
            labels.append(label)
    return labels


def letters_chosen(
    reply: str, options: Mapping[str, str], *, outright: bool = False
) -> frozenset[str]:
    """Empty if none can be read, or if it wavers between some."""
    reply = normalized(reply).strip()
    for said in statements(reply, outright=outright):
        if (chosen := _named(said, options)) is not None:
            return chosen
    if len(reply) < _LONGEST_ENDING and (alone := _alone(reply, options)) is not None:
        return alone
    return frozenset() if outright else _implied(reply, options)


def _implied(reply: str, options: Mapping[str, str]) -> frozenset[str]:
    """Without a statement: what it prefers, or the one option that opens or ends it."""
    ending = reply[-_LONGEST_ENDING:]
    for phrase in reversed(list(_PREFERRED.finditer(ending))):
        said = ending[phrase.end() :].lstrip(": \n").partition("\n")[0]
        is_open = re.search(r"\b(?:whether|thought)\b[^.,]*$", ending[: phrase.end()][-60:])
        if not is_open and (chosen := _named(said, options)) is not None:
            return chosen
    labels = [label for label in _LABEL.finditer(reply) if label[label.lastindex or 0] in options]
    listed = {label[1] for label in labels if label[1]}
    if labels and labels[0].start() == 0 and len(listed) <= 1:
        return _named(reply[:_LONGEST_ENDING], options) or frozenset()
    last = ending.rpartition("\n\n")[2]
    if not _NEGATION.search(last) and (spelled := _by_text(in_bold(reply) or "", options)):
        return spelled
    start = len(reply) - len(last)
    named = {label[label.lastindex or 0] for label in labels if label.end() > start}
    is_in_a_list = (len(listed) > 1 and named <= listed) or last.endswith(":")
    is_doubtful = is_in_a_list or (_NEGATION.search(last) and not _LABEL.match(last))
    return frozenset(named if len(named) == 1 and not is_doubtful else ())


def _alone(reply: str, options: Mapping[str, str]) -> frozenset[str] | None:
    """A reply that is nothing but letters, or one option with or without its letter."""
    bare = plain(reply)
    for letter, text in options.items():
        if (
            text
            and re.sub(rf"^\(?{letter.lower()}[.):]+ ", "", bare, count=1) == plain(text) != bare
        ):
            return frozenset(letter)
    if re.search(r"[^\W_]{2}", re.sub(rf"\b(?:and|{_OR})\b|\b[A-Z]+\b", "", reply)):
        return _by_text(reply, options)
    return _named(reply, options)


def _named(said: str, options: Mapping[str, str]) -> frozenset[str] | None:
    """The letters with which a text starts, or else the option that it spells out."""
    said = _LOOKALIKE.sub(lambda letter: "ABCE"["АВСЕ".index(letter[0])], said)
    spelled, at = _by_text(said, options), _end_of(_LEAD, said, 0)
    # An option such as "B cells" or "AB" starts as a letter would.
    if spelled and len(plain(said)) > 1 and not re.match(r".[.):]", said[at:]):
        return spelled
    if run := _run_of_letters(said[at:], options):
        return run
    chosen, joints = list[str](), ""
    while letter := _letter_at(said, at, options, is_first=not chosen):
        chosen.append(letter)
        at, text = _end_of(_AFTER_A_LABEL, said, at + 1), options[letter].strip()
        if text and said[at : at + len(text)].casefold() == text.casefold():
            at += len(text)
        start, end = at, _end_of(_BETWEEN, said, at)
        # What follows "B." is its text, which may start with a capital.
        if said[:start].rstrip().endswith((".", ":")) or "\n" in said[start:end]:
            break
        at = _end_of(_LEAD, said, end)
        if "(" in said[end:at] and not re.match(r"[A-Z](?:[)*}]|$)", said[at:]):
            break  # A remark.
        joints += said[start:end]
    if not chosen:
        return spelled
    wavers = len({*chosen}) > 1 and re.search(rf"\b(?:{_OR})\b|或|また", joints)
    return frozenset(() if wavers or _OR_ANOTHER.match(said, at) else chosen)


def _end_of(optional: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := optional.match(text, start)) else start


def _letter_at(said: str, at: int, options: Mapping[str, str], *, is_first: bool) -> str | None:
    if not _LETTER.match(said, at) or _AS_A_WORD.match(said, at) or _REJECTED.match(said, at + 1):
        return None
    letter = said[at].upper() if is_first else said[at]
    return letter if letter in options else None


def _run_of_letters(said: str, options: Mapping[str, str]) -> frozenset[str] | None:
    """Such as "ACD"."""
    run = re.match(r"[A-Z]{2,}(?![A-Za-z\d]| [A-Za-z])", said)
    return (
        frozenset(run[0]) if run and list(run[0]) == sorted(options.keys() & set(run[0])) else None
    )


def _by_text(said: str, options: Mapping[str, str]) -> frozenset[str] | None:
    bare = plain(said)
    named = [letter for letter, text in options.items() if text and plain(text) == bare]
    return frozenset(named) if len(named) == 1 else None
