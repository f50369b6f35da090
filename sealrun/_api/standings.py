"""The commands that change who ranks with whom."""

from sealrun._api.arguments import AnyPath, find_workspace, given_rules
from sealrun._api.result import Result, explains_os_errors


@explains_os_errors()
def equate(
    pool: str,
    *,
    to: str,
    workspace: AnyPath | None = None,
    freeze: bool = False,
    profile: AnyPath | None = None,
) -> Result:
    """Work out the offsets from a fresh draw to another. With `freeze`, the two rank as one."""
    from sealrun.manifests.io.terminal_text import table
    from sealrun.orchestrator.commands.equate import equate
    from sealrun.orchestrator.render.templating import render

    found = find_workspace(workspace)
    done = equate(found, pool, to, given_rules(found, profile, None), freeze=freeze)
    data = done.fact.model_dump(mode="json", exclude={"undone", "later_scorers"})
    for anchor, pair in zip(data["anchors"], done.equating.pairs, strict=True):
        for key, entry in zip(("figures", "reference_figures"), pair, strict=True):
            anchor[key] = {name: entry.score.metric(name).value for name in done.fact.offsets}
    data |= {"derived": list(done.equating.rule.derived), "passed_over": done.passed_over}
    return Result(
        data | {"frozen": done.is_frozen},
        text=lambda: render("equate.txt", done=done, aligned=table).rstrip(),
    )


def undo_equating(pool: str, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.equate import undo_equating

    fact = undo_equating(find_workspace(workspace), pool)
    text = f"{pool} ranks apart from {fact.reference} again, from the next `report` or `site` on."
    return Result(fact.model_dump(include={"pool", "reference", "undone"}), text=lambda: text)


@explains_os_errors()
def withdraw(
    row: str,
    *,
    why: str,
    superseded_by: str | None = None,
    undo: bool = False,
    workspace: AnyPath | None = None,
) -> Result:
    """Take a row out of every ranking by a signed note, or with `undo` put it back."""
    from sealrun.orchestrator.commands.withdraw import withdraw

    note = withdraw(find_workspace(workspace), row, why, superseded_by, undo=undo)
    how = f"superseded by {superseded_by}" if superseded_by else "withdrawn"
    state = "no longer withdrawn" if undo else f"{how}, and has no rank. Its evidence stays"
    text = f"{row} is {state}.\nCommit ledger.jsonl. The next `report` or `site` shows it."
    return Result(note.model_dump(mode="json"), text=lambda: text)
