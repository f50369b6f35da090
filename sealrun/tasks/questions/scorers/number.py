"""Reading the number that a text ends on, as people and models write numbers."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from sealrun.tasks.questions.scorers.stated import (
    DECORATION,
    first_sentence,
    in_bold,
    normalized,
    statements,
)

_DIGITS = (
    r"(?:\d{1,3}(?:,\d{2,3}){0,8},\d{3}(?!\d)(?:\.\d+)?"
    r"|\d{1,3}(?:\.\d{3}){2,8}(?!\d)(?:,\d+)?|\d{1,3}\.\d{3},\d+"
    r"|(?<![\d,])\d+,\d+(?![,.]?\d)|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
)
_SCALES = {
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "万": 10**4,
    "亿": 10**8,
    "億": 10**8,
}
# A minus after a word or a number is a hyphen or a subtraction.
_NUMBER = re.compile(
    r"(?P<minus>(?<![\dA-Za-z)])[-\u2013][$€£]?)?(?:(?P<whole>\d+) (?=\d+/\d))?"
    rf"(?P<digits>{_DIGITS})(?: ?/ ?(?P<below>-?{_DIGITS}))?"
    r"(?:(?:[eE]|\s?[×x*·]\s?10\^)(?P<exponent>[-+]?\d{1,3})(?!\d))?"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)})(?P<rest>(?<=万)\d{{1,4}})?"
    r"|(?P<percent> ?(?:%|percent)))?"
)
# With these beside it, a number is only a part of the value.
_PART_BEFORE = re.compile(
    r"(?:(?:\\sqrt|√|\\log|\\ln|\bsqrt)[ {(]*|[\d)}]\^[{(]?|\d:|[A-Za-z}π]/|\}\{)$"
)
_PART_AFTER = re.compile(
    r" ?(?:\\pi|π|\\sqrt|√|\^|:\d|(?<=\d)[xy]\b(?! ?\d)|/ ?[\\√π]|\}\{|!(?=[$}\\]))"
)
_RULED_OUT = re.compile(
    r"(?:\bnot|n't|\b(?:less|fewer|more|greater) than|(?:^|\s)[<>≠]|\\neq?)[ *$]*$", re.I
)
_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_REWRITES = (
    (r"\{,\}|,\\! ?", ","),
    (r"(?<=\d)(?:\\[,; ]|[ \u00a0\u2009\u202f'])(?=\d{3}(?![\d/]))", ""),
    (r"\\([$%])", r"\1"),
    (r"\\times|\\cdot", "×"),
    (r"\^ ?\{([-+]?\d+)\}", r"^\1"),
    # Of a unit or an angle, as in cm^2.
    (
        r"\^\{?\\circ\}?|(?<=[A-Za-z])(\}?)\^-?\d|(?<=\b[cdkm]m)[23]\b|(?<=[A-Za-z])_\{?\d+\}?",
        r"\1",
    ),
    (r"\\[dtc]?frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d) ?(?=\\[dtc]?frac)", " "),
    (r"\\[dtc]?frac ?\{ ?(-?[\d.,]+) ?\} ?\{ ?(-?[\d.,]+) ?\}", r"\1/\2"),
)
# Common words of the languages that write 1.234,5. None is English.
_WRITES_DECIMAL_COMMAS = re.compile(
    r"[а-я]{3}|\b(?:ist|und|wie|antwort|est|une|combien|réponse|que|qué|cuánt[oa]s?|respuesta"
    r"|resposta|quant[oiae]s?|risposta|het|een|jest|adalah|berapa|bir|kaç|là)\b",
    re.I,
)
_OPENS = re.compile(rf"(?:{DECORATION}|[}}€£¥₹~≈]|\\approx|about|approximately|exactly|[a-z] ?=)*+")
_OR = r",? ?or|oder|ou|或|или"
_UNIT = (
    r"\\(?:text|mbox|mathrm)\{[ A-Za-z.]{2,}\}"
    r"|(?<= )\(?(?!pi\b|sqrt|sin|cos|tan|log|ln)[a-z]{2,}\)?"
    r"|(?<= )k?m/[sh]\b|(?<=km)/h|(?<=°)[CF]|[€£¥]"
    r"|[\u3040-\u9fff\uac00-\ud7af]"
)
_LONGEST_NUMBER, _LONGEST_ENDING = 1000, 5000


class Number(NamedTuple):
    # What it most likely means comes first: 70.000 in German means two things.
    values: tuple[Fraction, ...]
    is_percent: bool = False
    scale: str | None = None

    def _as_asked(self, prompt: str) -> tuple[Fraction, ...]:
        """7 million is also 7, where the prompt speaks of millions."""
        if not (self.scale and self.scale in prompt.casefold()):
            return self.values
        return (*self.values, *(value / _SCALES[self.scale] for value in self.values))

    def meets(self, target: "Number", prompt: str = "") -> bool:
        values, wanted = self._as_asked(prompt), target._as_asked(prompt)
        if len(values) > 1 and len(wanted) > 1:
            values, wanted = values[:1], wanted[:1]
        if self.is_percent and not target.is_percent:
            values += tuple(value / 100 for value in values)
        if target.is_percent and not self.is_percent:
            wanted += tuple(value / 100 for value in wanted)
        return any(_same(value, one) for value in values for one in wanted)


def _same(value: Fraction, wanted: Fraction) -> bool:
    """What has more than six decimals may be rounded to six."""
    if (wanted * 10**6).denominator == 1:
        return value == wanted
    return abs(value - wanted) < min(Fraction(1, 10**6), abs(wanted) / 10**4)


def _values(digits: str, *, commas: bool) -> list[Fraction]:
    if re.fullmatch(r"(?!0)\d{1,3}[.,]\d{3}", digits):
        whole = Fraction(int(re.sub("[.,]", "", digits)))
        return [whole, whole / 1000] if commas else [whole if "," in digits else whole / 1000]
    last = max(",.", key=digits.rfind)
    if digits.count(last) > 1:
        return [Fraction(int(digits.replace(last, "")))]
    other = "." if last == "," else ","
    return [Fraction(Decimal(digits.replace(other, "").replace(",", ".")))]


def _number(found: re.Match[str], *, commas: bool) -> Number | None:
    text, start = found.string, found.start()
    if (
        len(found[0]) > _LONGEST_NUMBER
        or _PART_BEFORE.search(text[max(0, start - 12) : start])
        or _RULED_OUT.search(text[max(0, start - 20) : start])
        or _PART_AFTER.match(text, found.end())
    ):
        return None
    values = _values(found["digits"], commas=commas)
    if found["below"]:
        if not (below := _values(found["below"], commas=False)[0]):
            return None
        values = [int(found["whole"] or 0) + value / below for value in values]
    if found["scale"]:
        values = [v * _SCALES[found["scale"]] + int(found["rest"] or 0) for v in values]
    factor = (-1 if found["minus"] else 1) * Fraction(10) ** int(found["exponent"] or 0)
    return Number(tuple(value * factor for value in values), bool(found["percent"]), found["scale"])


def numbers_in(text: str) -> list[re.Match[str]]:
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)
    text = re.sub(" ?([¼-¾⅐-⅞])", lambda part: " " + unicodedata.normalize("NFKC", part[1]), text)
    text = text.replace("\N{FRACTION SLASH}", "/").replace("٫", ".").replace("٬", ",")
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return list(_NUMBER.finditer(text))


def _unless_it_wavers(
    found: list[re.Match[str]], at: int, joints: str, *, commas: bool
) -> Number | None:
    number = _number(found[at], commas=commas)
    for one, other in ((at - 1, at), (at, at + 1)):
        if not (number and one >= 0 and other < len(found)):
            continue
        between = found[at].string[found[one].end() : found[other].start()]
        first, second = (_number(found[n], commas=commas) for n in (one, other))
        if not (first and second):
            continue
        is_near = abs(first.values[0] - second.values[0]) <= 0.01
        if is_near and re.fullmatch(r"[ $]*(?:≈|\\approx)[ $]*", between):
            return first
        is_joined = re.fullmatch(rf"[ (*$]*(?:{joints})(?: maybe| perhaps)?[ *$]*", between)
        if is_joined and not (is_near or first.meets(second)):
            return None
    return number


def final_number(text: str, question: str = "", *, outright: bool = False) -> Number | None:
    """The last that it states as its answer, or else the one in bold, or else its last."""
    text = normalized(text).strip()
    commas = bool(_WRITES_DECIMAL_COMMAS.search(f"{question[-500:]} {text[-500:]}"))
    bold = None if outright else in_bold(text)
    for said in (*statements(text, outright=outright), *filter(None, [bold])):
        sentence = re.split(r" \((?!or )|, (?!or )(?=\D)", first_sentence(said))[0]
        # Of "3 + 4 = 7", the result.
        sentence = _in_digits(sentence.rpartition("=")[2])
        if (found := numbers_in(sentence)) and _opens(found[0]):
            is_a_sum = re.match(r" ?[-+*×÷] ?[\d\\√s]", found[0].string[found[0].end() :])
            joints = f"{_OR}|,|and|to"
            return None if is_a_sum else _unless_it_wavers(found, 0, joints, commas=commas)
    found = numbers_in(_in_digits(text[-_LONGEST_ENDING:]))
    if not found or (outright and not (_opens(found[-1]) and _ends(found[-1], ""))):
        return None
    joints = f"{_OR}|and" if re.search(r"between \S+ and \S+\W*$", text[-80:]) else _OR
    return _unless_it_wavers(found, len(found) - 1, joints, commas=commas)


def only_number(text: str) -> Number | None:
    """If that is all that it says, apart from a unit in words."""
    found = numbers_in(_in_digits(text))
    is_one = len(found) == 1 and _opens(found[0]) and _ends(found[0], _UNIT)
    # In mathematics, 1,2 is a list.
    is_a_list = is_one and re.search(r",(?!\d{3}(?!\d))", found[0]["digits"])
    return _number(found[0], commas=False) if is_one and not is_a_list else None


def _in_digits(text: str) -> str:
    """A text that is nothing but a small number in English, or such as "negative 5"."""
    text = re.sub(r"^\W*(?:negative|minus) ", "-", text, flags=re.I)
    word = text.strip(" *.!").lower()
    return str(_WORDS.index(word)) if word in _WORDS else text


def _opens(found: re.Match[str]) -> bool:
    return bool(_OPENS.fullmatch(found.string[: found.start()]))


def _ends(found: re.Match[str], unit: str) -> bool:
    rest = found.string[found.end() :]
    return bool(re.fullmatch(rf"(?:[\s*$.。°\"]|\\[)\], ]|{unit or '(?!)'})*+", rest))
