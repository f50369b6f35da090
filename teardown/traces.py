"""A trace on a node's disk: where it lies is kept privately, and its removal goes on record."""

import json
from contextlib import closing
from typing import Literal

from sealrun.manifests import upgrade
from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import TraceCleared
from sealrun.manifests.evidence.journal import TRACE_CHECK
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.runners.agent import main
from sealrun.runners.agent.wire.node import SearchReport
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.orphans import Reaped

# A file's name may come from the system, and so spell out an item.
TRACES_FILE = "private/traces.json"


def save_paths(
    folder: AttemptFolder, found: SearchReport, canary: str | None, since: float
) -> None:
    """The canary is in hexadecimal, or this file would be a trace."""
    saved = {"paths": found.paths, "places": found.places, "since": since}
    data = json.dumps(saved | {"canary": canary and canary.encode().hex()}, indent=2)
    write_file(folder.path / TRACES_FILE, data.encode() + b"\n", mode=0o600)


def check_removals(workspace: Workspace, word: str | None) -> list[Reaped]:
    """`word` is the operator's, and counts only where the node cannot be searched again."""
    ledger, reaped = workspace.read_ledger(), []
    cleared = ledger.attempts(TraceCleared)
    for key, closed in ledger.closed().items():
        folder = workspace.attempt(*key)
        if (
            upgrade.may_have_left_trace(closed)
            and key not in cleared
            and folder.receipt_file.exists()
        ):
            receipt = folder.receipt(workspace.public_key)
            if TRACE_CHECK in receipt.failed_checks:
                reaped.append(_check_removal(workspace, folder, receipt, word))
    return reaped


def _check_removal(
    workspace: Workspace, folder: AttemptFolder, receipt: Receipt, word: str | None
) -> Reaped:
    what, found = workspace.relative(folder.path), "a trace on the node's disk"
    how: Literal["searched", "released", "declared"]
    if receipt.rental.offer and receipt.rental.tag not in workspace.read_ledger().holders():
        how, detail = "released", "the rented machine is confirmed gone"
    elif (search := _search_again(workspace, folder, receipt)) and search.found:
        saved = json.loads((folder.path / TRACES_FILE).read_bytes())["paths"]
        moved = [path for path in search.paths if path not in saved]
        where = f"now in {', '.join(moved)}" if moved else f"{what}/{TRACES_FILE} says where"
        return Reaped(what=what, found=found, result="left alone", detail=f"still there; {where}")
    elif search and not search.gaps:
        how, detail = "searched", "a new search of the node found none"
    elif word:
        how, detail = "declared", word.encode(errors="replace").decode()
    else:
        detail = 'it cannot be searched for again; once it is gone, give --traces-removed "HOW"'
        return Reaped(what=what, found=found, result="left alone", detail=detail)
    with workspace.locked_ledger() as ledger:
        fact = TraceCleared(row=receipt.row, attempt=receipt.attempt, how=how, detail=detail)
        ledger.add(fact, workspace.signer)
    return Reaped(what=what, found=found, result="entered", detail=detail)


def _search_again(
    workspace: Workspace, folder: AttemptFolder, receipt: Receipt
) -> SearchReport | None:
    try:
        saved = (folder.path / TRACES_FILE).read_bytes()
        if sha256(saved) != receipt.private.get(TRACES_FILE) or not json.loads(saved)["canary"]:
            return None
        with closing(node_named(workspace, receipt.rental.node)) as node:
            if not (isinstance(node, OwnedNode) and node.is_account(receipt.rental.account, [])):
                return None
            spared = str(folder.private.resolve()) if node.kind == "local" else ""
            return node.own_transport.agent_command(main.search_again, saved.hex(), spared)
    except (SealrunError, OSError):
        return None
