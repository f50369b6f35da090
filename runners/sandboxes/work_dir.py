"""Refusing a `work_dir` from which a sandbox could not mount, before anything is staged."""

from sealrun.manifests.errors import SealrunError
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.client.host import Host

ANOTHER_WORK_DIR = "Set another `work_dir` for the node in sealrun.toml."


def check_work_dir(host: Host, docker_socket: str | None) -> None:
    if problem := host.agent.call(SandboxCalls.work_dir_problem, docker_socket):
        # Not NodeFailed, for which a new rental is asked again and again.
        raise SealrunError(problem, hint=ANOTHER_WORK_DIR)
