"""Taking a row off the board, by a signed note. Its evidence stays."""

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Opened, Withdrawn
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.workspace import Workspace, usable_name

LONGEST_REASON = 2_000


def withdraw(
    workspace: Workspace, row: str, why: str, successor: str | None = None, *, undo: bool = False
) -> Withdrawn:
    why = " ".join(why.split()).encode(errors="replace").decode()
    if not 0 < len(why) <= LONGEST_REASON:
        hint = f"Say why in up to {LONGEST_REASON:,} characters; it is published."
        raise BadInput(f"--why is {'too long' if why else 'empty'}", hint=hint)
    if successor is not None and (undo or successor == row):
        cause = (
            "--superseded-by does not go with --undo" if undo else f"{row} cannot succeed itself"
        )
        raise BadInput(cause, hint="Leave it out, or name the row that takes its place.")
    with workspace.locked_ledger() as ledger:
        withdrawn = ledger.withdrawn()
        known = {path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}")}
        known |= {fact.row for fact in ledger.facts(Opened)} | withdrawn.keys()
        for name in [row] if successor is None else [row, successor]:
            if usable_name(name, "row") not in known:
                cause = f"has no row {name!r}, and the ledger has none.{did_you_mean(name, known)}"
                hint = "Give its folder's name. If it was never accepted, delete its submission."
                raise BadInput(cause, place=workspace.rows, hint=hint)
        if successor in withdrawn:
            hint = f'Name another, or first: sealrun withdraw {successor} --undo --why "..."'
            raise BadInput(f"{successor} is withdrawn itself", hint=hint)
        if not (before := withdrawn.get(row)) and undo:
            raise BadInput(f"{row} is not withdrawn", hint="There is nothing to undo.")
        note = Withdrawn(row=row, why=why, at=now(), superseded_by=successor, undone=undo)
        if before and before == note.replace(at=before.at):
            return before
        ledger.add(note, workspace.signer)
    return note
