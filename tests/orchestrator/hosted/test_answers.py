"""Room to answer, reasoning in the content, and scorers that are amended."""

import json
import shutil
import time

import pytest

from tests.orchestrator.hosted.test_real_habits import TARIFF
from tests.parts.chat_api import asked, error, honest, stream
from tests.parts.needs import need_program


def within_limit(request, words, room=10**6):
    """One token for each word."""
    most = min(request.get("max_tokens") or room, room)
    usage = {"prompt_tokens": len(asked(request)) // 4, "completion_tokens": len(words[:most])}
    return stream(words[:most], finish="length" if len(words) > most else "stop", usage=usage)


def thinker(theirs, opens, closes, length, right):
    """It passes the right answer on its way, and ends on the right or on a wrong one."""

    def answer(request):
        number = theirs.number_of(request)
        thought = [opens, f"The answer is {number}. ", *[f"Or {number} "] * length]
        return within_limit(request, [*thought, closes, f"It is {number + (not right)}"])

    return answer


def too_much(request, most, words):
    return error(400, words) if request.get("max_tokens", 0) > most else None


def in_a_context_of(tokens, request):
    over = len(asked(request)) // 4 + 20 + request.get("max_tokens", 0) > tokens
    return error(400, f"This model's maximum context length is {tokens} tokens.") if over else None


NEEDS_ONE = "needs a limit that fits its context"
# Each server's refusal, and the limit that it then gets.
SERVERS = {
    "takes any limit": (lambda request: None, 32768),
    "has a small context": (lambda r: in_a_context_of(4096, r), 3968),
    NEEDS_ONE: (
        lambda r: in_a_context_of(4096, r) if "max_tokens" in r else error(400, "Field required"),
        3968,
    ),
    "names its cap": (lambda r: too_much(r, 16000, "max_tokens must be at most 16,000"), 16000),
    "names a range": (lambda r: too_much(r, 8192, "The range of max_tokens is [1,8192]"), 8192),
    "names an open range": (
        lambda r: too_much(r, 8191, "maxOutputTokens: to 8192 (exclusive)"),
        8191,
    ),
    "names its context too": (
        lambda r: too_much(r, 8192, "at most `8192`: see context_window"),
        8192,
    ),
    "hides its cap": (lambda r: too_much(r, 5000, "Invalid max_tokens value"), 4096),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_without_a_limit_a_model_that_is_right_after_1200_tokens_is_right(theirs, kind):
    refusal, limit = SERVERS[kind]
    theirs.seal(count=3, padding={2: "word " * 150})
    thinks = thinker(theirs, "<think>", "</think>", 1200, right=True)
    # Its own default is too small.
    theirs.server.answer = lambda r: refusal(r) or thinks({"max_tokens": 1024} | r)
    ran = theirs.measure()
    assert (ran["score"]["accuracy"], ran["score"]["cut_off"]) == (1, 0)
    assert ran.attempt.receipt["habits"]["max_tokens"] == limit


@pytest.mark.parametrize(
    ("kind", "default"),
    [("has a small context", {}), ("has a small context", {"max_tokens": 999}), (NEEDS_ONE, {})],
)
def test_an_item_that_takes_much_of_the_context_has_the_rest(theirs, kind, default):
    theirs.seal(count=3, padding={2: "word " * 900})
    thinks = thinker(theirs, "<think>", "</think>", 1200, right=True)
    theirs.server.answer = lambda request: SERVERS[kind][0](request) or thinks(default | request)
    assert theirs.measure()["score"]["accuracy"] == 1


def test_a_model_that_never_ends_a_reply_may_be_thinking_all_along(theirs):
    theirs.seal("--max-tokens=40", count=3)
    theirs.server.answer = thinker(theirs, "", "</think>", 9000, right=False)
    ran = theirs.measure()
    assert (ran["score"]["accuracy"], ran.attempt.receipt["habits"]["reasoning"]) == (0, "unknown")


def test_a_budget_without_room_for_one_answer_is_named(theirs):
    theirs.seal()
    theirs.row(tables=TARIFF)
    assert theirs.measure("--budget=0.25", expect=3)["failed_checks"] == ["fits-budget"]


def test_the_limit_leaves_room_for_an_item_with_more_tokens_than_its_size_suggests(theirs):
    theirs.seal(count=3, padding={2: "7" * 4000})

    def answer(request):
        tokens = len(asked(request)) // 4 + asked(request).count("7") * 3 // 4
        return too_much(request, 2**15 + 2500 - tokens, "exceeds the maximum context length")

    theirs.server.answer = answer
    assert theirs.measure()["score"]["accuracy"] == 1


def test_the_gates_go_by_likely_lengths(theirs):
    theirs.seal(count=40)
    theirs.row(tables=TARIFF)

    def slowly():
        for word in ("It ", "is ", "so."):
            time.sleep(0.02)
            yield word

    theirs.server.answer = lambda request: stream(slowly())
    # At the longest, that would be seven hours and USD 13.
    passed = theirs.lab.run("smoke", "theirs", "--lease=5m", "--budget=1").attempt
    assert passed.receipt["habits"]["likely_tokens"] == 3


TAGS = [
    ("<think>", "</think>"),
    ("", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("", "</seed:think>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<ponder>", "</ponder>"),
    ("", "</ponder>"),
]


@pytest.mark.parametrize(("opens", "closes"), TAGS)
@pytest.mark.parametrize(("limit", "unreadable"), [(40, 3), (200, 0)])
def test_a_thought_is_never_an_answer(theirs, opens, closes, limit, unreadable):
    theirs.seal(f"--max-tokens={limit}", count=3)
    theirs.server.answer = thinker(theirs, opens, closes, 60, right=False)
    score = theirs.measure()["score"]
    assert (score["accuracy"], score["unreadable"]) == (0, unreadable)


@pytest.mark.parametrize(("opens", "closes"), [("", "</think>"), ("[THINK]", "[/THINK]")])
def test_a_thought_that_quotes_a_tag_has_not_ended(theirs, opens, closes):
    theirs.seal(count=3)

    def answer(request):
        said = f"The answer is {theirs.number_of(request)}. "
        words = [opens, said, "Use <reasoning>...</reasoning>. ", said, closes, "It is 0"]
        return within_limit(request, words, 4 if theirs.number_of(request) else 9)

    theirs.server.answer = answer
    assert theirs.measure()["score"]["accuracy"] == 0


@pytest.mark.parametrize(
    "heading", ["[Reasoning]\n", "Here is my thought process: ", "<strong>So.</strong> "]
)
def test_a_heading_is_no_thought(theirs, heading):
    theirs.seal(count=3)
    theirs.server.answer = lambda r: stream(heading, f"The answer is {theirs.number_of(r)}")
    ran = theirs.measure()
    assert (ran["score"]["accuracy"], ran.attempt.receipt["habits"]["reasoning"]) == (1, "none")


def test_a_stop_text_does_not_make_an_answer_of_a_thought(theirs):
    theirs.seal("--stop=Or", count=3)
    thinks = thinker(theirs, "", "</think>", 1, right=False)
    theirs.server.answer = lambda request: honest(request) if "stop" in request else thinks(request)
    assert theirs.measure()["score"]["accuracy"] == 0


def test_what_cannot_be_read_is_counted_beside_the_accuracy(theirs):
    theirs.seal()
    replies = {
        1: stream("No idea."),
        2: stream("So far I have 2", finish="length"),
        3: stream("The answer is 3. For", finish="length"),
        4: stream("5"),
    }
    theirs.on_items(lambda number, *_: replies.get(number))
    ran = theirs.lab.run("measure", "theirs", as_json=False)
    assert "accuracy 75.0%; 2 unreadable" in ran.text
    assert (theirs.on_board()["unreadable"], theirs.on_board()["cut_off"]) == (2, 2)
    reports = theirs.lab.root / "reports"
    assert "Unreadable" in (reports / "board.md").read_text()
    assert "count as wrong: 2" in (reports / "theirs/001/report.md").read_text()


def test_a_scorer_that_raises_loses_nothing_and_its_amendment_scores_every_row(theirs, tmp_path):
    need_program("bwrap")
    lab, scorer = theirs.lab, tmp_path / "mine.py"
    scorer.write_text("def score(a, t):\n    return 1 / (a != 'Pass.')\n")
    lab.seal(
        [{"input": f"say:{n}", "target": n} for n in range(1, 5)],
        "chat",
        "--public",
        "--scorer",
        scorer,
    )
    theirs.row(name="other", api='model = "other"')
    assert lab.run("measure", "other")["score"]["accuracy"] == 1
    theirs.on_items(lambda number, *_: stream("Pass.") if number == 1 else None)
    ran = theirs.measure()
    assert ran["score"] is None and "sealrun amend --pool chat --scorer" in ran.stderr
    assert "ZeroDivisionError" in lab.run("report", expect=2)["left_out"][0]["why"]

    scorer.write_text("def score(a, t):\n    return 0.5 * (a == t[0])\n")
    amend = "amend", "--pool=chat", "--why", "It divided by zero."
    done = lab.run(*amend, "--scorer", scorer)
    assert [(r["before"], r["accuracy"]) for r in done["rows"]] == [(1, 0.5), (None, 0.375)]
    assert "already" in lab.run(*amend, "--scorer", scorer, expect=2).text
    assert "cannot read the target" in lab.run(*amend, "--scorer=choice", expect=2).text
    lab.run(*amend, "--scorer=number")
    rows = lab.run("report")["rankings"][0]["rows"]
    assert [row["accuracy"] for row in rows] == [1, 0.75]
    assert all({"scorer-amended", "not-preregistered"} <= {*row["marks"]} for row in rows)
    assert "It divided by zero" in (lab.root / "reports/other/001/disclosure.md").read_text()
    assert theirs.sent.total() == 8

    lab.run("export", lab.attempt(1, "other").path, "--out", tmp_path / "bundle")
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    verify = "verify", tmp_path / "bundle", "--revealed", tmp_path / "open"
    own = [f"--scorer={path}" for path in (tmp_path / "open").glob("*.py")]
    assert "--scorer FILE" in lab.run(*verify, own[0], expect=2).text
    assert lab.run(*verify, *own)["score_recomputed"]
    assert lab.run("audit")["clean"]


def test_an_amendment_holds_under_every_name_of_the_pool(theirs, tmp_path):
    need_program("bwrap")
    theirs.seal(count=3)
    shutil.copytree(theirs.lab.root / "pools/chat", theirs.lab.root / "pools/copy")
    theirs.measure()
    (tmp_path / "mine.py").write_text("def score(a, t): return 0.5")
    theirs.lab.run("amend", "--pool=copy", "--why=Halves.", "--scorer", tmp_path / "mine.py")
    assert theirs.on_board()["accuracy"] == 0.5


def test_the_dry_run_shows_what_is_sent(theirs, tmp_path):
    (path := tmp_path / "items").write_text(json.dumps({"q": "say:1", "target": 1}))
    seal = "seal", path, "--pool=chat", "--public", "--template=Now {q}", "--system=Be brief."
    shown = theirs.lab.run(*seal, "--dry-run")["request"]
    assert not (theirs.lab.root / "pools" / "chat").exists()
    theirs.lab.run(*seal)
    theirs.row(api=f'model = "{shown["model"]}"')
    theirs.measure()
    assert theirs.server.requests[-1][1] == shown


@pytest.mark.parametrize("closes", ["</think>", "[/THINK]"])
def test_probabilities_within_a_thought_are_no_decision(theirs, closes):
    question = {"type": "noul", "instructions": "Is it?"}
    items = [{"id": n, "state": f"say:{n}", "question": question} for n in (1, 2)]
    theirs.lab.seal(items, "chat", "--public")
    theirs.row(
        tables='[decisions]\nprobabilities = "json"\nuser = "{instructions}{options}{state}"'
    )
    words = ['{"yes": 1, "no": 0}', closes, '{"yes": 0, "no": 1}']
    theirs.server.answer = lambda r: within_limit(r, words, 1 if theirs.number_of(r) == 2 else 9)
    assert [result["prediction"] for result in theirs.measure().attempt.raw] == ["no", None]
