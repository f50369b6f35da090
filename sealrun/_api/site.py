"""The command that writes the public site."""

from sealrun._api.arguments import AnyPath, as_path, find_workspace
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import shown_path


@explains_os_errors()
def site(
    *, workspace: AnyPath | None = None, out: AnyPath | None = None, preview: bool = False
) -> Result:
    """Write the public site, and record the publication unless it is a preview."""
    from sealrun.orchestrator.render.queue import Waiting
    from sealrun.orchestrator.render.site import write_site
    from sealrun.orchestrator.render.templating import render

    def queue() -> list[Waiting]:
        from sealrun.orchestrator.commands.queue import queue_of

        return queue_of(found)

    found = find_workspace(workspace)
    made = write_site(found, as_path(out), queue, record=not preview)
    board, index = made.board, made.folder / "index.html"
    rows = sum(len(ranking.entries) for ranking in board.rankings)
    data = {
        "dir": str(made.folder),
        "index": str(index),
        "ledger_head": board.ledger_head,
        "rows": rows,
        "rows_written": made.written,
        "left_out": [{"row": o.row, "attempt": o.attempt, "why": o.why} for o in board.left_out],
        "changed": made.is_news,
        "recorded": made.is_news and not preview,
        "changes": made.changes and made.changes.data(),
    }
    values = {"site": made, "index": shown_path(index), "rows": rows, "preview": preview}
    return Result(data, board.exit_status, text=lambda: render("site.txt", **values))
