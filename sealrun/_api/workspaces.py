"""The commands that make a workspace, check it and replace its key."""

from pathlib import Path

from sealrun._api.arguments import AnyPath, find_workspace, warn_of_overdue
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import table


@explains_os_errors()
def init(folder: AnyPath = ".") -> Result:
    """Make a workspace, with keys and the demo row and pool. Safe to call again."""
    from sealrun.orchestrator.commands.workspace import init

    warn_of_overdue(folder)
    made = init(Path(folder))
    text = (
        f"The workspace is {made.root}, and its signing key is {made.public_key.id}.\n"
        "Back up keys/: pools cannot be opened without it. Next, in that folder: "
        "sealrun measure demo"
    )
    return Result({"workspace": str(made.root), "key_id": made.public_key.id}, text=lambda: text)


def rekey(why: str, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.workspace import rekey

    done = rekey(find_workspace(workspace), why)
    how = "endorsed it" if done.endorsement else "was not there to endorse it"
    text = (
        f"The signing key is now {done.key_id}. The old key {how}.\n"
        "Back up keys/signing.key, and publish keys/signing.pub again: it holds both."
    )
    return Result(done.model_dump(), text=lambda: text)


def doctor(*, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.doctor import examine

    findings = examine(find_workspace(workspace))
    healthy = all(finding.state != "problem" for finding in findings)
    rows = []
    for found in findings:
        state = found.state if found.state == "ok" else found.state.upper()
        rows.append([state, found.subject, found.detail])
        if found.mend:
            rows.append(["", "", found.mend])
    data = {"healthy": healthy, "findings": [finding.model_dump() for finding in findings]}
    return Result(data, 0 if healthy else 2, text=lambda: table(rows))
