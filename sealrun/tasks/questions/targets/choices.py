"""Which options a file's targets name."""

import re
from collections.abc import Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import Assumed, folded, respelled
from sealrun.tasks.questions.items import LETTERS
from sealrun.tasks.questions.targets.gold import Gold, refuse, text_of

_READ_AS = {
    "letter": "a choice's letter",
    "text": "a choice's text",
    "from-0": "a choice's index, from 0",
    "from-1": "a choice's index, from 1",
}
LETTER = re.compile(r"[(\[]?([A-Za-z])[)\].]?")
SEVERAL_LETTERS = re.compile(r"\(?[A-Z]\)?(?:(?:[,;/|&\s、]|and|or)*\(?[A-Z]\)?)+")


def _letter_by(reading: str, target: object, gold: Gold) -> str | None:
    text, options = text_of(target).strip(), gold.options
    if reading == "text":
        for spelled in (str.strip, folded, respelled):
            if named := [n for n, option in options.items() if spelled(option) == spelled(text)]:
                return named[0]
        return None
    if reading == "letter":
        # "B) Green", as the options are listed.
        found = LETTER.fullmatch(text) or re.fullmatch(r"\(?([A-Z])[).:] (.+)", text)
        letter = found[1].upper() if found else ""
        if found and found.lastindex == 2 and found[2] != options.get(letter):
            # "C. difficile" may be an option's own text. A prompt's options are known only roughly.
            other = _letter_by("text", found[2], gold)
            if other != letter and (other or gold.has_choices or _letter_by("text", text, gold)):
                return None
        return letter if letter in options else None
    index = (
        int(respelled(text)) - int(reading[-1]) if re.fullmatch(r"\d{1,2}", respelled(text)) else -1
    )
    return LETTERS[index] if 0 <= index < len(options) else None


def _settle(
    pairs: Sequence[tuple[Gold, object]], readings: Sequence[str]
) -> tuple[str, list[str]] | None:
    """The one way in which all of them name an option, and their letters."""
    read = {how: [_letter_by(how, target, gold) for gold, target in pairs] for how in readings}
    fitting = {how: list(filter(None, found)) for how, found in read.items() if all(found)}
    for (gold, _), letters in zip(pairs, zip(*fitting.values(), strict=True), strict=False):
        if len(set(letters)) > 1:
            cause = f"its target may be {' or '.join(map(_READ_AS.__getitem__, fitting))}"
            hint = f"Give {' or '.join(f'--targets {how}' for how in fitting)}."
            raise BadInput(f"{cause}, and no other item tells", place=gold.place, hint=hint)
    return next(iter(fitting.items()), None)


def settle_choices(golds: Sequence[Gold], hints: set[str], assumed: Assumed) -> None:
    """Each target becomes a letter."""
    readings = [how for how in _READ_AS if how in hints] or list(_READ_AS)
    pairs = []
    for gold in golds:
        targets, gold.targets = _apart(gold), []
        for target in targets:
            if len(readings) > 1 and (label := text_of(target).strip()) in gold.labels:
                gold.targets.append(LETTERS[gold.labels.index(label)])
            else:
                pairs.append((gold, target))
    numbers = [pair for pair in pairs if respelled(pair[1]).isdigit()]
    others = [pair for pair in pairs if not respelled(pair[1]).isdigit()]
    # Joined files may name their targets in several ways, but count them from one number.
    groups, odd = [pairs], []
    while groups:
        if settled := _settle(group := groups.pop(), readings):
            for (gold, _), letter in zip(group, settled[1], strict=True):
                gold.targets.append(letter)
            assumed.update(
                f"a target is {_READ_AS[settled[0]]}" for _ in group if settled[0] != "letter"
            )
        elif group is pairs:
            groups += [others, numbers]
        elif group is others:
            groups += [[pair] for pair in reversed(others)]
        else:
            misfits = [[g for g, t in group if not _letter_by(how, t, g)] for how in readings]
            misfits.sort(key=len)
            odd += misfits[0]
    if odd:
        hint = (
            "A target is a letter, one choice's text, or an index; a file counts from 0 or from 1."
        )
        refuse(odd, "its target is none of its choices", hint)
    for gold in golds:
        gold.targets = list(dict.fromkeys(gold.targets))
    if not hints & {"any", "all"} and (several := [g for g in golds if len(g.targets) > 1]):
        hint = (
            "Give --targets all if an answer must name every one, or --targets any if one will do."
        )
        raise BadInput("it has several right choices", place=several[0].place, hint=hint)


def _apart(gold: Gold) -> list[object]:
    """Such as "A,C", unless that is a choice's text."""
    if len(gold.targets) == 1 and not _letter_by("text", text := gold.texts[0], gold):
        letters = re.findall("[A-Z]", text)
        if SEVERAL_LETTERS.fullmatch(text) and len(letters) == len(gold.options.keys() & letters):
            return list(letters)
        if re.fullmatch(r"\[\d{1,2}(?:, ?\d{1,2})*\]", text):
            return list(re.findall(r"\d+", text))
    return gold.targets
