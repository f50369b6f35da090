"""Where a reply states its answer outright: in a box, or after words such as "the answer is"."""

import re
import unicodedata

ANSWER = (
    r"answers?|ans\b\.?|antwort(?:en)?|réponses?|respuestas?|respostas?|rispost[ae]|antwoord|odpowiedź"
    r"|odpověď|svaret|svar|cevap|jawaban(?:nya)?|jibu|đáp án|ответ|відповідь|απάντηση|התשובה"
    r"|الإجابة|الجواب|پاسخ|उत्तर|উত্তর|సమాధానం"
)
# Some languages put the adjective after the noun.
_CORRECT = r"correcte?|correcta|correta|corretta|giusta|finale?|sahihi|yang benar|đúng|الصحيحة"
_IS = (
    r"(?:is|are|(?:would|should|must|will|might|could|to) be|remains)"
    r"(?: (?:therefore|thus|then|clearly|likely|most likely|indeed|actually|still|simply))?"
    r"|ist|lautet|sind|est|es|é|è|to|je|är|er|adalah|ni|là|это|είναι|היא|هي|هو|है|হল|হলো"
)
# Markdown, LaTeX and brackets that may stand around an answer.
DECORATION = (
    r"(?:[\s*_`\"'“”«»$(\[{<【「\u2190-\u21ff\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]"
    r"|\\[(\[,;! ]"
    r"|\\(?:text\w{0,4}|math\w{0,4}|boxed|fbox|displaystyle|q?quad|left)(?![a-z]))"
)
_TURNED_DOWN = re.compile(
    r"\b(?:wrong|incorrect|(?:if|whether|not|thought|verify|check) (?:the|this|our|my|your)) \Z",
    re.I,
)
_MARKER = re.compile(
    rf"(?<![^\W_])(?:{ANSWER})(?: (?:{_CORRECT}))?"
    r"(?: (?:here|choice|option|to (?:the|this|your) (?:question|problem)))?"
    rf"[ *_\"']{{0,4}}(?:(?:{_IS})(?![^\W\d_])[ *_]{{0,4}}:?|[:=—]"
    r"|[-\u2013] |(?<=ans\. )|(?<=\*\*)\n|(?<=# answer)\n)"
    r"|(?:答案|正确选项|答え|正解|解答|回答|정답|답은|คำตอบ)"
    r"(?:选项|应该|应当|应)?[ *】]{0,4}(?:[是为為は은:]|คือ){0,2}"
    r"|答:|故选|^####(?= ?[-$\d])(?!.*[^\W\d_])|<answer>|<\|begin_of_box\|>",
    re.I | re.M,
)
_NEXT_QUESTION = re.compile(r"\s(?:Question|Q|Problem|User|Human):\s")
_RETRACTION = re.compile(
    r"(?:(?<![\w,] )\bCorrection:|\bI(?:'ve| have)? made an? (?:error|mistake)\b"
    r"|\b(?:[Ww]ait|Actually)\W{1,3}(?:no(?=[.,:!])|that(?:'s| is) (?:wrong|incorrect)))[.,:! ]*"
)
_REMARK = re.compile(r"(?:correct|right|verified|confirmed|consistent|reasonable|based)\b")
_TENTATIVE = re.compile(r"\b(?:maybe|perhaps|possibly|suppose|assume|if)\b[^.\n]*\Z", re.I)
_LIST = re.compile(r"(?:[ *-]{0,6}\(?[A-Z](?:[.)].*|[ *]*)(?:\n|$)){2,}")
# But no heading, such as **Step 1:** or **1. Add**.
_BOLD = re.compile(r"\*\*(?!\d+\. |[ :])([^*\n]{0,200}[^*\n: ])\*\*(?!:)")
# What it rejects, and what was given, as in "after **3 days** she has 18".
_BOLD_BUT_NO_ANSWER = re.compile(
    r"(?:not|n't) \*\*|\*\* (?:is|was) (?:wrong|incorrect|not (?:right|correct|the answer))"
    r"|\b(?i:after|in|during|within) \*\*\d[^*]*\*\*[^\d(.]*\d"
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,4}\{")
_BETWEEN_BOXES = re.compile(r"\}(?:[ $,]|\\[()]|\\text\{)*(or|and)(?:[ $}]|\\[()])*$")
_BRACE = re.compile(r"(?<!\\)[{}]")
_LONGEST_STATEMENT, _MOST_STATEMENTS, _LONGEST_BARE = 2000, 50, 24
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-", 0x2019: "'"}


def normalized(text: str) -> str:
    """NFKC would also turn 2³ into 23."""
    # In pieces, since a run of combining marks takes quadratic time.
    pieces = (text[at : at + _LONGEST_STATEMENT] for at in range(0, len(text), _LONGEST_STATEMENT))
    return "".join(unicodedata.normalize("NFC", piece) for piece in pieces).translate(_FULL_WIDTH)


def boxes(text: str) -> list[tuple[int, str]]:
    """Where each of the last boxes starts, and what it holds."""
    found = []
    for box in list(_BOX.finditer(text))[-_MOST_STATEMENTS:]:
        depth = 1
        for brace in _BRACE.finditer(text, box.end(), box.end() + _LONGEST_STATEMENT):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                found.append((box.start(), text[box.end() : brace.start()].strip()))
                break
    return found


def statements(text: str, *, outright: bool = False) -> list[str]:
    """What each box holds, and the line after each such phrase. The last comes first.

    One that is `outright` is no guess and no question.
    """
    found: list[tuple[int, str]] = []
    for start, held in boxes(text):
        # Boxes that stand side by side are one statement.
        joint = _BETWEEN_BOXES.search(text[max(0, start - 30) : start]) if found else None
        if joint:
            start, held = found[-1][0], f"{found[-1][1]} {joint[1]} {held}"
            found.pop()
        found.append((start, held))
    for marker in list(_MARKER.finditer(text))[-_MOST_STATEMENTS:]:
        before, said = text[max(0, marker.start() - 40) : marker.start()], _said_after(marker)
        is_tentative = _TENTATIVE.search(before) or re.match(r"[^.]*(?:\?| or$)", said)
        is_a_remark = _REMARK.match(said) and re.search(r"\b(?:this|that|our|my) \Z", before, re.I)
        if not (_TURNED_DOWN.search(before) or is_a_remark or (outright and is_tentative)):
            found.append((marker.start(), said))
    return [said for _, said in sorted(found, reverse=True) if said]


def _said_after(marker: re.Match[str]) -> str:
    after = marker.string[marker.end() : marker.end() + _LONGEST_STATEMENT]
    if '"' in marker[0] and (value := re.match(r'\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,}]+))', after)):
        return re.sub(r'\\([\\"])', r"\1", value[1] or value[2] or "")  # In JSON.
    rest = re.sub(r"^(?:[\s:]|\\\[|\$\$|\*\*(?=\s))+", "", after)
    if "\n" in marker[0] + after.removesuffix(rest) and (listed := _LIST.match(rest)):
        return ", ".join(re.findall(r"^[ *(-]*([A-Z])", listed[0], re.M))
    return re.split(r"\n|</answer>|<\|", rest, maxsplit=1)[0].strip()


def is_bare(text: str) -> bool:
    """Short enough to be an answer and nothing else."""
    return len(text.split()) == 1 and len(text.strip().encode(errors="replace")) <= _LONGEST_BARE


def first_sentence(said: str) -> str:
    return re.split(
        r"(?<=[.!])(?<!\\!)[*\"]* |。|,? \b(?:because|since|which)\b", said, maxsplit=1
    )[0]


def in_bold(text: str) -> str | None:
    """The one thing that its last line stresses, or else a first line that is all bold."""
    lines = text.strip().split("\n")
    last = lines[-1][-_LONGEST_STATEMENT:]
    found = {bold[1] for bold in _BOLD.finditer(last)}
    if not found and (first := _BOLD.fullmatch(lines[0].strip())):
        found = {first[1]}
    return found.pop() if len(found) == 1 and not _BOLD_BUT_NO_ANSWER.search(last) else None


def final_part(text: str) -> str:
    """Without what it takes back, or the questions that a base model makes up after its answer."""
    first = min((m.start() for p in (_MARKER, _BOX) if (m := p.search(text))), default=len(text))
    if following := _NEXT_QUESTION.search(text, first):
        text = text[: following.start()]
    return text[max((found.end() for found in _RETRACTION.finditer(text)), default=0) :]


def plain(text: str) -> str:
    """Without case, spacing, a final stop, and the quotes or markup around it."""
    bare = re.sub(r"\\(?:text\w{0,4}|mathrm)\{([^{}]*)\}", r"\1", normalized(text).casefold())
    around = "\"'`*“”«» "
    bare = " ".join(bare.split()).strip(around).rstrip(".!。").strip(around)
    bare = re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=.)(?:です|입니다)$", "", bare).replace("\u2013", "-")
    inner = re.fullmatch(r"\$(.+)\$|\\\( ?(.+?) ?\\\)|\((\w)\)", bare)
    return next(filter(None, inner.groups())) if inner else bare or text.strip()
