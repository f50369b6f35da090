"""Each prompt rule, as the bundled ajev-lm6q row states it; then chat templates and labels."""

import json
from string import ascii_uppercase

import pytest

from sealrun.orchestrator.plan.bundled import ROWS
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.rows import read_row
from sealrun.runners.staging import hub
from sealrun.tasks.jevbench.prompts import build_prompt, option_count
from sealrun.tasks.jevbench.shim.server.chat import ChatTemplate, UnusableTokenizer, find_labels
from sealrun.tasks.jevbench.shim.server.decider import Decider
from tests.runners.servers.shim_rig import CODES, NOUL, choice, write_tokenizer

AJEV = protocol_of(read_row(ROWS / "ajev-lm6q" / "row.toml")).serving.settings(ROWS / "ajev-lm6q")
WORDS = AJEV["words"]
LABELS = [*ascii_uppercase, *CODES]
SCORE = {"type": "score", "instructions": "How?", "criteria": ["low", {"é": [1, 2]}]}
USER = [{"role": "user", "content": "hi"}]


def prompt(question, state="rain", settings=AJEV):
    return build_prompt(settings, state, question, LABELS[: option_count(question)])


def user_text(question, state="rain"):
    return prompt(question, state, AJEV | {"repeat": None}).messages[-1]["content"]


@pytest.mark.parametrize(
    ("question", "roles", "hint", "unit"),
    [
        (choice(26), ["system", "user"], None, None),
        (choice(27), ["user"], "choice", "code"),
        (NOUL, ["user"], "noul", "letter"),
        (SCORE, ["user"], "score", "letter"),
    ],
)
def test_the_layout_follows_the_type_and_the_number_of_options(question, roles, hint, unit):
    text = user_text(question)
    assert [message["role"] for message in prompt(question).messages] == roles
    assert [kind for kind, words in WORDS["hint"].items() if words in text] == [hint] * bool(hint)
    assert text.endswith(WORDS[unit] + WORDS["request_end"] if unit else WORDS["short_request"])


def test_structured_text_is_compact_json_with_its_order_and_its_letters():
    text = user_text(SCORE | {"instructions": ["¿qué?", None]}, {"z": "駅", "a": 1})
    assert '{"z":"駅","a":1}' in text and '["¿qué?",null]' in text
    assert 'A. 0: low\nB. 1: {"é":[1,2]}' in text


def test_a_bare_key_shows_its_description_alone_in_the_short_layout_only():
    names = ["b", "7", "42", "c3", "123", "ab", "c34"]
    criteria = dict.fromkeys(names, "about") | {"x": None}
    lines = (
        "A. about\nB. about\nC. about\nD. about\nE. 123: about\nF. ab: about\nG. c34: about\nH. x"
    )
    assert lines in user_text({"type": "choice", "criteria": criteria})
    wide = {"type": "choice", "criteria": criteria | choice(20)["criteria"]}
    assert "A. b: about\n" in user_text(wide) and "\nAB. o19\n" in user_text(wide)


def test_only_the_short_layout_trims_ends():
    assert user_text(choice(2) | {"instructions": "Which? "}, " a \n").startswith(
        " a\n\nWhich?\n\n"
    )
    assert " a \n" in user_text(NOUL, " a \n")


def test_noul_is_yes_then_no_and_a_missing_side_gets_the_default():
    assert prompt(NOUL).keys == ["yes", "no"]
    text = user_text(NOUL | {"criteria": {"false": "dry"}})
    assert f"A. Yes: {WORDS['affirmed']['default']}\nB. No: dry" in text


@pytest.mark.parametrize(("letters", "language"), [(3, "default"), (2, "zh")])
def test_defaults_turn_chinese_above_a_tenth_of_state_and_instructions(letters, language):
    text = user_text(NOUL, "雨" + "x" * letters)
    assert WORDS["affirmed"][language] in text and WORDS["denied"][language] in text


def test_a_user_text_is_repeated_up_to_12000_characters_and_the_system_text_never():
    room = 12_000 - len(user_text(choice(2), ""))
    once = user_text(choice(2), "x" * room)
    system, user = prompt(choice(2), "x" * room).messages
    assert (system["content"], user["content"]) == (WORDS["system"], once + WORDS["again"] + once)
    assert len(prompt(choice(2), "x" * (room + 1)).messages[1]["content"]) == 12_001


def test_braces_in_an_item_are_only_text():
    question = {"type": "choice", "criteria": {"{label}": "{0.a}", "{": "}"}}
    text = user_text(question, "{options} {system}")
    assert text.startswith("{options} {system}") and "A. {label}: {0.a}\nB. {: }" in text


def rendered(folder, template, variables=None, **settings):
    write_tokenizer(folder, template=template, **settings)
    return ChatTemplate(folder, variables or {}).render(USER)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("  {% if add_generation_prompt %}\na\n  {% endif %}\nb", "a\nb"),
        ("{{ {'z': '<é>', 'a': 1} | tojson }}", '{"z": "<é>", "a": 1}'),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "hi"),
        ("{{ tools is none }} {{ enable_thinking }} {{ eos_token }}", "True False </s>"),
        ([{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}], "b"),
    ],
)
def test_templates_render_as_in_transformers(tmp_path, template, text):
    end = {"content": "</s>"}
    assert rendered(tmp_path, template, {"enable_thinking": False}, eos_token=end) == text


def test_a_template_file_comes_before_the_configuration(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("file")
    assert rendered(tmp_path, "configuration") == "file"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "has no chat template"),
        ("{% if %}", "is broken"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('no system role') if messages | length > 1 }}", "no system role"),
    ],
)
def test_a_template_that_cannot_serve_stops_the_start(tmp_path, template, cause):
    write_tokenizer(tmp_path, template=template)
    with pytest.raises(UnusableTokenizer, match=cause):
        Decider(AJEV | {"tokenizer_folder": tmp_path}, tmp_path / "audit")


def test_labels_skip_what_the_model_could_not_give_as_one_token():
    tokens = {"": [9], "A": [1], " A": [2], "B": [3], " B": [3], " C": [4], "D": [2]}
    tokens |= {"AA": [5], "AB": [6], " AB": [7], "AC": [8]}
    in_place = {">": [0], ">AA": [0, 5], ">AB": [0, 7], ">AC": [10]}
    labels = find_labels(lambda text: (tokens | in_place).get(text, [9, 9]), ">")
    assert labels == [("A", [1, 2]), ("B", [3]), ("C", [4]), ("AA", [5])]


def test_smollm2_has_255_labels_that_are_all_told_apart(tmp_path):
    base = read_row(ROWS / "demo-lora" / "row.toml").weights[0]
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(hub.fetch(base.repo, base.revision, name))
    labels = Decider(AJEV | {"tokenizer_folder": tmp_path}, tmp_path / "audit").labels
    texts, forms = [label.text for label in labels], [f for label in labels for f in label.forms]
    assert (len(labels), texts[:28]) == (255, [*ascii_uppercase, "AA", "AB"])
    assert len(set(forms)) == len(forms) <= 512
    vocabulary = json.loads((tmp_path / "tokenizer.json").read_bytes())["model"]["vocab"]
    for text, ids in labels:
        assert ids == [vocabulary[form] for form in (text, f"Ġ{text}") if form in vocabulary]
