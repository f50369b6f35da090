"""A report as files: HTML, Markdown and JSON."""

from collections.abc import Callable, Iterable

from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.markup import page_bytes
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render.disclosure import disclosure
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.templating import asset, render

Files = dict[str, bytes]
# The address of an attempt's file, as seen from the page.
Locate = Callable[[int, str], str]


def place_of(row: str, attempt: int) -> str:
    """Of a run's report, below the board."""
    return f"{row}/{attempt:03}"


def report_files(report: Report, locate: Locate, *, beside_siblings: bool = False) -> Files:
    values = {
        "report": report,
        "receipt": report.run.receipt,
        "verified": report.run.verified,
        "disclosure": disclosure(report),
        "locate": locate,
        "place_of": place_of,
        "beside_siblings": beside_siblings,
    }
    pages = ("disclosure.md", "report.html", "report.md")
    return (
        {name: page_bytes(render(name, **values)) for name in pages}
        | {"report.json": pretty_json(report.data())}
        | picture_files(picture for section in report.sections for picture in section.pictures)
    )


def picture_files(pictures: Iterable[Picture]) -> Files:
    style = f"<style>{asset('colours.css')}{asset('plots.css')}</style><title>"
    return {
        f"pictures/{picture.name}.svg": page_bytes(picture.svg.replace("<title>", style, 1))
        for picture in pictures
    }
