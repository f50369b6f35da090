"""What the benchmarks share: a workspace with the benchmark's system, and a line of the table."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.lab import Attempt, Lab, make_items

HERE = Path(__file__).parent
SEALRUN = [sys.executable, "-m", "sealrun"]
GIB = 2**30


@dataclass(frozen=True)
class Figure:
    measure: str
    ours: str
    beside: str
    ratio: float | None
    target: str
    holds: bool


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_bytes: int
    output: str

    @property
    def attempt(self):
        return Attempt(Path(json.loads(self.output)["dir"]))


def timed(command, env=None):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.monotonic()
        # Through a small parent: a child of this large process would inherit its peak memory.
        peak = "import os, sys; _, s, u = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], "
        peak += "os.environ), 0); print(f'\\n{u.ru_maxrss}', file=sys.stderr); sys.exit(bool(s))"
        status = subprocess.run(
            [sys.executable, "-ISc", peak, *map(str, command)],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        ).returncode
        seconds = time.monotonic() - started
        output.seek(0), errors.seek(0)
        said, _, kibibytes = errors.read().rstrip().rpartition("\n")
        if status:
            sys.exit(f"{command} failed:\n{output.read()[-2000:]}{said[-3000:]}")
        return Timed(seconds, int(kibibytes) * 1024, output.read())


def median_seconds(command, times=5):
    return statistics.median(timed(command).seconds for _ in range(times))


class Bench(Lab):
    def system(self, name, *arguments, serve="", tables="", pool="items"):
        folder = self.root / "rows" / name
        shutil.copytree(HERE / "system", folder / "server", dirs_exist_ok=True)
        command = json.dumps(["python3", "/code/server.py", *map(str, arguments)])
        (folder / "row.toml").write_text(
            f'pool = "{pool}"\n[serve]\ncode = "server"\ncommand = {command}\nport = 8000\n'
            f'ready = "/"\n{serve}\n{tables}\n[pricing]\nbase_model = "google/gemma-4-31B-it"\n'
        )
        return folder

    def chat_system(self, name, server, *arguments, **options):
        row = self.system(name, *arguments, **options) / "row.toml"
        row.write_text('protocol = "chat"\n' + row.read_text().replace("server.py", server))
        return row.parent

    def items(self, count, name="items"):
        """Of about 900 bytes each, like those of a real draw."""
        self.seal(make_items(count, text="The parcel came late again. " * 28), name, "--public")

    def command(self, *arguments):
        return [*SEALRUN, *self._arguments(arguments, True)]

    def timed(self, *arguments):
        return timed(self.command(*arguments), self.env)


def peers_of(attempt):
    """Each peer's spans, as they were left in the sandbox."""
    try:
        return json.loads(attempt.out("peers.json"))
    except (OSError, KeyError):
        sys.exit(f"A peer failed:\n{(attempt.path / 'private/system.log').read_text()[-6000:]}")


def stage_seconds(attempt, *names):
    return sum(stage["seconds"] for stage in attempt.receipt["stages"] if stage["stage"] in names)
