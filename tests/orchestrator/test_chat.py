"""Chat rows, from `seal` to `verify --revealed`."""

import json
import shutil
from pathlib import Path

import pytest

from sealrun.manifests.evidence.receipt import Habits
from sealrun.manifests.inputs.age import encrypt
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.commands.vllm.hardware import hardware_for
from sealrun.orchestrator.contracts.protocol import Sample
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.rows import read_row
from sealrun.runners.agent.timing.client import Exchange
from tests.evidence.operator import killed
from tests.lab import SECRET, make_items
from tests.marks import slow
from tests.parts import chat_server
from tests.parts.hosted import hosted_api
from tests.parts.mirror import HubMirror

CANARY, GOLD = "zq-model-text", "zq-gold"
CHAT = 'protocol = "chat"'
ROW = Row(protocol="chat", serve={"command": ["x"], "port": 8000})
DECISIONS = """[decisions]
probabilities = "json"
user = '{instructions} {options} As {"a": 1}, by {labels}. {state}'
"""


def chat_row(lab, *habits, name="toy", pool="chat", tables="", answers=None):
    folder = lab.row(name, *habits, top=CHAT, pool=pool, tables=tables) / "server"
    shutil.copy(chat_server.__file__, folder / "server.py")
    (folder / "answers.json").write_text(json.dumps(answers or {}))


def chat_items(cues, count=24):
    """Every fourth answer is wrong."""
    return [
        {
            "input": f"{SECRET} {cues.get(n, '')} say:{CANARY} {n + (n % 4 == 0)}",
            "target": f"{GOLD} {n}",
        }
        for n in range(1, count + 1)
    ]


def public_text(folder):
    files = [p for p in folder.rglob("*") if p.is_file() and "private" not in p.parts]
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def test_a_bad_stream_fails_its_item_alone_and_no_text_gets_out(lab, crossed, tmp_path):
    broken = {2: "!endless", 5: "!drips", 7: "!malformed", 10: "!unfinished", 13: "!hangsup"}
    cues = broken | {14: "!toolong", 15: "!thinks", 17: "!long", 18: "!slow"}
    cues[19] = "say:" + "19 " * 10001
    lab.seal(chat_items(cues), "chat", "--scorer=number", "--max-tokens=10000")
    limits = '[limits]\nrequest_timeout = "5s"\nlease = "100h"'
    chat_row(lab, "cached", tables=limits)
    attempt = lab.run("measure", "toy").attempt
    raw, receipt = attempt.raw, attempt.receipt
    endings = {r["position"]: r["ending"] for r in raw if r["ending"]}
    assert endings == dict.fromkeys(broken, "broken") | {14: "too-long", 19: "cut-off"}
    assert raw[1]["error"] == "the reply is larger than 16 MiB"
    assert receipt["stream"]["generation"] == {
        "cut_off": 1,
        "too_long": 1,
        "broken": 5,
        "cached_tokens": 36,
        "cached_tokens_reported": True,
    }
    assert 0.3 <= raw[17]["first_token_s"] < raw[17]["latency_s"]
    assert json.loads(raw[14]["reply"])["choices"][0]["message"] == {
        "content": f"{CANARY} 15",
        "reasoning_content": "It may be 99.",
    }
    assert (receipt["determinism"]["compared"], receipt["determinism"]["flipped"]) == (2, 0)
    assert lab.run("score", attempt.path)["accuracy"] == pytest.approx(11 / 24)
    assert SECRET.encode() in crossed
    assert GOLD.encode() not in crossed
    lab.run("export", attempt.path, "--out", tmp_path / "bundle")
    public = public_text(lab.root / "runs") + public_text(tmp_path / "bundle")
    lab.run("report")
    public += public_text(lab.root / "reports") + json.dumps(receipt)
    assert not [text for text in (CANARY, SECRET, GOLD) if text in public]
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    assert lab.run("verify", tmp_path / "bundle", "--revealed", tmp_path / "open")[
        "score_recomputed"
    ]


def test_an_own_scorer_is_pinned_and_runs_for_a_stranger_only_when_named(lab, tmp_path):
    scorer = tmp_path / "mine.py"
    scorer.write_text("def even(answer, targets):\n    return answer.endswith(tuple('02468'))\n")
    lab.seal(chat_items({}, 12), "chat", "--scorer", f"{scorer}:even", "--max-tokens=20")
    chat_row(lab)
    (kept,) = (lab.root / "pools" / "chat").glob("scorer*")
    sealed = kept.read_bytes()
    kept.write_bytes(encrypt(b"def even(a, t): return True", lab.workspace.pool_pub))
    assert "is not the scorer that the pool pins" in lab.run("measure", "toy", expect=2).text
    kept.write_bytes(sealed)
    attempt = lab.run("measure", "toy").attempt
    assert lab.run("score", attempt.path)["accuracy"] == pytest.approx(3 / 12)
    assert attempt.receipt["stream"]["generation"]["cached_tokens"] is None
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    verify = "verify", attempt.path, "--revealed", tmp_path / "open"
    assert "--scorer FILE" in lab.run(*verify, expect=2).text
    assert lab.run(*verify, "--scorer", tmp_path / "open" / "scorer.py")["score_recomputed"]
    assert lab.run(*verify, "--run-task")["score_recomputed"]
    (tmp_path / "open" / "scorer.py").write_text("def even(a, t): return True")
    assert "lacks the pool's own scorer" in lab.run(*verify, "--run-task", expect=2).text


def test_reap_knows_the_limit_with_which_the_items_were_sent(lab):
    lab.seal(chat_items({}, 8), "chat", "--scorer=number")
    chat_row(lab, "context=5000")
    killed(lab, "before:streamed", "measure", "toy")
    lab.reap()
    receipt = lab.attempt(1).receipt
    assert (receipt["habits"]["max_tokens"], receipt["items"]["answered"]) == (4096, 8)
    assert receipt["stream"]["sent_sha256"] == receipt["stream"]["received_sha256"] is not None


@pytest.mark.parametrize(("default", "rank"), [(20, None), slow(4000, 1)])
def test_a_row_that_a_default_cut_off_is_not_ranked(lab, default, rank):
    items = [{"input": f"{'long ' * 300}say:{'so ' * 30}{n}", "target": n} for n in range(8)]
    lab.seal(items, "chat", "--scorer=number")
    chat_row(lab, "context=4400", f"default={default}")
    lab.run("measure", "toy")
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert (row["rank"], "short-of-room" in row["marks"]) == (rank, rank is None)


def test_a_server_that_ignores_the_pools_limit_is_refused(lab):
    lab.seal(chat_items({}), "chat", "--scorer=number")
    chat_row(lab, "unlimited", "says=" + "word " * 40)
    attempt = lab.run("measure", "toy", expect=3).attempt
    assert attempt.receipt["failed_checks"] == ["keeps-to-max-tokens"]


@pytest.mark.parametrize(
    ("body", "failed"),
    [
        (b"".join(chat_server.events({"max_tokens": 9}, CANARY, "unfinished")), ["answers-chat"]),
        (
            json.dumps({"choices": [{"message": {"content": CANARY}}]}).encode(),
            ["streams-events", "usage-is-reported"],
        ),
    ],
    ids=["unfinished", "whole"],
)
def test_a_failed_check_quotes_no_answer(body, failed):
    protocol = protocol_of(ROW)
    checks = protocol.gates.probe(lambda requests: [Exchange(200, body, 1)] * len(requests), None)
    assert [check.name for check in checks if not check.passed] == failed
    assert CANARY not in repr(checks)


def test_a_row_and_a_pool_of_different_protocols_are_refused(lab):
    lab.seal(chat_items({}), "chat")
    lab.row()
    chat_row(lab, name="talker")
    assert 'protocol = \\"chat\\"' in lab.run("plan", "toy", "--pool=chat", expect=2).text
    assert "[decisions]" in lab.run("plan", "talker", "--pool=secret", expect=2).text


def test_decision_items_are_asked_through_the_rows_prompt(lab):
    items = [item for item in make_items(24) if item["question"]["type"] == "noul"]
    items[0]["state"] += ' say:{"yes": 0.1, "no": 0.9}'
    items[1]["state"] += " say:No idea."
    lab.seal(items, "decide")
    chat_row(lab, 'says=So: {"yes": 0.9, "no": 0.1}', pool="decide", tables=DECISIONS)
    attempt = lab.run("measure", "toy").attempt
    assert [r["prediction"] for r in attempt.raw] == ["no", None, *["yes"] * 6]
    assert attempt.receipt["stream"]["generation"]["cut_off"] == 0
    score = lab.run("score", attempt.path)
    assert score["accuracy"] == pytest.approx(6 / 8)
    assert score["calibration"] is not None


def test_a_limit_that_cuts_off_every_decision_is_named_at_the_gate(lab):
    lab.seal([item for item in make_items(24) if item["question"]["type"] == "noul"], "decide")
    tables = f"{DECISIONS}max_tokens = 2"
    chat_row(lab, 'says=So: {"yes": 0.9, "no": 0.1}', pool="decide", tables=tables)
    ran = lab.run("measure", "toy", expect=3)
    assert "noul: the answer was cut off at `max_tokens`" in ran.text
    assert not ran.attempt.receipt["stream"]


def test_a_hosted_stream_is_timed_and_a_broken_one_fails_alone(lab, tmp_path, short_waits):
    cues = {2: "!endless", 5: "!drips", 7: "!hangsup", 9: "!long", 10: "!slow"}
    lab.seal(chat_items(cues, 12), "chat", "--scorer=number", "--max-tokens=10000", "--public")
    folder = lab.root / "rows" / "theirs"
    folder.mkdir()
    with hosted_api(tmp_path / "api") as api:
        api.RequestHandlerClass, api.habits, api.answers = chat_server.Handler, {}, {}
        shutil.copy(api.certificate, folder)
        (folder / "row.toml").write_text(
            f'{CHAT}\n[api]\nurl = "{api.url}/v1"\ncertificate = "api.pem"\n'
            '[limits]\nrequest_timeout = "5s"\nlease = "100h"\n'
        )
        attempt = lab.run("measure", "theirs", "--pool=chat").attempt
    assert [r["position"] for r in attempt.raw if r["ending"] == "broken"] == [2, 5, 7]
    assert 0.3 <= attempt.raw[9]["first_token_s"] < attempt.raw[9]["latency_s"]
    assert lab.run("score", attempt.path)["accuracy"] == pytest.approx(6 / 12)


def test_a_stream_that_keeps_coming_outlasts_the_timeout(lab):
    lab.seal(chat_items({2: "!trickles"}, 3), "chat", "--scorer=number", "--max-tokens=100")
    chat_row(lab, tables='[limits]\nrequest_timeout = "1s"')
    ran = lab.run("measure", "toy")
    assert (ran["score"]["accuracy"], ran.attempt.raw[1]["latency_s"] > 1.5) == (1, True)


def test_the_time_gate_allows_for_the_likely_answer(lab):
    lab.seal(chat_items({}), "chat", "--max-tokens=1000")
    pool = Pool.load(lab.root / "pools" / "chat").record
    protocol = protocol_of(ROW, pool)
    pieces = list(chat_server.events({"max_tokens": 64}, "word " * 11))
    # The first token after 2 s, and ten more in a further second.
    arrivals = ((len(b"".join(pieces[:2])), 2 * 10**9),)
    exchange = Exchange(200, b"".join(pieces), 3 * 10**9, arrivals=arrivals)
    timed = Sample(protocol.gates.synthetic("x"), exchange)
    for likely in (3, 400):
        protocol.habits = Habits(max_tokens=1000, likely_tokens=likely)
        assert protocol.gates.item_seconds([timed]) == pytest.approx(2 + (likely - 1) * 0.1)


@pytest.mark.parametrize(
    ("weights_gb", "layers", "cards"), [(0.3, 4, (1, 16)), (16.1, 32, (1, 48)), (290, 80, (2, 180))]
)
def test_the_gpu_is_sized_by_the_weights(weights_gb, layers, cards):
    config = {
        "num_hidden_layers": layers,
        "num_key_value_heads": 8,
        "max_position_embeddings": 2**17,
    }
    assert hardware_for(weights_gb, {"text_config": config}) == (2**15, *cards)


def test_a_row_from_a_models_name_is_pinned_and_leaves_other_formats_out(lab, tmp_path):
    commit, tensors = "c0ffee" + "0" * 34, b"\2\0\0\0\0\0\0\0{}"
    files = {"config.json": b"{}", "model.safetensors": tensors}
    others = {"original/model.safetensors": tensors, "model.bin": b"x", "code.py": b""}
    with HubMirror() as mirror:
        mirror.add("org/model", commit, files | others)
        lab.env |= {"HF_ENDPOINT": mirror.url, "HF_HOME": str(tmp_path / "hub")}
        # As a process, because the Hub's client reads its settings on import.
        made = lab.finish(lab.start("new", "mine", "--model", "org/model"), 0)
    assert "has no chat template" in made["warnings"][0]
    path = Path(made["path"])
    row, pins = read_row(path), json.loads(path.with_name("MODEL_MANIFEST.json").read_text())
    assert (row.protocol, row.weights[0].revision, row.hardware.gpus) == ("chat", commit, 1)
    assert [file["path"] for file in pins["snapshots"][0]["files"]] == list(files)
    assert "@sha256:" in row.serve.image
    assert "not run this row on a GPU" in path.read_text()
