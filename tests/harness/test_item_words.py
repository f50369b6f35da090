"""What must not make an item new. Each case is held against what `questions` makes of the items."""

import json
from random import Random

import pytest

from sealrun.orchestrator.pools import Source, SourceReader
from sealrun.tasks.harness.formats import Sample, Terms
from sealrun.tasks.harness.inside.messages import Described
from sealrun.tasks.harness.item_words import in_own_words
from tests.harness.scripted import jsonl, write

TERMS = Terms(harness="inspect", entry="e", folder_sha256="0" * 64, lock_sha256="0" * 64)
ITEMS = [
    {
        "id": f"item-{n}",
        "input": f"A train has {n} cars, and gets {n + 1} more. How many has it now?",
        "target": str(2 * n + 1),
        "subject": "arithmetic",
    }
    for n in range(12)
] + [
    {"id": "short", "input": "3 + 3?", "target": "6"},
    {"id": "cjk", "input": "三加四等于几", "target": "7"},
]
WITH_CHOICES = [
    {"input": item["input"], "choices": [item["target"], "99", "None of these"], "target": "A"}
    for item in ITEMS
]


def as_questions(tmp_path, records, **options):
    write(tmp_path, {"questions/items.jsonl": jsonl(records)})
    source = Source([tmp_path / "questions/items.jsonl"], task="questions", options=options)
    return [item.content() for item in SourceReader(source).read().items]


def as_harness(tmp_path, files, texts, choices=None, harness="inspect"):
    write(tmp_path, files)
    samples = [
        Described(str(n), [one] if isinstance(one, str) else one, choices and choices[n], "A")
        for n, one in enumerate(texts)
    ]
    traced = in_own_words(harness, samples, [tmp_path / name for name in files])
    return [
        Sample(id=one.id, sealrun=TERMS, texts_shown=one.texts, choices=one.choices).content()
        for one in traced
    ]


def as_csv(records):
    return "".join(f'"{one["input"]}",{one["target"]}\n' for one in records)


@pytest.mark.parametrize("harness", ["inspect", "lm-eval"])
@pytest.mark.parametrize(
    "template", ["{}", "Be brief.\n\nQ: {}\nA:", "请回答{}", "In arithmetic: {} (1 to 5)"]
)
@pytest.mark.parametrize(
    "files",
    [
        {"test.jsonl": jsonl(ITEMS)},
        {"renamed.json": json.dumps({"rows": ITEMS[::-1]}), "broken.json": "{"},
        {"a.csv": as_csv(ITEMS), "copy.jsonl": jsonl(ITEMS), "p.json": '{"p": "Be brief."}'},
        {"lines.txt": "\n".join(item["input"] for item in ITEMS)},
    ],
)
def test_the_template_and_the_form_of_the_data_make_no_difference(
    tmp_path, harness, template, files
):
    texts = [template.format(item["input"]) for item in ITEMS]
    assert as_harness(tmp_path, files, texts, harness=harness) == as_questions(tmp_path, ITEMS)


def test_items_that_are_written_in_the_code(tmp_path):
    code = f"# A comment.\nITEMS = {[(one['input'], one['target']) for one in ITEMS]}\n"
    code += "PROMPT = 'Think it over. '\n"
    texts = [f"Think it over. {item['input']}" for item in ITEMS]
    assert as_harness(tmp_path, {"tasks.py": code}, texts) == as_questions(tmp_path, ITEMS)


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_examples_before_the_item_are_not_its_words(tmp_path, seed):
    chance, texts = Random(seed), []
    for item in ITEMS:
        shots = chance.sample([one for one in ITEMS if one is not item], 3) if seed else ITEMS[:3]
        texts.append("".join(f"{one['input']} {one['target']}\n" for one in shots) + item["input"])
    found = as_harness(tmp_path, {"test.jsonl": jsonl(ITEMS)}, texts)
    # An item that is an example to itself and to all others cannot be told from the template.
    start = 0 if seed else 3
    assert found[start:] == as_questions(tmp_path, ITEMS)[start:]


@pytest.mark.parametrize("how", ["own", "shuffled", "in the prompt", "letters", "columns"])
def test_choices_count_in_the_order_of_the_data(tmp_path, how):
    files = {"test.jsonl": jsonl(WITH_CHOICES)}
    texts, choices = [one["input"] for one in WITH_CHOICES], [o["choices"] for o in WITH_CHOICES]
    if how == "shuffled":
        choices = [one[::-1] for one in choices]
    elif how != "own":
        texts = [
            "{}\nA) {}\nB) {}\nC) {}".format(t, *c) for t, c in zip(texts, choices, strict=True)
        ]
        choices = [["A", "B", "C"]] * len(texts) if how == "letters" else None
    if how == "columns":
        rows = (f'"{one["input"]}",{",".join(one["choices"])}\n' for one in WITH_CHOICES)
        files = {"test.csv": "question,A,B,C\n" + "".join(rows)}
    assert as_harness(tmp_path, files, texts, choices) == as_questions(tmp_path, WITH_CHOICES)


@pytest.mark.parametrize("name", ["gpqa.csv", "tasks.py"])
def test_a_shuffle_of_choices_that_are_no_list_in_the_data_makes_no_difference(tmp_path, name):
    texts, choices = [one["input"] for one in WITH_CHOICES], [o["choices"] for o in WITH_CHOICES]
    rows = "".join(f'"{one["input"]}",{",".join(one["choices"])}\n' for one in WITH_CHOICES)
    text = f"question,right,wrong,worse\n{rows}" if name == "gpqa.csv" else f"X = {WITH_CHOICES}"
    found = as_harness(tmp_path, {name: text}, texts, [one[::-1] for one in choices])
    assert found == as_harness(tmp_path, {name: text}, texts, choices)
    assert found == as_questions(tmp_path, WITH_CHOICES)


def test_a_passage_and_its_question(tmp_path):
    records = [
        {"passage": f"Station {n // 7} lies at the far end of a long and winding line.", **item}
        for n, item in enumerate(ITEMS[:12])
    ]
    files = {"test.jsonl": jsonl(records)}
    expected = as_questions(tmp_path, records, template="{passage} {input}")
    joined = [f"Question: {one['input']}\nRead: {one['passage']}" for one in records]
    assert as_harness(tmp_path, files, joined) == expected
    fields = [[one["passage"], one["input"]] for one in records]
    assert as_harness(tmp_path, {}, fields, harness="lm-eval") == expected


def test_a_conversation_keeps_its_order(tmp_path):
    turns = [["Who is there?", "A train.", item["input"]] for item in ITEMS]
    roles = "user", "assistant", "user"
    records = [
        {
            "input": [{"role": r, "content": t} for r, t in zip(roles, one, strict=True)],
            "target": "1",
        }
        for one in turns
    ]
    for files in ({}, {"test.jsonl": jsonl(records)}):
        assert as_harness(tmp_path, files, turns) == as_questions(tmp_path, records)


def test_items_stay_apart_that_differ_in_what_the_data_does_not_hold(tmp_path):
    files = {"words.txt": "strawberry\nblueberry\n"}
    built = [
        f"What is letter {n} of {word}?" for word in files["words.txt"].split() for n in range(9)
    ]
    assert len(set(as_harness(tmp_path, files, built))) == 18
    pictured = [[f"What colour is this {n // 2}?", f"image:{n:032x}"] for n in range(8)]
    files = {"test.jsonl": jsonl({"question": one[0]} for one in pictured)}
    assert len(set(as_harness(tmp_path, files, pictured))) == 8
