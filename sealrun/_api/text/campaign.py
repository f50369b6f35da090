"""What `campaign` prints at its end."""

from collections import Counter
from decimal import Decimal

from sealrun._api.text.evidence import audit_verdict
from sealrun.manifests.io.terminal_text import shown_path, table
from sealrun.orchestrator.commands.campaign import Campaign
from sealrun.orchestrator.commands.forecast import WOULD_RUN, Forecast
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


def forecast_text(rows: list[Forecast], likely: Decimal, worst: Decimal) -> str:
    def cells(one: Forecast) -> list[object]:
        usd = "?" if one.estimate_usd is None else f"{one.estimate_usd:.2f}"
        figures = [
            "?" if one.minutes is None else f"{one.minutes:.0f}",
            usd,
            f"{one.worst_case_usd:.2f}",
        ]
        return [
            one.row,
            one.pool,
            one.status,
            *(figures if one.status in WOULD_RUN else [""] * 3),
            one.reason,
        ]

    heads = ["row", "pool", "status", "minutes", "likely USD", "at worst", "reason"]
    runs = sum(one.status in WOULD_RUN for one in rows)
    unknown = sum(one.estimate_usd is None for one in rows)
    shown = table([heads, *map(cells, rows)]) if rows else ""
    return render(
        "forecast.txt", table=shown, runs=runs, unknown=unknown, likely=likely, worst=worst
    )
