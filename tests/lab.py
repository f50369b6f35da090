"""A workspace for a test, driven through the command line as a user would drive it."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from sealrun.cli import app
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.watchdog import process as watchdog
from sealrun.runners.agent import main

CHECKOUT = Path(__file__).parent.parent
TOY_SERVER = Path(__file__).with_name("parts") / "toy_server.py"
SECRET = "zq-sealed-text"
_QUESTIONS = (
    (
        {"type": "choice", "instructions": "Which?", "criteria": {"z": "Z", "a": "A", "m": None}},
        "a",
    ),
    ({"type": "noul", "instructions": "Is it?"}, "yes"),
    ({"type": "score", "instructions": "How much?", "criteria": ["low", "middle", "high"]}, 1),
)
_LABELS = {"choice": ["z", "a", "m"], "noul": ["no", "yes"], "score": ["0", "1", "2"]}


def make_items(count=12, cues=None, text=SECRET):
    """`cues` maps positions, counted from 1, to text that the toy server reacts to."""
    items = []
    for position in range(1, count + 1):
        question, expected = _QUESTIONS[position % 3]
        items.append(
            {
                "id": f"zq-id-{position}",
                "tier": ("easy", "standard", "judge", "hard")[position % 4],
                "split": "open" if position % 5 == 0 else "sealed",
                "state": f"{text} {position} {(cues or {}).get(position, '')}",
                "question": question,
                "labels": _LABELS[question["type"]],
                "expected": expected,
            }
        )
    return items


def toml_table(name, values):
    return f"\n[{name}]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in values.items())


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def steady_marks(row):
    """A board row's marks, but for the one that depends on what else this machine is doing."""
    return [mark for mark in row["marks"] if mark != "timing-disturbed"]


def without_strays(reaped):
    """Other workspaces may have left folders on this machine, which `reap` only mentions."""
    return [
        one
        for one in reaped
        if "of another workspace" not in one["found"] or not Path("/var/tmp", one["what"]).exists()
    ]


def read_lines(path):
    return (
        [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
    )


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def __getitem__(self, key):
        return self.json[key]

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def attempt(self):
        return Attempt(Path(self["dir"]))


@dataclass
class Attempt:
    path: Path

    @property
    def receipt(self):
        envelope = json.loads((self.path / "receipt.json").read_bytes())
        return json.loads(base64.b64decode(envelope["payload"]))["predicate"]

    @property
    def raw(self):
        return read_lines(self.path / "private" / "raw.jsonl")

    @property
    def steps(self):
        return [entry["step"] for entry in read_lines(self.path / "journal.jsonl")]

    def check(self, name):
        return [c for gate in self.receipt["gates"] for c in gate["checks"] if c["name"] == name][
            -1
        ]

    def out(self, name):
        with tarfile.open(self.path / "private" / "out.tar") as archive:
            return archive.extractfile(name).read()

    @property
    def seen(self):
        """The sealed texts that reached the toy server, in order."""
        requests = map(json.loads, self.out("seen.jsonl").splitlines())
        return [request["state"] for request in requests if SECRET in request["state"]]


class Lab:
    def __init__(self, root, *, init=True):
        self.root = root
        self.env = {"DOCKER_HOST": f"unix://{root}/no-engine"}
        self._processes = []
        if init:
            self.run("init", root)

    @property
    def workspace(self):
        return Workspace(self.root)

    def _arguments(self, arguments, as_json):
        return [*map(str, arguments), "--workspace", str(self.root), *["--json"] * as_json]

    def run(self, *arguments, expect=0, as_json=True):
        """Runs in this process. `expect=None` takes any exit status."""
        result = CliRunner().invoke(
            app, self._arguments(arguments, as_json), env=self.env, catch_exceptions=False
        )
        ran = Ran(result.exit_code, result.stdout, result.stderr)
        crashes = "".join(path.read_text() for path in self.root.glob("runs/*/*/private/crash.txt"))
        assert expect in (None, ran.status), f"exit {ran.status}\n{ran.text}\n{crashes}"
        return ran

    def reap(self, *options, expect=0):
        return without_strays(self.run("reap", *options, expect=expect)["reaped"])

    def start(self, *arguments, module="sealrun", env=None, **options):
        """Runs in a process of its own, for tests that signal or kill it."""
        process = subprocess.Popen(
            [sys.executable, "-m", module, *self._arguments(arguments, True)],
            env=os.environ | self.env | (env or {}),
            cwd=CHECKOUT,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self._processes.append(process)
        return process

    def finish(self, process, expect):
        stdout, stderr = process.communicate(timeout=200)
        assert expect in (None, process.returncode), f"exit {process.returncode}\n{stdout}{stderr}"
        return Ran(process.returncode, stdout, stderr)

    def seal(self, items=None, name="secret", *options):
        path = self.root.parent / f"{name}.jsonl"
        path.write_text("".join(json.dumps(item) + "\n" for item in items or make_items()))
        try:
            return self.run("seal", path, "--pool", name, *options)
        finally:
            path.unlink()

    def row(self, name="toy", *habits, top="", serve="", tables="", pool="secret", weights=False):
        """Writes a row for the toy server, and seals the default pool if that is not there."""
        folder = self.root / "rows" / name
        (folder / "server").mkdir(parents=True, exist_ok=True)
        shutil.copy(TOY_SERVER, folder / "server" / "server.py")
        if weights:
            (folder / "weights" / "part").mkdir(parents=True, exist_ok=True)
            (folder / "weights" / "model.bin").write_bytes(name.encode() * 1000)
            (folder / "weights" / "part" / "config.json").write_text("{}")
            tables += '\n[[weights]]\nname = "base"\npath = "weights"\n'
        command = json.dumps(["python3", "/code/server.py", *habits])
        (folder / "row.toml").write_text(
            f'pool = "{pool}"\n{top}\n[serve]\ncode = "server"\ncommand = {command}\n'
            f"port = 8000\n{serve}\n{tables}\n"
        )
        if pool == "secret" and not (self.root / "pools" / pool).exists():
            self.seal()
        return folder

    def add_to_row(self, name, text):
        with (self.root / "rows" / name / "row.toml").open("a") as file:
            file.write(f"\n{text}\n")

    def configure(self, text="", *, top=""):
        path = self.root / "sealrun.toml"
        path.write_text(f"{top}\n{path.read_text()}\n{text}\n")

    def add_node(self, name, settings):
        self.configure(toml_table(f"nodes.{name}", settings))

    def attempt(self, number, row="toy"):
        return Attempt(self.root / "runs" / row / f"{number:03}")

    def watchdogs(self):
        """The ids of the watchdogs that work in this workspace, and of their children."""
        found, root = [], str(self.root.resolve())
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                works_here = os.readlink(entry / "cwd").removesuffix(" (deleted)") == root
                if works_here and watchdog.__file__.encode() in (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
        return found

    def end_watchdogs(self):
        """As if this machine had been switched off."""
        while found := self.watchdogs():
            for pid in found:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def await_watchdogs(self):
        wait_for(lambda: not self.watchdogs() or time.sleep(0.1), "the watchdogs' end", 150)

    def clean_up(self):
        """End whatever a failed or deliberately killed attempt left on this machine."""
        from sealrun.runners.transports.local import LocalTransport

        for process in self._processes:
            process.kill()
            process.communicate()
        self.end_watchdogs()
        if not self.root.exists():
            return
        settings = (self.root / "sealrun.toml").read_text(errors="replace")
        for name in main.folders("/var/tmp"):
            if name.split("-")[1:2] and f'id = "{name.split("-")[1]}"' in settings:
                LocalTransport().agent_command(main.wipe, f"/var/tmp/{name}", "")
