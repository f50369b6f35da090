"""Made-up items in the shapes of published benchmarks, and what the model is shown of them."""

import io
import json
import re

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from sealrun.manifests.io import parquet
from tests.pools import questions_of

LISTED = "Which is green?\n\nA) Sky\nB) Grass\n"
LABELLED = [{"text": "Sky", "label": "1"}, {"text": "Grass", "label": "2"}]
STORY = "The ferry left the harbour an hour after the storm had passed."


def as_parquet(*rows, features=None, write=pyarrow.parquet.write_table):
    table = pyarrow.Table.from_pylist(list(rows))
    if features:
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = table.replace_schema_metadata(metadata)
    write(table, file := io.BytesIO())
    return file.getvalue()


PRO = {"question": "Which is green?", "options": ["Sky", "Grass"], "answer": "B", "answer_index": 1}
SHAPES = {
    "MMLU": ("Which is green?,Sky,Grass,id,state,B\nAnd what is 1?,1,2,3,4,A\n", LISTED, "B"),
    "CMMLU": (",Question,A,B,C,D,Answer\n0,Which is green?,Sky,Grass,,,B\n", LISTED, "B"),
    "MMLU-Pro": (as_parquet(PRO | {"cot_content": STORY}), LISTED, "B"),
    "Feather": (as_parquet(PRO, write=pyarrow.feather.write_feather), LISTED, "B"),
    "MMLU on the Hub": (
        as_parquet(
            {"question": "Which is green?", "choices": ["Sky", "Grass"], "answer": 1},
            features={"answer": {"_type": "ClassLabel", "names": ["A", "B"]}},
        ),
        LISTED,
        "B",
    ),
    "ARC": (
        {"id": "x", "question": {"stem": "Which is green?", "choices": LABELLED}, "answerKey": "2"},
        LISTED,
        "B",
    ),
    "ARC on the Hub": (
        as_parquet(
            {"question": "Which is green?", "answerKey": "2"}
            | {"choices": {"text": ["Sky", "Grass"], "label": ["1", "2"]}}
        ),
        LISTED,
        "B",
    ),
    "AQuA": (
        {"question": "Which is green?", "options": ["A)Sky", "B)Grass"], "correct": "B"},
        LISTED,
        "B",
    ),
    "MGSM": (
        'Tom, "der Große", hat 5.600 Eier.\t5,600\nUnd, Eva?\t2\n',
        'Tom, "der Große", hat',
        "5600",
    ),
    "BBH": (
        {
            "canary": STORY,
            "examples": [{"input": "Which?\n(A) Sky\n(B) Grass", "target": "(B)"}] * 2,
        },
        "Which?\n(A) Sky\n(B) Grass",
        "B",
    ),
    "MATH": (
        json.dumps({"problem": "1+1?", "level": "1", "solution": r"$\boxed{2}$"}, indent=4),
        "1+1?",
        r"$\boxed{2}$",
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_published_file_takes_at_most_the_flags_that_the_error_suggests(dry_run, saved, name):
    content, prompt, gold = SHAPES[name]
    path, flags = saved(content), ""
    if name != "BBH":
        flags = re.search("[Tt]ry: (.*)", dry_run(path, expect=2)["error"]["mend"])[1]
    tried = dry_run(path, flags)
    assert tried["request"]["messages"][0]["content"].startswith(prompt)
    assert tried["first_target"] == [gold]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"A": "Sky", "B": "Grass"}, "--field choices=A,B"),
        ({"options": ["Sky", "Grass"]}, "--field choices=options"),
        ({"choices": ["Sky", "Grass"]}, r"--template '{input}\n\n{choices}'"),
        ({"passage": "It rained."}, r"--template '{passage}\n\n{input}'"),
        ({"Lesetext": STORY}, "{Lesetext}"),
        ({"材料": "暴风雨过后一个小时渡轮离开了港口驶向对岸的小岛"}, "{材料}"),
        ({"metadata": {"context": "It rained."}}, "{metadata.context}"),
        ({"tools": [{"name": "add"}]}, "Inspect or lm-eval"),
        ({"turns": ["And then?"]}, "Inspect or lm-eval"),
        ({"image": "a.png"}, "Inspect or lm-eval"),
    ],
)
def test_what_looks_like_part_of_the_question_is_not_dropped_quietly(dry_run, saved, more, said):
    path = saved({"input": "First?", "target": "So"}, {"input": "Why?", "target": "So"} | more)
    error = dry_run(path, "--scorer exact", expect=2)["error"]
    assert error["place"].endswith("line 2") and said in error["mend"]
    unused = re.search(r"--unused \S+(?=\.( |$))", error["mend"])[0]
    assert dry_run(path, f"--scorer exact {unused}")["unsent"]


def test_bookkeeping_is_listed_and_not_sent(dry_run, saved):
    more = {"explanation": STORY, "subject": "ships", "problem": STORY, "context": None, "year": 9}
    tried = dry_run(saved({"input": STORY, "target": "So"} | more))
    assert tried["unsent"] == ["explanation", "problem", "subject", "year"]
    assert tried["request"]["messages"] == [{"role": "user", "content": STORY}]
    assert json.loads(tried["body"]) == tried["request"]


def test_a_choice_needs_options(read, refusal):
    item = {"input": "Which is green?", "target": "B"}
    assert "no options to choose from" in refusal(item)
    assert "no options to choose from" in refusal(item | {"choices": ["x", "y"]}, item)
    assert read(item, unused=["choices"])[0].sealrun.scorer == "choice"


ITEM = {"passage": STORY, "question": "When?", "A": "Early", "B": "Late", "answer": "B"}
COLUMNS = {"target": "answer", "choices": "A,B"}


@pytest.mark.parametrize(
    ("template", "fields", "prompt"),
    [
        ("{passage} {question}", COLUMNS, f"{STORY} When?\n\nA) Early\nB) Late\n\nEnd your"),
        (r"{passage}\n{question}\n{choices}$", COLUMNS, f"{STORY}\nWhen?\nA) Early\nB) Late$"),
        (
            "{passage}{question} {A}/{B}$",
            COLUMNS | {"input": "question"},
            f"{STORY}When? Early/Late$",
        ),
        (
            "{passage}{question} A: {A} B: {B}$",
            {"target": "answer"},
            f"{STORY}When? A: Early B: Late$",
        ),
        (
            r'{passage}{question} \boxed{answer} \neq {{x}} {"a": {"b": 1}}',
            COLUMNS,
            STORY + r'When? \boxed{answer} \neq {x} {"a": {"b": 1}}',
        ),
    ],
)
def test_a_template_builds_the_prompt_and_is_sealed(read, template, fields, prompt):
    (item,) = read(ITEM, template=template, fields=fields)
    (again,) = questions_of(item.line())
    content = again.messages[0]["content"]
    assert content == prompt if prompt.endswith("$") else content.startswith(prompt)
    assert (again.target, again.unsent_keys) == (["B"], [])
    assert item.sealrun.public.template_sha256
    assert "passage" not in item.sealrun.public.model_dump_json()


def test_a_template_makes_no_new_item(read):
    record = {"question": STORY, "topic": "ships", "target": "So"}
    items = [read(record, template=t)[0] for t in ("Q: {question}", "On {topic}: {question}")]
    items += read(record, fields={"input": "question"})
    assert len({item.line() for item in items}) == 3
    assert len({item.content() for item in items}) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"template": "{pasage} {question}"}, "Did you mean 'passage'"),
        ({"template": "{{passage}} {{question}}"}, "single braces"),
        ({"template": "{passage} {question} {answer}"}, "would show the target"),
        ({"template": "{passage}"}, "part of the question: question"),
        ({"template": "{passage} {question}", "unused": ["nots"]}, "no item has that key"),
    ],
)
def test_a_mistake_in_a_template_is_named(refusal, options, said):
    assert said in refusal(ITEM, fields=COLUMNS, **options)


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        (lambda r, w: {"yes": r, "no": w, "nay": "0"}, {"target": "yes", "choices": "yes,no,nay"}),
        (
            lambda r, w: {"yes": r, "wrong1": w, "wrong2": "0"},
            {"target": "yes", "choices": "wrong1,wrong2"},
        ),
        (lambda r, w: {"scores": {r: 1, w: 0, "0": 0}}, {"choices": "scores"}),
        (lambda r, w: {"choices": {"choices": [r, w, "0"], "labels": [1, 0, 0]}}, {}),
        (lambda r, w: {"choices": [r, w, "0"], "target": [1, 0, 0]}, {}),
    ],
)
def test_a_right_answer_that_always_stands_first_is_shuffled_in(read, shape, fields):
    items = read(*({"input": "Q"} | shape(str(n), f"-{n}") for n in range(1, 21)), fields=fields)
    assert {item.target[0] for item in items} == {"A", "B", "C"}
    assert all(item.choices["ABC".index(item.target[0])] == item.id for item in items)


def test_gold_under_an_unknown_name_is_not_dropped(refusal):
    assert "If 'Best Answer' holds it" in refusal({"input": "Why?", "Best Answer": "So"})


@pytest.mark.parametrize(
    ("content", "said"),
    [("Question,Answer\nWhy?,So\n", "is a header"), ("A title\nWhy?,So\n", "has 1 cells")],
)
def test_columns_are_for_a_table_without_a_header(refusal, content, said):
    assert said in refusal(content, columns=["input", "target"])


def test_parquet_keeps_to_the_limit_and_names_an_image(refusal, monkeypatch):
    row = {"input": "Why?", "target": "So", "scan": {"bytes": b"\x89PNG"}}
    assert "part of the question: scan" in refusal(as_parquet(row))
    monkeypatch.setattr(parquet, "LARGEST_FILE", 10)
    assert "unpacks to more" in refusal(as_parquet(row))
