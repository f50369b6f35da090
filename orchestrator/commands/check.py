"""`check`: a smoke attempt of an author's folder, in a workspace that is thrown away."""

import json
import os
import re
import secrets
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.errors import BadInput, SealrunError, StillNeeded
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.signing import Signer
from sealrun.manifests.fields import check_name
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.pools import RECORD_FILE, PoolRecord
from sealrun.manifests.inputs.row import ROW_FILE, Row
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.manifests.io.parsing import load_json
from sealrun.manifests.progress import Listener, current_listener
from sealrun.manifests.workspace import SETTINGS_FILE, ThrowawayWorkspace, Workspace
from sealrun.orchestrator.attempt.live import Interrupts
from sealrun.orchestrator.attempt.run import attempt
from sealrun.orchestrator.plan.bundled import bundled_rows
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.render.reply import reply_to, reply_to_error
from sealrun.orchestrator.rows import read_row
from sealrun.orchestrator.tasks import task_of


@dataclass(frozen=True)
class Checked:
    exit_status: int
    reply: str
    # Whether the verdict is about the row. False if this machine lacks what it needs, or failed.
    was_checked: bool
    # One of these two. The error came before any attempt.
    receipt: Receipt | None = None
    error: SealrunError | None = None
    hint: str = ""


def check(
    folder: Path,
    pool: Path,
    sandbox: SandboxKind | None = None,
    on_progress: Listener | None = None,
    stop: threading.Event | None = None,
) -> Checked:
    """Raises only for the pool's file, which is no part of the submission."""
    on_progress, folder = on_progress or current_listener(), Path(os.path.abspath(folder))
    hint = f"Give the {RECORD_FILE} that the board publishes for the pool, as it is."
    try:
        record = load_json(pool / RECORD_FILE if pool.is_dir() else pool, PoolRecord, hint=hint)
    except BadInput as failure:
        raise StillNeeded(failure.cause, place=failure.place, hint=hint) from failure
    name = "submission" if folder.name in bundled_rows() else _usable(folder.name, "submission")
    with (
        # SIGTERM must remove the folder too.
        Interrupts(on_progress) as interrupts,
        tempfile.TemporaryDirectory(prefix="sealrun-check-") as root,
        interrupts.allowed(),
    ):
        workspace = ThrowawayWorkspace(Path(root))
        try:
            row = _read(folder, record)
            request = _set_up(workspace, name, folder, row, record, sandbox)
            finished = attempt(workspace, request, on_progress, stop, score=False)
        except SealrunError as failure:
            error = failure.renamed(str(workspace.rows / name), str(folder))
            error = error.renamed(str(workspace.pools / _usable(record.name, "pool")), str(pool))
            is_the_rows = isinstance(error, BadInput) and not isinstance(error, StillNeeded)
            reply = reply_to_error(folder.name, error, hide=folder)
            hint = "" if "another node" in error.mend else error.mend  # There is none to choose.
            return Checked(error.exit_status, reply, is_the_rows, error=error, hint=hint)
        receipt = finished.receipt
        reply = reply_to(workspace, finished.folder, checked_as=folder.name)
        is_the_rows = receipt.fault not in ("infrastructure", "evidence")
        is_the_rows &= receipt.status != "interrupted"
        return Checked(finished.exit_status, reply, is_the_rows, receipt, hint=finished.hint)


def _usable(name: str, otherwise: str) -> str:
    with suppress(ValueError):
        return check_name(name)
    return otherwise


def _read(folder: Path, record: PoolRecord) -> Row:
    try:
        task_of(record.task)
    except BadInput as error:
        raise StillNeeded(error.cause, hint=error.mend) from error
    if not os.path.lexists(folder / ROW_FILE):
        hint = f"A submission is a folder with a {ROW_FILE}; see docs/submitting.md."
        raise BadInput("does not exist", place=folder / ROW_FILE, hint=hint)
    return read_row(folder / ROW_FILE)


def _set_up(
    workspace: Workspace,
    name: str,
    folder: Path,
    row: Row,
    record: PoolRecord,
    sandbox: SandboxKind | None,
) -> RunRequest:
    signer, pool = Signer.generate(), _usable(record.name, "pool")
    write_file(workspace.signing_key, signer.pem(), mode=0o600)
    write_file(workspace.signing_pub, signer.public.pem())
    write_file(workspace.pools / pool / RECORD_FILE, pretty_json(record))
    settings = f'id = "{secrets.token_hex(4)}"\n[nodes.local]\nkind = "local"\n'
    for key, value in _index_of_pip().items() if row.build else ():
        settings += f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
    write_file(workspace.root / SETTINGS_FILE, settings.encode())
    workspace.rows.mkdir()
    # Not a copy: weights are large, and a row's paths may lead out of its folder.
    (workspace.rows / name).symlink_to(folder)
    sandbox = None if row.api else sandbox
    return RunRequest(name, "smoke", pool, "local", sandbox, draft=True)


def _index_of_pip() -> dict[str, str]:
    """With no sealrun.toml to name a mirror, a build gets the one that pip uses here."""
    from sealrun.runners.staging.indexes import pip_settings

    found = {}
    with suppress(ValueError):
        pip = pip_settings("install")
        if re.fullmatch(r"https?://[^@\s]+", index := pip.get("index-url", "")):
            found["package_index"] = index
        if os.path.isfile(authorities := os.path.expanduser(pip.get("cert", ""))):
            found["package_index_ca"] = os.path.abspath(authorities)
    return found
