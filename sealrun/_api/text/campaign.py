"""What `campaign` prints at its end."""

from collections import Counter

from sealrun._api.text.evidence import audit_verdict
from sealrun._api.text.scores import board_text
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.commands.campaign import Campaign


def campaign_text(campaign: Campaign) -> str:
    rows, budget = campaign.rows, campaign.budget_usd
    left = [[r.row, r.attempt, r.status, r.reason] for r in rows if r.status != "complete"]
    of_budget = "" if budget is None else f" of {budget:.2f}"
    tally = ", ".join(
        f"{n} {status}" for status, n in Counter(r.status for r in rows).most_common()
    )
    lines = [
        board_text(campaign.board),
        table([["row", "attempt", "status", "reason"], *left]) + "\n" if left else "",
        f"{tally}. Campaigns on this pool have cost USD {campaign.committed_usd:.2f}{of_budget}.",
        audit_verdict(campaign.audit),
        f"Board: {shown_path(campaign.board_folder / 'board.html')}",
    ]
    if left:
        lines.append(
            "Run it again to do what is left. A refused row needs an amendment, or --retry."
        )
    return "\n".join(filter(None, lines))
