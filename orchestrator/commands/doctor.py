"""`sealrun doctor`: what would stop an attempt, and how to fix it. Nothing is rented."""

import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Literal

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.age import check_key_pair
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.placement import spending_warnings
from sealrun.orchestrator.pools import driver_of, open_to_measure
from sealrun.orchestrator.render.wording import cpus_words
from sealrun.orchestrator.rows import read_row
from sealrun.orchestrator.secret_files import leaks
from sealrun.runners.agent import main
from sealrun.runners.agent.probes.work_dir import in_words
from sealrun.runners.agent.wire.node import Checkup
from sealrun.runners.nodes.base import Node
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.runners.nodes.registry import node_named
from sealrun.runners.sandboxes.base import ANOTHER_WORK_DIR
from sealrun.runners.sandboxes.bubblewrap import INSTALL_IT, NO_NAMESPACES
from sealrun.runners.sandboxes.docker_client import START_IT, socket_of
from sealrun.teardown.audit import audit

Health = Literal["ok", "warning", "problem"]
# The part of the subject, its state, what was found, and a hint.
_Diagnosis = tuple[str, Health, str, str]

_MIN_FREE_BYTES = 5 * 10**9
_TRIAL_LEASE_S = 600


class DoctorFinding(StoredModel):
    subject: str
    state: Health
    detail: str
    mend: str


def examine(workspace: Workspace) -> list[DoctorFinding]:
    """One problem hides no other."""
    checks: dict[str, Callable[[], Iterable[_Diagnosis]]] = {
        "signing key": partial(_signing_key, workspace),
        "pool key": partial(_pool_key, workspace),
        "git": partial(_git, workspace),
        "evidence": partial(_evidence, workspace),
    }
    for path in sorted(workspace.pools.glob(f"*/{RECORD_FILE}")):
        checks[f"pool {path.parent.name}"] = partial(_pool, workspace, path.parent.name)
    checks["rows"] = partial(_rows, workspace)
    for name in workspace.nodes:
        checks[f"node {name}"] = partial(_node, workspace, name)
    findings = []
    for subject, check in checks.items():
        try:
            for part, state, detail, hint in check():
                about, hint = f"{subject} {part}".strip(), "" if state == "ok" else hint
                findings.append(DoctorFinding(subject=about, state=state, detail=detail, mend=hint))
        except SealrunError as error:
            failed = {"detail": str(error), "mend": error.mend}
            findings.append(DoctorFinding(subject=subject, state="problem", **failed))
    return findings


def _signing_key(workspace: Workspace) -> Iterator[_Diagnosis]:
    yield "", "ok", workspace.signer.public.id, ""
    for key in (workspace.signing_key, workspace.pool_key):
        if key.exists() and stat.S_IMODE(key.stat().st_mode) & 0o077:
            name = workspace.relative(key)
            yield "", "warning", f"others may read {name}", f"Run `chmod 600 {name}`."


def _pool_key(workspace: Workspace) -> Iterator[_Diagnosis]:
    check_key_pair(workspace.pool_key, workspace.pool_pub)
    yield "", "ok", "it opens what `seal` encrypts", ""


def _git(workspace: Workspace) -> Iterator[_Diagnosis]:
    for leak in leaks(workspace):
        yield "", "problem" if leak.is_current else "warning", leak.detail, leak.hint


def _evidence(workspace: Workspace) -> Iterator[_Diagnosis]:
    workspace.state().check_writable()
    found = audit(workspace)
    for problem in found.problems:
        yield "", "problem", f"{problem.what}: {problem.detail}", "`sealrun audit` has the details."
    if not found.problems:
        yield "", "ok", f"{found.attempts} attempts are accounted for", ""


def _pool(workspace: Workspace, name: str) -> Iterator[_Diagnosis]:
    items = open_to_measure(workspace, pool := Pool.load(workspace.pools / name))
    yield "", "ok", f"{len(items):,} items, as pinned", ""
    if pool.record.driven:
        read = partial(pool.sealed_file, key_file=workspace.pool_key)
        if driver_of(pool.record, items, read).is_installed():
            yield "environment", "ok", "it is installed, as pinned", ""
        else:
            hint = "The next attempt installs it before it rents, and needs a package index then."
            yield "environment", "warning", "it is not installed here, or was changed", hint


def _rows(workspace: Workspace) -> Iterator[_Diagnosis]:
    readable = 0
    for path in sorted(workspace.rows.glob(f"*/{ROW_FILE}")):
        try:
            read_row(path)
            readable += 1
        except SealrunError as error:
            yield "", "problem", str(error), error.mend
    yield "", "ok", f"{readable} can be read; `sealrun plan ROW` checks one in full", ""


def _node(workspace: Workspace, name: str) -> Iterator[_Diagnosis]:
    with closing(node_named(workspace, name)) as node:
        if isinstance(node, OwnedNode):
            where = node.settings.work_dir, socket_of(node.settings)
            yield from _machine(node, node.own_transport.agent_command(main.examine, *where))
            return
        node.tags()
        node.check_request(MachineNeeds(), _TRIAL_LEASE_S)
        yield "", "ok", f"it answers for the account {node.account()}", ""
        if (
            node.is_rented
            and not node.offers(MachineNeeds(gpus=1))
            and not node.offers(MachineNeeds())
        ):
            hint = "Try later, or loosen `locations` and `max_usd_per_hour`."
            yield "", "warning", "it has no machine in stock", hint
        for detail, hint in spending_warnings(workspace, node):
            yield "", "warning", detail, hint


def _machine(node: Node, facts: Checkup) -> Iterator[_Diagnosis]:
    cards = ", ".join(card.name for card in facts.machine.gpus) or "no GPU"
    yield "", "ok", f"{facts.machine.system}, {cpus_words(facts.machine.cpus)}, {cards}", ""
    docker, broken = facts.docker, facts.bubblewrap_problem
    # One sandbox is enough.
    lacking: Health = "warning" if docker or not broken else "problem"
    engine = f"Docker {docker}" if docker else f"no engine answers at {socket_of(node.settings)}"
    yield "docker", "ok" if docker else lacking, engine, START_IT
    hint = INSTALL_IT if "installed" in (broken or "") else NO_NAMESPACES
    yield "bubblewrap", lacking if broken else "ok", broken or "it made a sandbox", hint
    needs: list[tuple[object, Health, str, str]] = [
        (facts.can_hash, "problem", "no openssl or sha256sum", "Install openssl."),
        (
            not facts.dies_at_logout,
            "warning",
            "logind kills the agent when the login ends, so a dropped link ends the attempt",
            "Run `sudo loginctl enable-linger $USER` on it, and install dbus-user-session.",
        ),
        (
            facts.machine.system_python,
            "warning",
            "no python3 under /usr",
            "Install it, or use images.",
        ),
        (
            facts.work_dir_problem or facts.free_bytes > _MIN_FREE_BYTES,
            "warning",
            f"{facts.free_bytes / 1e6:,.0f} MB are free in `work_dir`",
            "Free some space, or set another `work_dir`.",
        ),
        (
            isinstance(node.settings, LocalSettings) or facts.machine.swap_bytes == 0,
            "warning",
            "it has, or hides, swap on disk, so sealed items need a waiver",
            "Run `swapoff -a` on it.",
        ),
    ]
    yield from (("", state, detail, hint) for holds, state, detail, hint in needs if not holds)
    yield from _work_dir(node.settings.work_dir, facts)


def _work_dir(folder: str, facts: Checkup) -> Iterator[_Diagnosis]:
    if facts.work_dir_problem:
        yield "", "problem", in_words(folder, facts.work_dir_problem), ANOTHER_WORK_DIR
    default = "docker" if facts.docker else "bubblewrap"
    for kind, problem in facts.work_dir_problem_for.items():
        state: Health = "problem" if kind == default else "warning"
        yield kind, state, in_words(folder, problem), ANOTHER_WORK_DIR
