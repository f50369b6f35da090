"""`check`, by an author who has only a folder and the published pool.json."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from sealrun.orchestrator.commands.check import check
from sealrun.runners.agent import main
from sealrun.runners.agent.probes import machine
from tests.authors.replies import apply, fences, prose
from tests.harness import program
from tests.harness.rows import watched_row
from tests.harness.test_judge import Judge
from tests.lab import SECRET, Lab, make_items, wait_for
from tests.orchestrator.test_chat import chat_items, chat_row
from tests.orchestrator.test_hosted import hosted_row
from tests.parts.chat_api import chat_api
from tests.parts.hosted import KEY, hosted_api
from tests.parts.wheels import package_index, write_wheel

LONG_POOL = make_items(12, {5: "x" * 60_000})


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Author:
    """The operator's lab makes the pool and the row. The author gets a copy of those alone."""

    def __init__(self, lab, home):
        self.lab, self.home = lab, home
        self.folder, self.pool = home / "my models" / "demo", home / "published.json"
        self.row, self.reply_file = self.folder / "row.toml", home / "reply.md"

    def takes(self, row="toy", pool="secret"):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.lab.root / "rows" / row, self.folder)
        shutil.copy(self.lab.root / "pools" / pool / "pool.json", self.pool)
        return self

    @property
    def command(self):
        return "check", self.folder, "--pool", self.pool, "--reply", self.reply_file

    def check(self, *options, expect=0):
        before = listing(self.folder), listing(self.lab.root)
        self.ran = self.lab.run(*self.command, *options, expect=expect)
        assert (listing(self.folder), listing(self.lab.root)) == before
        self.left_nothing()
        reply = self.reply_file.read_text()
        assert str(self.home.parent) not in reply
        assert "private/" not in reply
        return reply

    def left_nothing(self):
        assert not [*(self.home / "tmp").iterdir(), *self.home.glob("state/*")]


@pytest.fixture
def author(lab, tmp_path, monkeypatch):
    made = Author(lab, tmp_path / "home")
    (made.home / "tmp").mkdir(parents=True)
    run = lab.run

    def at_home(*arguments, **more):
        with pytest.MonkeyPatch.context() as patch:
            if arguments[0] == "check":
                patch.setattr(tempfile, "tempdir", str(made.home / "tmp"))
                patch.setenv("XDG_STATE_HOME", str(made.home / "state"))
            return run(*arguments, **more)

    monkeypatch.setattr(lab, "run", at_home)
    monkeypatch.chdir(lab.root)
    return made


def test_a_refused_row_passes_with_the_lines_of_its_reply(lab, author):
    lab.seal(LONG_POOL)
    habits = "one_based", "no_usage", "noul_field=p_yes", "refuses_with=400"
    lab.row("toy", *habits, top='node = "rented"', pool="another", weights=True)
    reply = author.takes().check(expect=3)
    assert (author.ran["checked"], author.ran["reply"]) == (True, reply)
    assert len(author.ran["failed_checks"]) == reply.count("Sent:") == 4
    assert '"probabilities": {"1":' in reply
    assert "ask the operator for a waiver" in reply
    assert "[waivers]" not in reply
    assert reply.startswith("**`demo` was refused** by the smoke gate")
    apply(reply, author.row)
    author.pool = author.pool.rename(author.home / "pool.json").parent
    assert "passed every gate" in author.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habit", "tables", "failed"),
    [
        ("list", '[mapping]\nscore_keys = "one-based"', "score-keys-are-indices"),
        ("delay=0.05", '[limits]\nlease = "2m"', "fits-lease"),
        ("delay=0.02", '[limits]\nmedian_latency = "5ms"', "latency-limit"),
        (
            "before=R = reply_to; reply_to = lambda b: "
            "(400, {'error': 'No such size'}) if 4000 < len(b) < 9000 else R(b)",
            "",
            "answers-timed-requests",
        ),
    ],
)
def test_the_line_of_each_gate_mends_the_row(lab, author, habit, tables, failed):
    lab.seal(make_items(3000, {5: "x" * 40_000, 6: "x" * 6_000}))
    lab.row("toy", habit, tables=tables)
    reply = author.takes().check(expect=3)
    assert author.ran["failed_checks"] == lab.run("smoke", "toy", expect=3)["failed_checks"]
    assert author.ran["failed_checks"] == [failed]
    apply(reply, author.row)
    author.check()


_ANSWERS_GET = "Handler.do_GET = lambda h: h.send(200, json.dumps({}).encode())"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habits", "line"),
    [
        (["route=/systemone"], 'route = "/systemone"'),
        (
            [
                "route=/decide",
                "before=" + _ANSWERS_GET.format({"/x": {"post": 1}, "/decide": {"post": 1}}),
            ],
            'route = "/decide"',
        ),
        (
            [
                "before=R = reply_to; reply_to = lambda b: R(b) if b'org/m-1' in b else "
                "(404, {'error': 'No such model'}); " + _ANSWERS_GET.format([{"id": "org/m-1"}])
            ],
            'model = "org/m-1"',
        ),
    ],
)
def test_the_reply_names_the_route_or_the_model_that_the_server_has(lab, author, habits, line):
    lab.row("toy", *habits)
    reply = author.takes().check(expect=3)
    assert line in fences(reply, "toml")[0]
    assert "The end of its output" not in reply
    apply(reply, author.row)
    author.check()


@pytest.mark.slow
def test_a_chat_pool_with_many_at_once_and_its_own_scorer(lab, author):
    (lab.root / "mine.py").write_text("def score(answer, target):\n    return answer == target\n")
    lab.seal(chat_items({}), "chat", "--scorer=mine.py", "--concurrency=4", "--max-tokens=64")
    chat_row(lab, "no_usage")
    reply = author.takes(pool="chat").check(expect=3)
    assert '"delta": {' in reply
    assert "tale" not in reply
    apply(reply, author.row)
    author.check()
    lab.row()
    assert "holds chat items" in author.takes(pool="chat").check(expect=2).lower()


@pytest.mark.slow
def test_a_harness_pool_needs_neither_its_harness_nor_its_judge(lab, author, tmp_path):
    with pytest.MonkeyPatch.context() as patch, chat_api(tmp_path / "api") as server:
        program.use(patch)
        Judge(lab, server).seal()
    watched_row(lab)
    assert "passed every gate" in author.takes(pool="task").check()
    watched_row(lab, "refuses=chat")
    assert "provide a chat template" in author.takes(pool="task").check(expect=3)


def test_a_hosted_row_is_checked_only_with_its_key(lab, author, tmp_path, short_waits):
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api, "toy", tables="")
        assert "was not checked here" in author.takes().check(expect=2)
        assert not author.ran["checked"]
        lab.env["THEIR_KEY"] = KEY
        assert "passed every gate" in author.check("--sandbox", "bubblewrap")
        api.fault = lambda _: 401
        reply = author.check(expect=4)
    assert "its API could not be asked" in reply
    assert "status 401" in reply
    assert not author.ran["checked"]


def test_without_a_gpu_the_row_is_not_checked_and_not_blamed(lab, author, monkeypatch):
    here = machine.describe()
    here.gpus.clear()
    monkeypatch.setattr(machine, "describe", lambda: here)
    lab.row(tables='[hardware]\ngpu = "H100"')
    reply = author.takes().check(expect=2)
    assert (author.ran["checked"], author.ran["status"]) == (False, "not-checked")
    assert all(words in reply for words in ("was not checked here", "1 x H100", "nothing against"))
    assert "Fix" not in reply
    found = check(author.folder, author.pool)
    assert (found.exit_status, found.was_checked, found.reply) == (2, False, reply)


def test_a_pool_whose_task_is_not_installed_is_no_fault_of_the_rows(lab, author):
    lab.row()
    record = json.loads(author.takes().pool.read_text())
    record["task"] |= {"name": "estimates", "package": "sealrun-estimates"}
    author.pool.write_text(json.dumps(record))
    reply = author.check(expect=2)
    assert "was not checked here" in reply
    assert "Install the package sealrun-estimates" in author.ran.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot = 1", "row.toml: line 7: serve.prot: is not a known key"),
        ("model = @octocat", "row.toml, line 7, column 9: is not valid TOML"),
        ('[[weights]]\nname = "w"\npath = "absent"', "absent: cannot be read as a folder"),
        ('[[weights]]\nname = "w"\npath = "../../far/away"', "cannot be read as a folder"),
        ('[waivers]\nswp = "why"', "Did you mean 'swap'?"),
    ],
)
def test_bad_input_gets_a_reply(lab, author, text, said):
    lab.row(serve=text)
    reply = author.takes().check(expect=2)
    assert "cannot be run as it is" in reply
    assert said in fences(reply)[0]
    assert "sealrun-check-" not in reply + author.ran.text


def test_a_wrong_path_is_named(lab, author):
    lab.row()
    author.takes().row.unlink()
    assert "row.toml: does not exist" in author.check(expect=2)
    author.pool.write_text("{}")
    assert "nothing against it" in author.check(expect=2)
    assert "that the board publishes" in author.ran.stderr


def test_a_crash_shows_the_end_of_the_output_as_text(lab, author):
    said = r"print('early\n' * 30 + '```\n@octocat \x1b[2J\u202e\n' + 'x' * 9000); import absent"
    lab.row("toy", f"before={said}")
    reply = author.takes().check(expect=4)
    assert "did not start" in reply
    assert "No module named 'absent'" in fences(reply)[-1]
    assert "@octocat" in fences(reply)[-1]
    assert "@" not in prose(reply)
    assert len(reply) < 2000
    assert reply.replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_server_on_another_port_or_without_a_program(lab, author):
    lab.row(tables='[limits]\nstart_timeout = "3s"')
    author.takes().row.write_text(author.row.read_text().replace("port = 8000", "port = 8001"))
    assert "Set port = 8000 under" in author.check(expect=4)
    author.row.write_text(author.row.read_text().replace('"python3"', '"absent"'))
    assert "Check `command`" in author.check(expect=4)


@pytest.mark.slow
def test_a_build_uses_pips_index_and_does_not_name_it(lab, author, tmp_path):
    write_wheel(tmp_path / "wheels", "helper", {"helper.py": ""})
    with package_index(tmp_path / "wheels", "127.0.0.2") as index:
        lab.env["PIP_INDEX_URL"] = index.url
        lab.row(tables='[build]\ninstall = ["pip install helper"]')
        author.takes().check()
        lab.row(tables='[build]\ninstall = ["pip install helper==2"]')
        reply = author.takes().check(expect=4)
    assert "could not be set up" in reply
    assert "No matching distribution found for helper==2" in reply
    assert "Looking in indexes: [hidden]" in reply
    assert "127.0.0.2" not in reply


@pytest.mark.slow
def test_weights_that_differ_from_their_manifest(lab, author):
    lab.row(weights=True)
    lab.run("pin", "toy")
    (author.takes().folder / "weights" / "model.bin").write_text(SECRET)
    reply = author.check(expect=3)
    assert "changed in models/base: model.bin" in reply
    assert "delete `MODEL_MANIFEST.json`" in reply
    author.row.write_text(author.row.read_text() + 'exclude = ["part/"]')
    assert "Delete `MODEL_MANIFEST.json`" in author.check(expect=2)
    (author.folder / "MODEL_MANIFEST.json").unlink()
    author.check()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_reply_and_nothing_else(lab, author, number):
    lab.row("toy", "delay=60")
    home = author.takes().home
    env = {"TMPDIR": str(home / "tmp"), "XDG_STATE_HOME": str(home / "state")}
    process = Lab.start(lab, *author.command, env=env)
    (journal,) = wait_for(lambda: list(home.glob("tmp/*/runs/*/001/journal.jsonl")), "a start")
    wait_for(lambda: '"step":"smoke"' in journal.read_text().replace(" ", ""), "the smoke gate")
    tag = json.loads(journal.read_text().split("\n")[0])["data"]["rental"]["tag"]
    os.kill(process.pid, number)
    assert lab.finish(process, 130)["status"] == "interrupted"
    assert "was stopped" in Path(author.reply_file).read_text()
    author.left_nothing()
    assert tag not in main.folders("/var/tmp")
