"""The operator's reply to any attempt: right in a fresh clone, and never with a sealed item."""

import platform
import re

import pytest

from sealrun.manifests.errors import BadInput, NodeFailed, NotFetched, OverBudget
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.receipt import Gate
from sealrun.orchestrator.attempt import sandbox_target
from sealrun.orchestrator.gates import gpu, timing
from sealrun.orchestrator.gates.checks import as_refusal, check
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.redaction import redacted
from sealrun.orchestrator.render.reply import reply_to, reply_to_error
from sealrun.runners.agent.timing.client import Exchange
from tests.authors.replies import fences, prose
from tests.evidence.operator import clone, commit, committed, killed
from tests.formats.test_samples import SAMPLES, unpacked
from tests.harness import program, test_relayed_gates
from tests.harness.rows import watched_row
from tests.hostile import test_mock_faults
from tests.hostile.test_mock_faults import items, pool  # noqa: F401
from tests.lab import SECRET, Lab, make_items
from tests.orchestrator.test_hosted import hosted_row
from tests.parts.hosted import KEY, hosted_api
from tests.parts.needs import need_program

SEALED = re.compile("zq-")


def replied(lab, *command, expect):
    """The one that the command writes, which `reply` must give too."""
    file = lab.root.with_name("reply.md")
    ran = lab.run(*command, "--reply", file, expect=expect)
    reply = file.read_text()
    if "dir" in ran.json:
        assert lab.run("reply", command[1])["reply"] == reply
    assert not SEALED.search(reply)
    assert str(lab.root.parent) not in reply
    return reply


@pytest.mark.slow
def test_a_fresh_clone_gives_the_same_reply(lab):
    lab.row("toy", "before=import absent")
    crashed = replied(lab, "measure", "toy", expect=4)
    assert "No module named 'absent'" in fences(crashed)[-1]
    lab.row("toy", "one_based")
    said = lab.run("retry", "toy", "--why", "mended", expect=3).stderr
    assert "sealrun reply toy --attempt 2" in said
    commit(lab)
    other = clone(lab, "fresh")
    other.workspace.signing_key.unlink()
    assert not list(other.root.glob("runs/*/*/private"))
    assert other.run("reply", "toy", "--attempt", "1")["reply"] == crashed
    refused = other.run("reply", other.root / "runs/toy/002", as_json=False).stdout
    assert fences(refused, "toml") == ['[mapping]\nscore_keys = "one-based"\n']
    assert other.run("verify", other.root / "runs/toy/001")["verified"]
    assert "no attempt 3" in other.run("reply", "toy", "--attempt", "3", expect=2).stderr


def test_a_server_that_echoes_items_in_errors_and_logs_gets_none_into_a_reply(lab):
    lab.seal(make_items(12, {2: "!500", 3: "!500", 4: "!500"}))
    lab.row("toy", "echo")
    reply = replied(lab, "measure", "toy", expect=4)
    assert SECRET in (lab.attempt(1).path / "private" / "system.log").read_text()
    assert "failed during the run**: three failures in a row" in reply
    assert "```" not in reply
    commit(lab)
    assert SECRET.encode() not in committed(lab)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cues", "habit", "status", "said"),
    [
        ({3: "!die"}, "echo", 4, "the system died"),
        ({3: "!500", 5: "!422"}, "echo", 0, "answered 10, refused 1 and failed 1"),
        # It dies, with the item in its traceback, when that is asked again.
        (
            {},
            "before=R = reply_to; S = []; reply_to = lambda b: (print(b, flush=True), os._exit(1)) "
            "if b in S and b'zq-' in b else (S.append(b), R(b))[1]",
            0,
            "was measured",
        ),
    ],
)
def test_nothing_after_the_first_item_is_quoted(lab, cues, habit, status, said):
    lab.seal(make_items(12, cues))
    lab.row("toy", habit)
    reply = replied(lab, "measure", "toy", expect=status)
    assert said in reply
    assert "```" not in reply


@pytest.mark.slow
def test_a_killed_and_resumed_run_is_not_blamed_and_not_quoted(lab):
    lab.row("toy", "echo")
    killed(lab, "after:stream", "measure", "toy")
    assert "has no receipt yet" in lab.run("reply", "toy", expect=2).stderr
    lab.reap()
    reply = lab.run("reply", "toy")["reply"]
    assert "nothing against the submission" in reply
    assert "was measured" in replied(lab, "measure", "toy", "--resume", expect=0)


@pytest.mark.slow
def test_a_harnesss_error_is_not_quoted(lab, monkeypatch):
    program.use(monkeypatch)
    program.seal(lab, cues={2: "!fails"})
    watched_row(lab)
    assert "during the run" in replied(lab, "measure", "toy", expect=4)

    def fails(port, task, sample, epoch):
        raise ValueError(sample)

    monkeypatch.setattr(program, "_credit", fails)
    reply = replied(lab, "measure", "toy", "--again", "once more", expect=4)
    assert "on sealrun's side" in reply


def test_an_error_that_came_of_opening_the_pool_is_not_quoted(lab):
    lab.row(tables='[expected_refusals]\nitems = [{id = "zq-id-2", position = 1}]')
    assert "zq-id-2" in lab.run("measure", "toy", expect=2).stderr
    assert "was not run" in replied(lab, "measure", "toy", expect=2)
    lab.row(serve="prot = 1")
    assert "rows/toy/row.toml: line 7" in replied(lab, "smoke", "toy", expect=2)


def test_an_api_that_has_had_items_is_not_quoted_again(tmp_path, short_waits):
    lab = Lab(tmp_path / "workspace")
    lab.env["THEIR_KEY"] = KEY
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api)
        api.fault = lambda _: (200, {"kept": "nothing so far"})
        assert "nothing so far" in replied(lab, "smoke", "theirs", "--draft", expect=3)
        api.fault = lambda _: None
        replied(lab, "measure", "theirs", expect=0)
        hosted_row(lab, api, "sibling")
        api.fault = lambda _: (200, {"kept": f"{SECRET} 1"})
        reply = replied(lab, "smoke", "sibling", expect=3)
    assert SECRET in (lab.root / "runs/sibling/001/private/gate-smoke.json").read_text()
    assert lab.run("verify", lab.root / "runs/sibling/001")["verified"]
    commit(lab)
    assert SECRET.encode() not in committed(lab)
    assert "`answers-every-type`" in reply
    assert "may have been sent sealed items before" in reply


@pytest.mark.slow
def test_a_crash_at_the_hold_shows_the_log_and_leaves_no_trace(lab):
    lab.row("toy", "before=R = reply_to; reply_to = lambda b: 1 / 0 if b'Ticket' in b else R(b)")
    reply = replied(lab, "measure", "toy", expect=3)
    assert "ZeroDivisionError" in fences(reply)[-1]
    assert lab.attempt(1).receipt["failed_checks"] == ["still-answers"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "said"),
    [
        (NodeFailed("gpu-7.internal does not answer"), "on sealrun's side or the machine's"),
        (RuntimeError("gpu-7.internal"), "on sealrun's side or the machine's"),
        (NotFetched("https://gpu-7.internal/v2/x has no such image"), "[hidden] has no such image"),
    ],
)
def test_our_faults_are_not_the_authors_and_name_no_machine(lab, monkeypatch, error, said):
    def fails(*_):
        raise error

    lab.row()
    lab.add_node("local", {"kind": "local", "package_index": "https://gpu-7.internal/simple"})
    monkeypatch.setattr(sandbox_target, "deliver", fails)
    reply = replied(lab, "smoke", "toy", expect=4)
    assert said in reply.replace("https://", "")
    assert "gpu-7" not in reply
    assert "Fix" not in reply


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_an_attempt_of_an_earlier_release_has_a_reply(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "workspace")
    refused, measured = (lab.run("reply", lab.attempt(n).path)["reply"] for n in (1, 2))
    assert all(words in refused for words in ("was refused", "Sent:", "**Fix:** Declare"))
    assert "was measured" in measured


def test_what_names_the_machine_is_taken_out(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "node", lambda: "desk-3")
    for name, value in {
        "HOME": "/home/operator-1",
        "LOGNAME": "operator-1",
        "PIP_NO_INDEX": "true",
        "HF_TOKEN": "hf_abcdef",
        "HTTPS_PROXY": "http://me:word@proxy.internal:3128",
    }.items():
        monkeypatch.setenv(name, value)
    text = "operator-1@desk-3 /home/operator-1/a/b: hf_abcdef by proxy.internal, /tmp/x true"
    assert redacted(text) == "[hidden]@[hidden] [hidden]: [hidden] by [hidden], /tmp/x true"
    (tmp_path / "sealrun.toml").write_text('[nodes.own]\nkind = "ssh"\nhost = "gpu-7"')
    for error, said in [
        (BadInput("gpu-7 takes no such row"), "[hidden] takes no such row"),
        (BadInput("is odd", place=tmp_path / "sealrun.toml"), "on sealrun's side"),
        (BadInput("is odd", place="/srv/board/x", hint="Tell @octocat"), ".../x: is odd"),
        (BadInput("is odd", hint='Add swap = "x" under [waivers].'), "ask the operator"),
        (OverBudget("USD 99 are spent"), "ask the operator"),
    ]:
        reply = reply_to_error("@octocat`\n# x", error, hide=tmp_path)
        assert said in reply
        assert "board/" not in reply
        assert "@" not in prose(reply)


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    need_program("bwrap")
    lab = Lab(tmp_path_factory.mktemp("refused") / "workspace")
    lab.row("toy", "one_based")
    yield lab.workspace, AttemptFolder(lab.run("smoke", "toy", expect=3).attempt.path)
    lab.clean_up()


@pytest.fixture
def reply_for(refused, monkeypatch):
    """As if the attempt had ended in these checks."""
    receipt = refused[1].receipt(refused[0].public_key)

    def of(checks):
        ended = receipt.replace(gates=[Gate(name="smoke", checks=checks)])
        monkeypatch.setattr(AttemptFolder, "receipt", lambda *_: ended)
        reply = reply_to(*refused)
        assert not re.search(r"private/|`sealrun |`retry|--lease|--max-tokens|\[waivers]", reply)
        assert "@" not in prose(reply)
        assert len(reply) < 12_000
        return reply

    return of


def assert_useful(reply, checks):
    failed = [one for one in checks if not one.passed]
    assert failed
    for one in failed[:5]:
        assert f"### `{one.name}`" in reply
        assert one.evidence["exchange"]["request"]
        assert ("[waivers]" in one.mend) <= ("ask the operator for a waiver" in reply)
    assert all(words in reply for words in ("Sent:", "Came back", "**Fix:** "))


@pytest.mark.slow
@pytest.mark.parametrize("fault", test_mock_faults.CAUGHT.split())
def test_each_fault_of_the_mock_gets_a_reply(reply_for, pool, fault):  # noqa: F811
    with test_mock_faults.asking(fault) as ask:
        checks = protocol_of(test_mock_faults.ROW, pool).gates.smoke_checks(ask, None)
    assert_useful(reply_for(checks), checks)


_LACKS = test_relayed_gates.test_a_server_that_lacks_a_need_fails_its_check.pytestmark[0].args[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "habit"),
    [
        *(case[:2] for case in _LACKS),
        (test_relayed_gates.STREAMS, "no_usage"),
        (test_relayed_gates.STREAMS | {"max_tokens": 64}, "unlimited|says=" + "word " * 99),
        (test_relayed_gates.STREAMS | {"max_tokens": 640}, "context=600"),
    ],
)
def test_each_lack_of_a_chat_server_gets_a_reply(reply_for, body, habit):
    protocol = test_relayed_gates.protocol_for(body)
    with test_relayed_gates.asking(protocol.path, *habit.split("|")) as ask:
        checks = protocol.gates.smoke_checks(ask, None)
    assert_useful(reply_for(checks), checks)


def test_a_servers_reply_stays_text(reply_for, pool):  # noqa: F811
    body = "\n```\n~~~\n@octocat <b>\x1b\u202e model not found\r````".encode() * 500
    serve = test_mock_faults.ROW.serve.model_copy(update={"model": "@octocat `x"})
    row = test_mock_faults.ROW.model_copy(update={"serve": serve})
    checks = protocol_of(row, pool).gates.smoke_checks(
        lambda requests: [Exchange(400, body, 1) for _ in requests], None
    )
    reply = reply_for(checks)
    assert len(fences(reply)) == 3
    assert reply.replace("\n", "").isprintable()


def test_a_frameworks_page_for_a_crash_is_not_offered_as_a_refusal():
    assert as_refusal(500, b"", b'{"detail": "Internal Server Error"}') == ""
    assert 'text = "prompt is too long"' in as_refusal(500, b"", b'{"error": "prompt is too long"}')


def test_what_only_the_operator_may_set_says_so(reply_for):
    on_cpu = gpu.used_check([], None)
    too_dear = check("fits-budget", ["needs USD 20"], "", "Raise the budget.")
    too_slow = check("fits-lease", ["needs 9,000 s"], "", timing.LONGER_LEASE)
    for failed in (on_cpu, too_dear, too_slow):
        assert "ask the operator" in reply_for([failed])
    others = [check(f"probe:{n}", ["odd"], "", "Mend it.") for n in range(7)]
    reply = reply_for([check("no-swap", ["it has swap"], "", "Run swapoff."), *others])
    assert "swap" not in reply
    assert "Also failed: `probe:5, probe:6`" in reply
