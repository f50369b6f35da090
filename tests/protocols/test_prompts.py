"""What a task gets for writing only `prompt`, over either protocol."""

import json
import sys

import pytest

from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.json_text import STRICT_JSON
from sealrun.orchestrator import tasks
from sealrun.orchestrator.prompting import protocol_of
from sealrun.protocols import Decision, Question
from sealrun.runners.agent.timing.client import Exchange
from tests.lab import SECRET
from tests.orchestrator.test_chat import DECISIONS, chat_row

TASK = """
from sealrun.protocols import Conversation, Decision, Question, Sampling
from sealrun.tasks import Grader, Item, Metric, Task

NOUL = Question(type="noul", instructions="Is it so?")

class Note(Item):
    text: str

class Belief(Grader):
    metrics = (Metric(name="belief", unit="share", better="higher", ranks=True),)

    def grade(self, item, reply):
        return {{"belief": (reply.probabilities or {{}}).get(item.expected, 0)}}

class Notes(Task):
    item, grader, protocol = Note, Belief, {protocol!r}

    def prompt(self, item):
        return {prompt}
"""
SERVE = {"command": ["x"], "port": 8000}
ITEMS = [{"id": f"n{n}", "text": f"{SECRET} {n}", "expected": "yes"} for n in range(12)]


@pytest.fixture
def seal(lab, tmp_path, monkeypatch):
    """Installs a task with this prompt, and seals the pool `notes` with it."""

    def seal(prompt, *options, protocol="chat", expect=0):
        (info := tmp_path / "site" / "notes-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: notes\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[sealrun.tasks]\nnotes = notes_task:Notes\n")
        (info.parent / "notes_task.py").write_text(TASK.format(prompt=prompt, protocol=protocol))
        monkeypatch.syspath_prepend(info.parent)
        (file := tmp_path / "notes.jsonl").write_text("\n".join(map(json.dumps, ITEMS)))
        return lab.run("seal", file, "--pool=notes", "--task=notes", *options, expect=expect)

    yield seal
    sys.modules.pop("notes_task", None)
    tasks._load.cache_clear()


def test_a_text_is_what_the_user_says_at_temperature_0(seal):
    request = seal("item.text", "--dry-run")["request"]
    assert request["messages"] == [{"role": "user", "content": f"{SECRET} 0"}]
    assert request["temperature"] == 0


def test_the_gates_follow_the_prompts_and_not_the_items(seal, lab):
    messages = '[dict(role="system", content="x" * 5000), dict(role="user", content=item.text)]'
    seal(f"Conversation({messages}, Sampling(max_tokens=70, seed=3))")
    pool = lab.workspace.pool("notes").record
    assert pool.longest > 5000
    sent = []

    def ask(requests):
        sent.extend(json.loads(request.body) for request in requests)
        return [Exchange(500, b"", 1)] * len(requests)

    protocol_of(Row(protocol="chat", serve=SERVE), pool).gates.smoke_checks(ask, None)
    assert {request["seed"] for request in sent} == {3}
    assert max(request["max_tokens"] for request in sent) == 70
    assert {request["messages"][0]["role"] for request in sent} == {"user", "system"}


@pytest.mark.parametrize(
    ("protocol", "prompt", "said"),
    [
        ("chat", "None", "returned a NoneType"),
        ("chat", "[]", "no list of messages"),
        ("chat", "[item.text]", "has a message that is not"),
        ("chat", "[dict(role='human', content=item.text)]", "has a message that is not"),
        ("chat", "[dict(role='user', content={item.text})]", "JSON cannot carry"),
        ("chat", "int(item.text)", "raised ValueError"),
        ("chat", "Decision(item.text, NOUL)", "returned a Decision"),
        ("chat", "Conversation([dict(role='user', content='')], Sampling(0))", "`max_tokens`"),
        (
            "chat",
            "Conversation([dict(role='user', content='')], Sampling(seed=int(item.text[-1])))",
            "same for every item",
        ),
        ("systemone", "item.text", "returned a str"),
        ("systemone", "Decision(item.text, 'Is it so?')", "raised TypeError"),
        ("openai", "item.text", "its `protocol` must be one of"),
    ],
)
def test_a_bad_prompt_is_refused_at_sealing_and_not_quoted(seal, lab, protocol, prompt, said):
    text = seal(prompt, protocol=protocol, expect=2).text
    assert said in text and SECRET not in text
    assert not (lab.root / "pools" / "notes").exists()


def test_a_task_over_system_one_is_measured_on_both_kinds_of_row(seal, lab):
    seal("Decision(item.text, NOUL)", protocol="systemone")
    lab.row(pool="notes")
    chat_row(lab, name="talker", pool="notes")
    assert "[decisions]" in lab.run("plan", "talker", expect=2).text
    chat_row(lab, 'says={"yes": 0.75, "no": 0.25}', name="talker", pool="notes", tables=DECISIONS)
    assert lab.run("measure", "talker")["score"]["metrics"][0]["value"] == 0.75
    ran = lab.run("measure", "toy")
    beliefs = [result["probs"]["yes"] for result in ran.attempt.raw]
    assert ran["score"]["metrics"][0]["value"] == pytest.approx(sum(beliefs) / len(ITEMS))


@pytest.mark.parametrize(
    ("source", "options"),
    [("json", "no\nyes: [1.50]"), ("logprobs", "A) no\nB) yes: [1.50]")],
)
def test_decisions_fill_each_placeholder_once_and_leave_other_braces(source, options):
    user = '{{state}} {"a": {}} {X} {instructions}\n{options}\n{labels}'
    decisions = {"probabilities": source, "system": "A {type}.", "user": user}
    question = Question(
        type="noul", instructions="{state}?", criteria=STRICT_JSON.decode('{"true": [1.50]}')
    )
    protocol = protocol_of(Row(protocol="chat", serve=SERVE, decisions=decisions))
    assert json.loads(protocol.request(Decision({"é": 1}, question)).body)["messages"] == [
        {"role": "system", "content": "A noul."},
        {
            "role": "user",
            "content": '{{"é":1}} {"a": {}} {X} {state}?\n' + options + '\n["no", "yes"]',
        },
    ]
