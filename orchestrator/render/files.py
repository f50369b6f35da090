"""A report and the board as files, and the board as text for a terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.markup import csv_text, page_bytes
from sealrun.manifests.io.terminal_text import table
from sealrun.orchestrator.contracts.board import RankedRow
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render import board_table
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.board_pictures import frontier_pictures
from sealrun.orchestrator.render.changes import Changes
from sealrun.orchestrator.render.disclosure import PARTS, Disclosure, disclosure
from sealrun.orchestrator.render.links import Links, place_of
from sealrun.orchestrator.render.queue import Waiting
from sealrun.orchestrator.render.ranking import Entry
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.templating import asset, render

Files = dict[str, bytes]
# The address of an attempt's file, as seen from the page.
Locate = Callable[[int, str], str]


def json_bytes(value: object) -> bytes:
    """As `pretty_json`, but several times as fast, and not for what is hashed."""
    try:
        return to_json(value, indent=2) + b"\n"
    except ValueError:  # Half a surrogate pair.
        return pretty_json(value)


class Pages:
    """A report's pages, for any place."""

    def __init__(self, report: Report) -> None:
        self.report, self.disclosure = report, disclosure(report)

    def page(self, name: str, locate: Locate, site: Links, **more: object) -> bytes:
        run = self.report.run
        values = {"report": self.report, "receipt": run.receipt, "verified": run.verified}
        values |= {"disclosure": self.disclosure, "locate": locate, "site": site}
        values |= {"equated": self.report.equated, "withdrawn": self.report.withdrawn}
        values |= {"beside_siblings": site.root is not None}
        values |= {"bundle": None, "downloads": {}, "other_runs": {}}
        return page_bytes(render(name, **values | more))

    def files(self, locate: Locate, site: Links, **more: object) -> Files:
        names, sections = ("disclosure.md", "report.html", "report.md"), self.report.sections
        return (
            {name: self.page(name, locate, site, **more) for name in names}
            | {"report.json": json_bytes(self.report.data())}
            | picture_files(picture for section in sections for picture in section.pictures)
        )


def picture_files(pictures: Iterable[Picture]) -> Files:
    style = f"<style>{asset('colours.css')}{asset('plots.css')}</style><title>"
    return {
        f"pictures/{picture.name}.svg": page_bytes(picture.svg.replace("<title>", style, 1))
        for picture in pictures
    }


def board_csv(board: Board) -> str:
    rows = board.csv_rows()
    names = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([names, *(map(row.get, names) for row in rows)]) if rows else ""


def board_text(board: Board) -> str:
    return render("board.txt", board=board, table=board_table, aligned=table).removesuffix("\n")


def left_out_text(board: Board) -> str:
    return board_text(replace(board, rankings=[])) if board.left_out else ""


def changes_text(changes: Changes | None) -> str:
    return render("changes.txt", changes=changes)


def board_files(
    board: Board,
    site: Links | None = None,
    changes: Changes | None = None,
    queue: Sequence[Waiting] = (),
    pages_of_withdrawn: Mapping[str, int] | None = None,
) -> Files:
    site = site or Links(root="")
    pictures = {stem: frontier_pictures(ranking, stem) for stem, ranking in board.named().items()}
    values = {"board": board, "table": board_table, "pictures": pictures, "place_of": place_of}
    values |= {"site": site, "changes": changes, "queue": queue}
    values["pages_of_withdrawn"] = pages_of_withdrawn or {}
    files = {
        str(site["board"]): page_bytes(render("board.html", **values)),
        "board.json": json_bytes(board_data(board, changes)),
        "board.csv": (board_csv(board) + "\n").encode(errors="replace"),
    }
    if not site.is_public:
        files["board.md"] = page_bytes(render("board.md", **values))
        files |= picture_files(picture for found in pictures.values() for picture in found)
    return files


def board_data(board: Board, changes: Changes | None) -> dict[str, Any]:
    return board.data() | {"changes": changes and changes.data()}


def site_file_words(said: Disclosure) -> dict[str, list[str]]:
    return {
        "warnings": said.warnings,
        "cost": said.paragraphs("cost"),
        "conditions": said.paragraphs("timing", "place"),
        "system": said.paragraphs(*PARTS["Model and serving disclosure"]),
    }


def site_files(
    board: Board, about: Callable[[Entry], tuple[Receipt, Mapping[str, list[str]]]]
) -> Files:
    """The tasks' own files. `about` gives a run's receipt and its `site_file_words`."""
    files = {}
    for name, ranking in board.site_files().items():
        rows = []
        for entry in ranking.entries:
            receipt, words = about(entry)
            doubts = {view.name: entry.doubts_about(view) for view in ranking.views}
            known = entry.title, entry.row, receipt, entry.score, entry.hardware, entry.ranks
            rows.append(RankedRow(*known, doubts, words))
        files[name] = json_bytes(ranking.site_file(rows))
    return files
