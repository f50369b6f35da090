"""Reading an answer out of a reply. The replies are written in the manner of real models'."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers import Scorer, maths
from sealrun.tasks.questions.settings import ChatSettings

CHOICES = ["Red", "Green", "Blue", "B cells", "42", "Six", "Seven", "Eight", "Nine"]


def credit(scorer, target, reply, question="Why?", choices=CHOICES, *, cut_off=False, **more):
    item = ChatItem(
        sealrun=ChatSettings(scorer=scorer, **more),
        id="1",
        input=[{"role": "user", "content": question}],
        target=[target] if isinstance(target, str) else target,
        choices=choices,
    )
    return Scorer(scorer).credit(item, reply, cut_off=cut_off)


CHOSEN = {
    "B": [
        *("ANSWER: A\nNo.\nAnswer: **B**", "b", "(B) Green", "The answer is B.", "green", "B.\n"),
        *(r"\boxed{B}", r"So: \[ \boxed{\text{(B)}} \]", r"\[ \text{The answer is } B \]"),
        *(r"The answer is \( \boxed{\textbf{B}} \).", "**Answer:** B", "**Answer**\nB"),
        *("Thus, the correct answer is:\n\nB. Green", "The answer is option B", "Answer: Green"),
        *("The answer is (B), not (A).", "Answer: B because A is wrong", "<answer>B</answer>"),
        *("A is too warm, so I would choose B.", "Option B is correct.", "It is known as B. Green"),
        *(
            "答案是B",
            "答案：Ｂ。",
            "【答案】B",
            "故选B",
            "正解はBです",
            "정답은 B입니다",
            "Ответ: B",
        ),
        *("Die richtige Antwort ist B.", "La réponse correcte est : B", "La respuesta es la B"),
        "The answer is (B).\n\nQuestion: Which is blue?\nThe answer is (C).",
        "The answer is B.\nIf the answer is C, the sky is green.",
        "ANSWER: B\nA) is wrong",
        *(
            "Answer: ✅ B",
            "Ans. (b)",
            "It's B.",
            "Answer: B (A and C are wrong)",
            '{"answer": "B"}',
        ),
        *("Grass is **green**.", "A) Red ❌\nB) Green ✅\nC) Blue ❌", "Richtig ist Antwort B."),
        *("The correct option is B. Answer C describes the sky.", "Antwort B ist richtig."),
        "**B) green**\n\nAnswer A describes blood, and answer C the sky.",
        *("Antwort B ist korrekt. Antwort C ist falsch.", "I give answer B because it is grass."),
        *("答案是B，A不正确", "答案是B, A、C、D均错误"),
        *("Answer: A\n\nCorrection: B", "I first thought the answer is A, but it is B."),
    ],
    "A": ["A", "answer: a", "Answer: A because it is warm", "The answer is A. I am sure."],
    "C": ["Answer: A good choice is C", "Answer: I think it is (C)", "The answer is A\nANSWER: C"],
    "D": ["Answer: B cells", "B cells"],
    "E": [r"\boxed{42}", "The answer is 42."],
    "I": ["The answer is I.", "Answer: (I)"],
    None: [
        *("The answers are:\nB. Green\nC. Blue", "ANSWER: B (or possibly C)"),
        *("I cannot say whether the answer is B.", "ANSWER: B, though C is also correct."),
        *(
            "ANSWER: A B C D",
            "ANSWER: B, C",
            "ANSWER: ABC",
            "(A) or (B)",
            "The answer is (A) or (B)",
        ),
        *("Answer: A/B", "The answer is **A** and **B**", r"\boxed{A, B}", "Answer: A or maybe B"),
        *(r"\boxed{A} or \boxed{B}", "Answer: (A) Red or (B) Green", "答案是A或B", "ANSWER: Both"),
        *("A colour", "Answer: a colour", "The answer is a pun", "Answer: I cannot tell", ""),
        *("A) Red\nB) Green\nC) Blue", "The answer is not B.", "It cannot be (B).", "ANSWER: X"),
    ],
}


@pytest.mark.parametrize(
    ("letter", "reply"), [(letter, reply) for letter in CHOSEN for reply in CHOSEN[letter]]
)
def test_a_reply_earns_credit_for_the_one_option_that_it_chose(letter, reply):
    found = {target: credit("choice", target, reply) for target in "ABCDEI"}
    assert found == {target: letter and float(target == letter) for target in "ABCDEI"}


def test_options_that_the_prompt_lists_are_known_by_their_text():
    question = "When?\nOptions:\n(A) 12/11/1937\n(B) 12/25/1937"
    assert credit("choice", "B", "So the answer is 12/25/1937.", question, None) == 1


def test_where_all_must_be_named_half_is_wrong():
    replies = {"ANSWER: A, C": 1, "Answer: (C) and (A)": 1, "答案：AC": 1, "ANSWER: A": 0}
    replies |= {"ANSWER: A, B, C": 0, "ANSWER: A or C": None}
    assert {r: credit("choice", ["A", "C"], r, select_all=True) for r in replies} == replies


@pytest.mark.parametrize(
    ("scorer", "target", "right", "wrong"),
    [
        (
            "exact",
            ["New York", "NYC"],
            [" new  york.", "**NYC**", "Hm. Answer: NYC"],
            ["In NYC", ""],
        ),
        ("exact", "-5", ["-5", r"\boxed{-5}"], ["5"]),
        ("exact", "valid", ["So the answer is valid. It follows."], ["The answer is invalid."]),
        ("exact", "] )", ["So the answer is ] )."], ["]"]),
        ("includes", "Paris", ["It is PARIS, I think", "Paris's"], ["Pari s", "Parisian"]),
        ("includes", "valid", ["It is valid."], ["invalid", "It is not valid", "validity"]),
        ("includes", "5", ["It is 5.", "5.0", "1-5"], ["15", "1.5", "5.5", "-5", "5,000", "5/8"]),
        ("includes", "北京", ["首都是北京市"], ["南京"]),
        ("number", "2+2=4\n#### 1,200", ["$1200.00.", "9, 1,200", "3-1200"], ["1,200 or 3", "no"]),
        ("number", "-0.5", ["-.5", "is \u22120.50", "-$0.5", r"-\frac12"], ["0.5", "1-0.5"]),
        ("number", "3", ["1,2,3", "so...3", "9/3", "3 cm^2", "3 m²", "৩", "３"], ["13", "0.3"]),
        ("number", "3", [r"\boxed{3} after 2 days", "The answer is 3 (9 by 3 by 1)"], ["4 or 3"]),
        ("number", "3", ["The answer is 1 + 2 = 3."], ["7/3", r"\frac{7}{3}", r"\sqrt{3}", "2^3"]),
        ("number", "3", ["Answer: 3\nCheck: 2 + 2 = 4"], [r"3\pi", "2³", "1:3", "Answer: 3 + 4"]),
        ("number", "3/8", ["0.375", "6/16", r"\dfrac{3}{8}", "⅜", "37.5%"], ["1/8", "8", "3"]),
        ("number", r"\frac{1}{7}", ["1/7", "0.142857"], ["7", "0.14"]),
        ("number", "2.5", ["2 1/2", r"2\frac{1}{2}", "2½", "Es sind 2,5 Liter"], ["5", "1/2"]),
        ("number", "70000", ["Die Antwort ist 70.000 $", "Réponse : 70 000", "7万元"], ["70.000"]),
        ("number", "1500", [r"1.5 \times 10^{3}", "1.5e3", "1.5 thousand"], ["1.5"]),
        ("math", r"So it is $\boxed{\frac{1}{2}}$.", ["0.5", "The answer is $2/4$"], ["2", "1/3"]),
        ("math", r"2\sqrt{2}", [r"\boxed{\sqrt{8}}", r"2\sqrt 2"], [r"\boxed{2}", "I give up."]),
        ("math", r"2\sqrt{3}", [r"ANSWER: 2\sqrt{3}", "The answer is 2√3.", "**√12**"], ["2"]),
        (
            "math",
            "2",
            ["答案是2", '{"why": "$x = 3$", "answer": "2"}'],
            [r"Answer: 2\pi", "Answer: > 2"],
        ),
        (
            "math",
            "5",
            [r"\boxed{4} Hm. \boxed{5} So the answer is correct.", "The answer is 5 (4 + 1)."],
            ["Answer: 5 or 6"],
        ),
        ("math", "4.5e-9", [r"\boxed{4.5 \times 10^{-9}}"], [r"\boxed{0.000000004}"]),
        ("math", r"\$1,\! 200", [r"\boxed{1,\! 200}", r"The answer is $\$1\,200$."], ["1"]),
        ("number", "18", ["She has **18** after 3 weeks.", "Answer: eighteen"], ["It is not 18."]),
        ("number", "18", ["Answer: 2. Wait, no. It is 18."], ["Answer: 18, 19, 20", "Answer: 18x"]),
        ("number", "3.5 million", ["3,500,000", "3.5 million"], ["3.5 billion"]),
        (
            "exact",
            "true",
            ["Yes", "**Yes.** It lies on a river.", "True"],
            ["No, not true", "Yes, no"],
        ),
        ("exact", "The O'Briens", ["It was the **O’Briens**."], ["It was not **O'Briens**."]),
        ("exact", "Paris", ["It is **Paris**, on the Seine."], ["**Paris** is wrong; it is Lyon."]),
        ("exact", "yes", ["Yes, as the **second** line says."], ["No, it never says **yes**."]),
        ("number", "18", ["So after **3 days** she has 18 eggs."], ["In **18 days** she has 3."]),
        ("math", "7", ["The **maximum** is $7$.", "**Solution**\n\nSo it is $7$."], ["**8**"]),
        ("math", "7", ["The answer is $x$ = 7", "The answer is $5 + $2 = $7."], ["Answer: x >= 7"]),
        ("math", "7", [r"\boxed{x = 7}"], [r"\boxed{x != 7}", r"\boxed{x <= 7}"]),
        ("math", "(3,4)", [r"\boxed{(1,2)}. Hm: \boxed{(3, 4)}"], [r"\boxed{(3,4)} \boxed{(1,2)}"]),
        ("math", r"10,\!080", [r"Half is \boxed{5040}, so \boxed{10080}."], [r"\boxed{10}"]),
        ("math", "2e-1", [r"\boxed{2e - 1}", r"\boxed{-1+2e}"], [r"\boxed{2e}"]),
        ("math", "2e - 1", [r"\boxed{2e-1}"], [r"\boxed{0.2}"]),
        (
            "exact",
            "no",
            ["Yes, at first sight. But it fails. No."],
            ["No, wait. It holds, so yes."],
        ),
        ("math", "(1, 2]", [r"\boxed{\left(1,2\right]}"], [r"\boxed{[1, 2]}"]),
        ("math", "1, 2", [r"\boxed{2} and \boxed{1}"], [r"\boxed{1}"]),
        ("math", r"\text{Evelyn}", [r"\boxed{Evelyn}", "The answer is Evelyn."], [r"\boxed{Eve}"]),
    ],
)
def test_scorers(scorer, target, right, wrong):
    assert [reply for reply in right + wrong if credit(scorer, target, reply)] == right


@pytest.mark.parametrize("scorer", ["number", "math"])
@pytest.mark.parametrize(
    ("target", "reply", "asked"),
    [
        ("18", "The answer is 18 million.", "How many, in Millions?"),
        ("18", "She has 18 thousand", "How many thousands?"),
        ("3.5 billion", "3.5", "How many billion?"),
        ("7", "答案是7万", "多少万?"),
    ],
)
def test_a_scale_may_be_left_out_only_where_the_prompt_names_it(scorer, target, reply, asked):
    assert [credit(scorer, target, reply, question) for question in (asked, "How many?")] == [1, 0]
    assert credit(scorer, target, reply, "How many?", system_prompt=asked) == 1


@pytest.mark.parametrize(
    ("scorer", "target", "stated", "in_passing"),
    [
        (
            "choice",
            "B",
            ["B", "ANSWER: B\nFor green is"],
            [
                "B) is tempting, but",
                "option (B)",
                "Maybe the answer is B. But",
                "The answer is B? Hm",
            ],
        ),
        ("number", "7", ["7", "The answer is 7. To see", r"\boxed{7} as"], ["First, 3 + 4 = 7"]),
        ("math", "7", ["7", r"\boxed{7} as", "The answer is 7. To see"], ["First, $3 + 4 = 7$"]),
        ("includes", "Rome", ["Rome", "Answer: it is Rome. The"], ["It may be Rome, or"]),
        ("exact", "Rome", ["Rome", "The answer is Rome. The"], ["Rome or"]),
    ],
)
def test_a_reply_that_was_cut_off_must_state_its_answer(scorer, target, stated, in_passing):
    found = [credit(scorer, target, reply, cut_off=True) for reply in stated + in_passing]
    assert found == [1] * len(stated) + [None] * len(in_passing)


PIECES = [
    *("Answer:", "The answer is", r"\boxed{", "}", "{", '"', "**", "\n", " ", "or", "(", ")", "$"),
    *("A", "B", "1", "0", "000", ",", ".", "/", "-", "e", "^", "%", "万", "½", "²", "=", "####"),
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text(), st.booleans())
def test_any_reply_gets_a_verdict(reply, cut_off):
    for scorer, target in {"choice": "B", "number": "1", "exact": "A", "includes": "1"}.items():
        assert credit(scorer, target, reply, cut_off=cut_off) in (0, 1, None)


def test_prose_in_place_of_an_exact_answer_is_unreadable():
    assert credit("exact", "Paris", "The capital of France is of course Paris.") is None


def test_an_answer_that_takes_for_ever_is_unreadable_and_the_next_is_scored(monkeypatch):
    monkeypatch.setattr(maths, "CPU_SECONDS", 1)
    assert credit("math", "4", r"\boxed{9^{9^{9^9}}}") is None
    monkeypatch.undo()
    assert credit("math", "4", r"\boxed{2^2}") == 1
