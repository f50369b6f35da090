"""Slurm's own programs, and a transport that reaches into a job through them."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from sealrun.runners.agent import main
from sealrun.runners.transports.base import NodeUnreachable, Transport

# These tell Slurm's programs where the cluster is. They get no others: SQUEUE_PARTITION could
# hide a job, SBATCH_OUTPUT could redirect one, and a credential would be copied into it.
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH")
_PASSED_ON = " ".join(f'${{{name}:+"{name}=${name}"}}' for name in CLUSTER_VARIABLES)
# No core file: items pass through srun's memory, and its working folder may be shared.
_WITH_CLEAN_ENVIRONMENT = (
    'ulimit -c 0; first=$1; shift; exec env -i "PATH=${first:+$first:}$PATH" LANG=C.UTF-8 '
    f'{_PASSED_ON} "$@"'
)


@dataclass(frozen=True)
class SubmitHost:
    """Where Slurm's programs run: this machine, or a login host."""

    transport: Transport
    programs: str | None

    def command(self, *words: str) -> list[str]:
        return ["sh", "-c", _WITH_CLEAN_ENVIRONMENT, "sh", self.programs or "", *words]


class SlurmTransport(Transport):
    """Each command is a step of the job, so no login on the compute node is needed."""

    def __init__(
        self, host: SubmitHost, job: str, python: str, require_running: Callable[[], None]
    ) -> None:
        """`require_running` raises if Slurm is silent (NodeUnreachable), or if the job ended."""
        self._host, self._job, self._require_running = host, job, require_running
        self.python = python

    def _step(self, command: list[str], *options: str) -> list[str]:
        within = (f"--jobid={self._job}", "--overlap", "--nodes=1", "--ntasks=1", "--chdir=/")
        plain = ("--mpi=none", "--quiet", "--export=ALL")
        return self._host.command("srun", *within, *plain, *options, *command)

    def run(self, command: list[str], stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        status, output, errors = self._host.transport.run(self._step(command), stdin)
        if status:
            self._require_running()
        return status, output, errors

    def relay(self, command: list[str]) -> socket.socket:
        # Otherwise Slurm holds output back until a line ends.
        return self._host.transport.relay(self._step(command, "--unbuffered"))

    def open(self, path: str) -> socket.socket:
        try:
            return super().open(path)
        except NodeUnreachable:
            self._require_running()
            raise

    def close(self) -> None:
        self._host.transport.close()

    def start_agent(self, root: str, lease_s: float) -> None:
        self.agent_command(main.start_in_job, root, str(lease_s))
