"""Making a row's environment on the node, from install lines or a lock, in a throwaway sandbox."""

import tempfile
import zipfile
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.manifests.errors import NodeFailed, SystemFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.node import Built, Contents, Traffic
from sealrun.manifests.inputs.locks import PACKAGES_FILE, packages_text
from sealrun.manifests.inputs.model_manifest import PinnedPackage
from sealrun.manifests.inputs.row import Build, Limits
from sealrun.manifests.io.digests import sha256, sha256_json
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.manifests.io.trees import PinnedFile, list_folder, pin_files
from sealrun.manifests.progress import WaitingFor
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.diagnosis import likely_hint, log_tail
from sealrun.orchestrator.attempt.rent import ReadyNode
from sealrun.orchestrator.gates.inventory import inventory_checks
from sealrun.orchestrator.gates.isolation import isolation_checks
from sealrun.orchestrator.plan.strangers import is_limited
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.wire.staging import ProxyTraffic
from sealrun.runners.client.log_copy import BUILD_LOG, LogCopy
from sealrun.runners.sandboxes.base import Sandbox
from sealrun.runners.servers import tools
from sealrun.runners.staging import git
from sealrun.runners.staging.delivery import Delivery
from sealrun.runners.staging.wheels import trusted_by_builds

_PROXY_PORT = 3128
_PROXY = f"http://127.0.0.1:{_PROXY_PORT}"
_COMMAND = ["python3", "-I", "/build/builder.py"]
_AUTHORITIES = "authorities.pem"
_INSTALLER = "install_wheels.py"
_CHECK_THE_LOCK = (
    "Check the lock, and that `python` under [environment] is the version of the image or node."
)
# Between them: pip, uv, Python, requests, curl and git.
_BUNDLE_VARIABLES = (
    "PIP_CERT",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)


def build(attempt: Attempt, node: ReadyNode, delivery: Delivery) -> None:
    system, sandbox, agent = attempt.plan.system, node.sandbox, node.host.agent
    recipe, package = system.row.build, system.manifest.package
    assert recipe
    described = recipe.model_dump() | {"commit": package.commit if package else None}
    key = sha256_json([described, system.row.image, sandbox.kind])
    made, traffic = agent.call(StagedFiles.last_build, key), None
    reused = made is not None and system.packages in (None, made.packages)
    if not (made and reused):
        inputs, anonymous = _inputs(attempt, node, recipe), is_limited(system.row, "build.git")
        _deliver_inputs(inputs, package, sandbox, delivery, anonymous=anonymous)
        attempt.journal.record(steps.BUILD, steps.Starting(runs_author_code=True))
        log, traffic, killed = _run(attempt, node)
        write_file(attempt.folder.private / BUILD_LOG, log, mode=0o600)
        if (made := agent.call(StagedFiles.list_build, key)) is None:
            hint = (
                likely_hint(log, killed=killed, building=True) or "Check `install` under [build]."
            )
            raise SystemFailed("the build failed", hint=f"{log_tail(log, 'build')}\n{hint}")
    listing = packages_text(made.packages)
    built = Built(
        **described,
        packages=made.packages,
        packages_sha256=sha256(listing),
        inventory=Contents(files=made.files, bytes=made.bytes, sha256=made.sha256),
        reused=reused,
        traffic=traffic and Traffic(reached=traffic.reached, refused=traffic.refused),
        # A build starts only after its sandbox has been probed.
        network_fenced=True,
    )
    attempt.journal.record(steps.BUILT, built)


def pin_packages(attempt: Attempt) -> None:
    """For when every gate has passed: packages that did not work must not bind the next build."""
    system, built = attempt.plan.system, attempt.journal.last(steps.BUILT)
    if system.packages is None and built and built.packages and attempt.plan.request.freezes_terms:
        write_file(system.folder / PACKAGES_FILE, packages_text(built.packages))


def _inputs(attempt: Attempt, node: ReadyNode, recipe: Build) -> dict[str, bytes]:
    lines = recipe.lines("/env/src")
    inputs = {
        "recipe.json": pretty_json(
            {"python": recipe.python, "install": lines, "proxy_port": _PROXY_PORT}
        ),
        "builder.py": tools.source("builder.py"),
        "constraints.txt": packages_text(attempt.plan.system.packages or []),
    }
    if authorities := trusted_by_builds(attempt.workspace.root, node.settings):
        inputs[_AUTHORITIES] = authorities
    return inputs


def _deliver_inputs(
    contents: dict[str, bytes],
    package: PinnedPackage | None,
    sandbox: Sandbox,
    delivery: Delivery,
    *,
    anonymous: bool = False,
) -> None:
    """Puts these files, pip and the author's source in /build."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for path, data in contents.items():
            (scratch / path).write_bytes(data)
        with zipfile.ZipFile(scratch / "pip.zip", "w") as pip:
            for path, file in list_folder(Path(str(files("pip")))).items():
                pip.writestr(zipfile.ZipInfo(f"pip/{path}"), file.read_bytes())
        if package:
            git.archive(package.git, package.commit, scratch / "source.tar", anonymous=anonymous)
        inputs = list_folder(scratch)
        pins = pin_files(inputs)
        delivery.folder("build", inputs, pins)
    checks = inventory_checks(sandbox.host.inventory({"build": pins}), sandbox.host.facts.hasher)
    if failed := [check for check in checks if not check.passed]:
        raise NodeFailed(f"the build's inputs did not arrive whole: {failed[0].detail}")


def _await_exit(attempt: Attempt, sandbox: Sandbox, what: str) -> None:
    agent = sandbox.host.agent
    log = LogCopy(agent, attempt.folder.private / BUILD_LOG)
    while not agent.call(SandboxCalls.await_exit, seconds=0.5):
        log.catch_up()
        attempt.on_progress(WaitingFor(log.after(what)))
    log.catch_up()
    attempt.on_progress(WaitingFor("the files to arrive"))


def _run(attempt: Attempt, node: ReadyNode) -> tuple[bytes, ProxyTraffic | None, bool]:
    system, sandbox, settings = attempt.plan.system, node.sandbox, node.settings
    agent, index = sandbox.host.agent, settings.package_index
    variables = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), _PROXY)
    variables |= {
        # Wheels of several GB would not fit in memory.
        "TMPDIR": "/env/tmp",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_CONSTRAINT": "/build/constraints.txt",
        "UV_CONSTRAINT": "/build/constraints.txt",
    }
    if settings.package_index_ca:
        variables |= dict.fromkeys(_BUNDLE_VARIABLES, f"/build/{_AUTHORITIES}")
    mirrors = [m.lower() if ":" in m else f"{m.lower()}:443" for m in settings.mirrors]
    if index:
        parts = urlsplit(index)
        variables |= {"PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index}
        if parts.scheme == "http":
            variables["PIP_TRUSTED_HOST"] = parts.netloc
        mirrors.append(f"{parts.hostname}:{parts.port or (80 if parts.scheme == 'http' else 443)}")
    agent.call(StagedFiles.clear_environment, for_build=True)
    try:
        cell = sandbox.launch_build(system.row, _COMMAND, variables)
        if seen := agent.call(SandboxCalls.observe, cell.pinned):
            if failed := [c for c in isolation_checks(seen, cell, "a build") if not c.passed]:
                raise NodeFailed(f"the build's sandbox is not cut off: {failed[0].detail}")
            agent.call(
                SandboxCalls.open_proxy, _PROXY_PORT, mirrors, [*sandbox.host.transport.names]
            )
        _await_exit(attempt, sandbox, "the build")
        return (
            agent.call(SandboxCalls.log),
            agent.call(SandboxCalls.traffic),
            agent.call(SandboxCalls.was_killed),
        )
    finally:
        agent.call(AgentService.drop_sandbox)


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
    _deliver_inputs({_INSTALLER: tools.source(_INSTALLER)}, None, sandbox, delivery)
    agent.call(StagedFiles.begin_install)
    try:
        # The row's limits are meant for its system, and may be too tight for pip.
        unlimited = row.model_copy(update={"limits": Limits()})
        sandbox.launch_build(unlimited, ["python3", "-I", f"/build/{_INSTALLER}", version], {})
        _await_exit(attempt, sandbox, "pip to install the lock")
        log, killed = agent.call(SandboxCalls.log), agent.call(SandboxCalls.was_killed)
    finally:
        agent.call(AgentService.drop_sandbox)
    if not agent.call(StagedFiles.end_install, key):
        write_file(attempt.folder.private / BUILD_LOG, log, mode=0o600)
        hint = likely_hint(log, killed=killed, building=True) or _CHECK_THE_LOCK
        cause = "the locked wheels could not be installed"
        raise SystemFailed(cause, hint=f"{log_tail(log, 'installation')}\n{hint}")
