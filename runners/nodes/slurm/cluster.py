"""Asking a Slurm cluster, and reading its answers. No answer is never an empty one."""

import base64
import math
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from sealrun.manifests.errors import ProviderFailed, ProviderRefused, StillNeeded
from sealrun.manifests.evidence.rentals import MachineNeeds, Tag
from sealrun.manifests.inputs.settings import SlurmSettings
from sealrun.runners.providers.credentials import account_name
from sealrun.runners.transports.base import FROM_MEMORY, agent_archive
from sealrun.runners.transports.slurm import SubmitHost

# Any other state, also one that is new to us, may still hold or get a node.
ENDED = {
    "COMPLETED": "completed, which it does only on finding its folder gone",
    "CANCELLED": "cancelled",
    "TIMEOUT": "ended by its time limit",
    "FAILED": "failed",
    "PREEMPTED": "preempted",
    "OUT_OF_MEMORY": "ended for lack of memory",
    "DEADLINE": "dropped from the queue",
    "BOOT_FAIL": "ended, because its node did not boot",
    "NODE_FAIL": "ended, because its node failed",
}
# The name comes last, because it may hold anything. Lines without the mark are a login script's.
_MARK = "sealrun-job|"
_FORMAT = _MARK + "%i|%T|%L|%h|%P|%N|%r|%j"
_COMMAND_S = 60
_NOT_FOUND = 127
# Before this release, OverSubscribe=NO meant --exclusive. Since, only that no CPU is shared.
_SHOWS_EXCLUSIVE = (26, 5)
# TOPO keeps other jobs off the node's whole switch. USER and MCS let some of them in.
_WHOLE_NODE = {"NODE": True, "TOPO": True, "NO": False, "USER": False, "MCS": False}


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    time_left: str
    oversubscribe: str
    partition: str
    node: str
    reason: str
    name: str

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def seconds_left(self) -> int | None:
        """None if it has no time limit."""
        found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", self.time_left)
        if not found:
            return None
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@dataclass(frozen=True)
class Grant:
    """What a running job was given. None is what Slurm did not show."""

    version: tuple[int, int] | None
    exclusive: str | None
    # Being exclusive, it may have more than it asked for.
    gpus: int

    @classmethod
    def read(cls, details: str, version: str, gres: str) -> Self:
        release = re.search(r"^slurm\S* (\d+)\.(\d+)", version, re.M)
        exclusive = re.search(r"^ *OverSubscribe=\S+ Exclusive=(\S+)", details, re.M)
        kind = re.escape(gres.partition(":")[0])
        lists = re.findall(rf"[=,]{kind}(?::[^(,\s]*)?\(IDX:(\d[\d,-]*)\)", details)
        spans = [span.split("-") for numbers in lists for span in numbers.split(",")]
        return cls(
            (int(release[1]), int(release[2])) if release else None,
            exclusive[1] if exclusive else None,
            len({n for span in spans for n in range(int(span[0]), int(span[-1]) + 1)}),
        )

    def is_whole_node(self, oversubscribe: str) -> bool | None:
        if oversubscribe != "NO":
            return False
        if self.exclusive:
            return _WHOLE_NODE.get(self.exclusive)
        return True if self.version and self.version < _SHOWS_EXCLUSIVE else None


class Cluster:
    def __init__(self, host: SubmitHost, settings: SlurmSettings) -> None:
        self._host, self._settings = host, settings

    def _ask(self, program: str, *arguments: str, stdin: bytes = b"") -> str:
        """Slurm's own words go into the hint, which is shown and never published."""
        # Bounded where it runs: sbatch may go on trying long after its caller has died.
        command = self._host.command("timeout", "-s", "KILL", str(_COMMAND_S), program, *arguments)
        status, output, errors = self._host.transport.run(command, stdin)
        if status == _NOT_FOUND:
            hint = "Set the node's `programs` to the folder that holds it, or give a `login` host."
            raise StillNeeded(f"Slurm's {program} was not found", hint=hint)
        if status:
            said = " ".join(errors.decode(errors="replace").split())[-300:]
            raise ProviderFailed(
                f"Slurm's {program} failed with status {status}", hint=f"It said: {said}"
            )
        return output.decode(errors="replace")

    @cached_property
    def account(self) -> str:
        """The same from every login host of one cluster."""
        pattern = r"^(?:ClusterName|SlurmctldHost\[0\]) *= (.+)$"
        cluster = re.findall(pattern, self._ask("scontrol", "show", "config"), re.M)
        user = self._ask("id", "-u").split()[-1:]
        if not cluster or not user:
            raise ProviderFailed("Slurm's scontrol did not name the cluster")
        return account_name("slurm", " ".join(cluster + user))

    def _squeue(self, *filters: str) -> list[Job]:
        output = self._ask("squeue", "--all", f"--format={_FORMAT}", *filters)
        rows = [line.split("|", 8)[1:] for line in output.splitlines() if line.startswith(_MARK)]
        if not rows or rows[0][0] != "JOBID" or any(len(row) != 8 for row in rows):
            raise ProviderFailed("Slurm's squeue did not answer with a list of jobs")
        return [Job(*row) for row in rows[1:]]

    def own_jobs(self, named: Tag | None = None) -> list[Job]:
        """With those that ended in the last few minutes."""
        return self._squeue("--me", "--states=all", *([f"--name={named}"] if named else []))

    def neighbours(self, job: Job) -> int:
        """The other running jobs on its node, as far as Slurm shows them to this user."""
        running = self._squeue("--states=RUNNING", f"--nodelist={job.node}")
        return sum(other.id != job.id for other in running)

    def grant_of(self, job: Job) -> Grant:
        details = self._ask("scontrol", "--details", "show", "job", job.id)
        return Grant.read(details, self._ask("scontrol", "--version"), self._settings.gres)

    def _terms(self, needs: MachineNeeds, lease_s: float) -> list[str]:
        settings, minutes = self._settings, math.ceil(lease_s / 60)
        chosen = settings.model_dump(
            include={"partition", "account", "qos", "constraint", "reservation", "exclude"},
            exclude_none=True,
        )
        return [
            *(f"--{option}={value}" for option, value in chosen.items()),
            *([f"--gres={settings.gres}:{needs.gpus}"] if needs.gpus else []),
            *("--nodes=1", "--ntasks=1", "--exclusive", "--mem=0", f"--time={minutes}"),
            # A second run of the script would be a node that no journal knows of.
            "--no-requeue",
            *("--output=/dev/null", "--error=/dev/null", "--chdir=/", "--export=ALL"),
        ]

    def try_out(self, needs: MachineNeeds, lease_s: float) -> None:
        """Whether Slurm would take such a job. Nothing is queued."""
        _ = self.account  # If Slurm answers this, a failure below is a refusal.
        try:
            self._ask("sbatch", "--test-only", *self._terms(needs, lease_s), "--wrap=true")
        except ProviderFailed as error:
            raise ProviderRefused(
                "Slurm would not take the job",
                hint=f"{error.mend}. Check the node's settings, and the row's lease and hardware.",
            ) from error

    def submit(self, tag: Tag, folder: str, needs: MachineNeeds, lease_s: float) -> str:
        """Sent once. After any failure, the job may exist all the same."""
        # If the controller dies, Slurm itself drops the job once it can no longer start in time.
        deadline = math.ceil(self._settings.queue_timeout + lease_s) + 60
        output = self._ask(
            "sbatch",
            "--parsable",
            f"--job-name={tag}",
            f"--deadline=now+{deadline}",
            *self._terms(needs, lease_s),
            stdin=_job_script(self._settings, folder),
        )
        if not (found := re.search(r"^(\d+)(;\S+)?\s*\Z", output, re.M)):
            raise ProviderFailed("Slurm's sbatch did not name a job")
        return found[1]

    def cancel(self, job: str, tag: Tag, *, gently: bool) -> None:
        """Gently, only the job's own process is told, and it has all the time it needs to wipe."""
        how = ("--batch", "--signal=TERM") if gently else ()
        self._ask("scancel", f"--name={tag}", *how, job)


def _job_script(settings: SlurmSettings, folder: str) -> bytes:
    """Slurm stores it, so it holds nothing but the agent's code and the folder's name."""
    keeper = FROM_MEMORY.replace("sys.stdin.buffer.read()", "base64.b64decode(ARCHIVE)")
    archive = base64.encodebytes(agent_archive()).decode()
    program = f'import base64\nARCHIVE = """{archive}"""\n{keeper}'
    command = [settings.python, "-I", "-S", "-", "keep-job", folder, str(settings.idle_timeout)]
    return f"#!/bin/sh\nexec {shlex.join(command)} <<'END.'\n{program}END.\n".encode()
