"""The commands that make a workspace, check it and replace its key."""

from pathlib import Path

from sealrun._api.arguments import AnyPath, find_workspace, warn_of_overdue
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import table


@explains_os_errors()
def init(folder: AnyPath = ".", *, github: bool = False) -> Result:
    """Make a workspace, with keys and the demo row and pool. Safe to call again."""
    from sealrun.orchestrator.commands.workspace import init

    warn_of_overdue(folder)
    made = init(Path(folder))
    text = (
        f"The workspace is {made.root}, and its signing key is {made.public_key.id}.\n"
        "Back up keys/: pools cannot be opened without it. Next, in that folder: "
        "sealrun measure demo"
    )
    data: dict[str, object] = {"workspace": str(made.root), "key_id": made.public_key.id}
    if github:
        from sealrun.orchestrator.commands.github import write_workflows

        secrets = data["secrets"] = write_workflows(made)
        text += "\n\nThe workflows are in .github/. Commit them, push, and set their secrets:\n"
        for name, file in secrets.items():
            text += f"  gh secret set {name}{f' < {file}' if file else '    # if you use it'}\n"
        text += "Then, in the repository's settings, let GitHub Actions publish its Pages."
    return Result(data, text=lambda: text)


def sync(*, workspace: AnyPath | None) -> Result:
    from sealrun.manifests.remote import sync

    found = find_workspace(workspace)
    sync(found, "Add evidence")
    head = found.read_ledger().head
    return Result({"head": head}, text=lambda: f"The remote has all the evidence, up to {head}.")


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
