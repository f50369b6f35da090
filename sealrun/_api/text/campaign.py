"""What `campaign` prints at its end."""

from collections import Counter

from sealrun._api.text.evidence import audit_verdict
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.commands.campaign import Campaign
from sealrun.orchestrator.render.files import board_text
from sealrun.orchestrator.render.templating import render


def campaign_text(campaign: Campaign) -> str:
    rows = campaign.rows
    return render(
        "campaign.txt",
        campaign=campaign,
        board=board_text(campaign.board),
        left=[[r.row, r.attempt, r.status, r.reason] for r in rows if r.status != "complete"],
        table=table,
        tally=Counter(row.status for row in rows).most_common(),
        audit=audit_verdict(campaign.audit),
        page=shown_path(campaign.board_folder / "board.html"),
    )
