"""A bare repository, on which the workflows' own `run` lines run, each job in a fresh clone."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.evidence.operator import PRICED, commit, git
from tests.lab import CHECKOUT, TOY_SERVER, Lab

_WHERE = {"GITHUB_SERVER_URL": "https://forge.invalid", "GITHUB_REPOSITORY": "a/board"}
PULLS = "https://forge.invalid/a/board/pull"


def toy(*habits, top="", tables=""):
    """A submission's files. Its habits make it a system of its own."""
    command = json.dumps(["python3", "/code/server.py", *habits])
    return {
        "row.toml": f'{top}\n[serve]\ncode = "server"\ncommand = {command}\nport = 8000\n'
        f'[[weights]]\nname = "base"\npath = "weights"\n{PRICED}{tables}\n',
        "server/server.py": TOY_SERVER.read_text(),
        "weights/model.bin": repr((habits, top)),
    }


@dataclass
class Job:
    # None if its machine was lost.
    passed: bool | None
    log: str
    summary: str
    clone: Path


class Forge:
    def __init__(self, operator):
        self.operator, self.home = operator, operator.root.parent
        self.remote, self._jobs, self._pulls = self.home / "remote.git", 0, {}
        git(self.home, "init", "-q", "--bare", "-b", "main", self.remote)
        git(operator.root, "init", "-q", "-b", "main")
        names = operator.run("init", "--github")["secrets"]
        self.secrets = {
            name: (operator.root / file).read_text() if file else operator.env.get(name, "")
            for name, file in names.items()
        }
        commit(operator)
        git(operator.root, "remote", "add", "origin", self.remote)
        git(operator.root, "push", "-qu", "origin", "main")
        (self.home / "bin").mkdir()
        module = '"$([ -n "$KILL_AT" ] && echo tests.crashing || echo sealrun)"'
        (program := self.home / "bin" / "sealrun").write_text(
            f'#!/bin/sh\nPYTHONPATH="{CHECKOUT}" exec "{sys.executable}" -m {module} "$@"\n'
        )
        program.chmod(0o755)

    def clone(self):
        self._jobs += 1
        git(self.home, "clone", "-q", self.remote, root := self.home / f"clone-{self._jobs}")
        return root

    def propose(self, account, name, files):
        """Pushes a branch, and gives its name. A path that starts with / is from the top."""
        root, branch = self.clone(), f"{account}-{len(self._pulls) + 1}"
        for path, text in files.items():
            file = root / (path[1:] if path[0] == "/" else f"submissions/{account}/{name}/{path}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        git(root, "add", "-A")
        git(root, "commit", "-qm", f"Submit {name}")
        git(root, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        self._pulls[branch] = account, len(self._pulls) + 1
        return branch

    def merge(self, branch):
        root, (account, number) = self.clone(), self._pulls[branch]
        subject = f"Merge pull request #{number} from {account}/{branch}"
        git(root, "merge", "-q", "--no-ff", "-m", subject, f"origin/{branch}")
        git(root, "push", "-q")

    def review(self, branch):
        context = {
            "github.base_ref": "main",
            "github.event.pull_request.head.sha": git(self.remote, "rev-parse", branch).strip(),
            "github.event.pull_request.user.login": self._pulls[branch][0],
        }
        return self._run("review", "review", context)

    def scheduled(self, job, kill_at=None):
        secrets = {f"secrets.{name}": value for name, value in self.secrets.items()}
        return self._run("board", job, secrets | {"github.ref": "main"}, kill_at)

    def _steps(self, root, job, context):
        """Of GitHub's own actions only the checkout has a part here, and sealrun is installed."""

        def filled(values, known=context):
            # An expression that the job does not have, such as a secret, is an error.
            return {
                k: re.sub(r"\$\{\{ (.*?) }}", lambda at: known[at[1]], str(v))
                for k, v in values.items()
            }

        for step in job["steps"]:
            if step.get("uses", "").startswith("actions/checkout@"):
                git(root, "checkout", "-q", filled(step["with"])["ref"])
            elif step.get("uses", "").startswith("./"):
                action = yaml.safe_load((root / step["uses"] / "action.yml").read_text())
                given = dict.fromkeys(action["inputs"], "") | filled(step.get("with", {}))
                inputs = {f"inputs.{name}": value for name, value in given.items()}
                (keys,) = (one for one in action["runs"]["steps"] if one.get("name") == "Keys")
                yield keys, filled(keys["env"], inputs)
            elif "run" in step:
                yield step, filled(job.get("env", {}) | step.get("env", {}))

    def _run(self, workflow, name, context, kill_at=None):
        root = self.clone()
        file = root / ".github" / "workflows" / f"sealrun-{workflow}.yml"
        (temp := root.with_suffix(".temp")).mkdir()
        env = os.environ | {
            "PATH": f"{self.home / 'bin'}:{os.environ['PATH']}",
            "DOCKER_HOST": self.operator.env["DOCKER_HOST"],
            "GIT_CONFIG_GLOBAL": os.devnull,
            **_WHERE,
            "RUNNER_TEMP": str(temp),
        }
        for variable in ("GITHUB_ENV", "GITHUB_STEP_SUMMARY"):
            (temp / variable).touch()
            env[variable] = str(temp / variable)
        passed, log = True, ""
        for step, own in self._steps(root, yaml.safe_load(file.read_text())["jobs"][name], context):
            if passed or "if" in step:
                env |= dict(
                    line.split("=", 1) for line in (temp / "GITHUB_ENV").read_text().split()
                )
                own["KILL_AT"] = kill_at if kill_at and "campaign" in step["run"] else ""
                line = ["bash", "-eo", "pipefail", "-c", step["run"]]
                done = subprocess.run(line, cwd=root, env=env | own, capture_output=True, text=True)
                log += f"$ {step['run']}\n{done.stdout}{done.stderr}"
                if done.returncode in (-9, 137):
                    # The machine goes, with its watchdog and all that was not pushed.
                    Lab(root, init=False).end_watchdogs()
                    shutil.rmtree(root)
                    return Job(None, log, "", root)
                passed &= done.returncode == 0
        return Job(passed, log, (temp / "GITHUB_STEP_SUMMARY").read_text(), root)

    def reader(self):
        """A fresh clone with the keys."""
        lab = Lab(self.clone(), init=False)
        lab.env = self.operator.env | _WHERE
        for key in self.operator.root.glob("keys/*.key"):
            shutil.copy(key, lab.root / "keys")
        return lab


def queue(lab):
    return {one["row"]: one for one in lab.run("status")["queue"]}


def states(lab):
    return {row: one["state"] for row, one in queue(lab).items()}


def submit(lab, name, files, *options):
    folder = write(lab.root.parent / "sent" / name, files)
    return lab.run("accept", folder, "--by", "author-1", *options)


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder
