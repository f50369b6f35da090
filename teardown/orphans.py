"""Reaping from tags alone. This needs no journal, and releases even without the signing key."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from sealrun.manifests.errors import BadEvidence, SealrunError, redact_error
from sealrun.manifests.evidence.facts import Confirmed, Opened
from sealrun.manifests.evidence.hosted import names_a_node
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Confirmation, Release
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import StoredModel, now
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.runners.nodes.base import Node
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.release import release

EVERY_NODE = "(any)"
_NOT_SHREDDED = Shred(done=False, detail="released without its SSH key, and so not shredded")


class Reaped(StoredModel):
    what: str
    found: str
    result: Literal["confirmed", "unconfirmed", "would reap", "left alone", "damaged", "entered"]
    detail: str = ""


@contextmanager
def noting_failure(reaped: list[Reaped], what: str, found: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One failure must not keep other machines running.
        result = "damaged" if isinstance(error, BadEvidence) else "unconfirmed"
        said = error if isinstance(error, OSError) else redact_error(error)
        detail = f"{said}. {getattr(error, 'mend', '')}".strip()
        reaped.append(Reaped(what=what, found=found, result=result, detail=detail))


def sweep(
    workspace: Workspace, node: Node, reaped: list[Reaped], dry_run: bool, any_workspace: bool
) -> None:
    tags = sorted(node.tags(), key=str)
    in_use, ended = _tags_on_record(workspace)
    for tag in tags:
        found, result, detail = "an orphan", "left alone", ""
        expired = tag.expires_at < now()
        foreign = tag.workspace != workspace.id and not any_workspace
        if str(tag) in in_use or (foreign and not expired):
            continue
        if foreign:
            found, detail = "expired, of another workspace", "--any-workspace releases it"
        elif not expired and str(tag) not in ended:
            detail = f"its tag expires at {tag.expires_at:%Y-%m-%d %H:%M} UTC"
        elif dry_run:
            result = "would reap"
        else:
            released = release(node, tag, account=None, known=[], unsettled={})
            result, detail = released.status, f"not shredded; {released.detail}"
            if released.status == "confirmed":
                try:
                    record_release(workspace, node, str(tag), released)
                except (SealrunError, OSError) as error:
                    detail += f"; no signed record was written ({error})"
        reaped.append(Reaped(what=str(tag), found=found, result=result, detail=detail))


def _tags_on_record(workspace: Workspace) -> tuple[set[str], set[str]]:
    """Those that an attempt here answers for, and those that were confirmed gone before."""
    try:
        ledger = workspace.read_ledger()
    except SealrunError:
        return set(), set()
    holders, in_use = ledger.holders(), set()
    for lost in ledger.lost_rentals():
        del holders[lost.tag]
    for name, holder in holders.items():
        tag, folder = Tag.parse(name), workspace.attempt(*holder.key)
        if (tag and tag.expires_at > now()) or (folder.path.is_dir() and folder.is_live()):
            in_use.add(name)
    return in_use, {fact.tag for fact in ledger.facts(Opened)} - holders.keys()


def confirm_lost_rentals(workspace: Workspace, reaped: list[Reaped]) -> None:
    """After the sweep. What may bill is asked for where it was rented, under the same account."""
    all_answered, found = all(one.result != "unconfirmed" for one in reaped), "a lost rental"
    for held in workspace.read_ledger().lost_rentals():
        name, tag = held.node, Tag.parse(held.tag)
        if tag and held.worst_case_usd and name and names_a_node(name):
            with (
                noting_failure(reaped, held.tag, found),
                closing(node_named(workspace, name)) as node,
            ):
                end = release(node, tag, account=held.account, known=[], unsettled={})
                if end.status == "confirmed":
                    record_release(workspace, node, held.tag, end)
                reaped.append(
                    Reaped(what=held.tag, found=found, result=end.status, detail=end.detail)
                )
        elif all_answered:
            end = Release(status="confirmed", at=now(), detail="no node lists the tag")
            record_release(workspace, None, held.tag, end)


def record_release(workspace: Workspace, node: Node | None, tag: str, released: Release) -> None:
    """Outside any attempt's folder, so that it merges with whatever another clone wrote."""
    confirmation = Confirmation(
        tag=tag,
        node=node.name if node else EVERY_NODE,
        account=node.account() if node else "",
        shred=_NOT_SHREDDED,
        teardown=released,
        further_usd=None,
    )
    envelope = workspace.signer.envelope({"tag": sha256(tag.encode())}, confirmation)
    path = workspace.reaped / f"{tag}-{released.at:%Y%m%dT%H%M%S}.json"
    write_file(path, envelope)
    enter_confirmation(workspace, path, confirmation)


def enter_confirmation(workspace: Workspace, path: Path, confirmation: Confirmation) -> None:
    named = workspace.path_and_hash(path)
    fact = Confirmed(tag=confirmation.tag, further_usd=confirmation.further_usd, **named)
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        ledger.add(fact, workspace.signer)
