"""Having pip install a lock's wheels on the node, in a sandbox that is then thrown away."""

from sealrun.manifests.errors import SystemFailed
from sealrun.manifests.inputs.row import Limits
from sealrun.manifests.io.digests import sha256_json
from sealrun.manifests.io.files import write_file
from sealrun.manifests.io.trees import PinnedFile
from sealrun.orchestrator.attempt.build import await_exit, stage_inputs
from sealrun.orchestrator.attempt.diagnosis import likely_mend, log_tail
from sealrun.orchestrator.attempt.target import Attempt
from sealrun.orchestrator.gates.inventory import inventory_checks
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.serving.service import Service
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.sandboxes.base import Sandbox
from sealrun.runners.servers import tools
from sealrun.runners.staging.delivery import Delivery

_PROGRAM = "install_wheels.py"
_MEND = "Check the lock, and that `python` under [environment] is the version of the image or node."


def install(
    attempt: Attempt, sandbox: Sandbox, delivery: Delivery, wheels: list[PinnedFile], python: str
) -> None:
    host, row = sandbox.host, attempt.plan.system.row
    agent, version = host.agent, ".".join(python.split(".")[:2])
    key = sha256_json([[wheel.sha256 for wheel in wheels], version, row.image, sandbox.kind])
    if agent.call(StagedFiles.is_installed, key):
        return
    checks = inventory_checks(host.inventory({"wheels": wheels}), host.facts.hasher)
    if not all(check.passed for check in checks):
        return  # The inventory gate comes next, and refuses them with its evidence.
    stage_inputs({_PROGRAM: tools.source(_PROGRAM)}, None, sandbox, delivery)
    agent.call(StagedFiles.begin_install)
    try:
        # The row's limits are meant for its system, and may be too tight for pip.
        unlimited = row.model_copy(update={"limits": Limits()})
        sandbox.launch_build(unlimited, ["python3", "-I", f"/build/{_PROGRAM}", version], {})
        await_exit(attempt, sandbox, "pip to install the lock")
        log, killed = agent.call(SandboxCalls.log), agent.call(SandboxCalls.was_killed)
    finally:
        agent.call(Service.drop_sandbox)
    if not agent.call(StagedFiles.end_install, key):
        write_file(attempt.folder.private / "build.log", log, mode=0o600)
        hint = likely_mend(log, killed=killed, building=True) or _MEND
        cause = "the locked wheels could not be installed"
        raise SystemFailed(cause, hint=f"{log_tail(log, 'installation')}\n{hint}")
