"""A report and the board as files, and the board as text for a terminal."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.markup import csv_text, page_bytes
from sealrun.manifests.io.terminal_text import table
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render import board_table
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.board_pictures import frontier_pictures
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


def board_csv(board: Board) -> str:
    rows = [row for ranking in board.rankings for row in ranking.csv_rows()]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([names, *(map(row.get, names) for row in rows)]) if rows else ""


def board_text(board: Board) -> str:
    return render("board.txt", board=board, table=board_table, aligned=table).removesuffix("\n")


def left_out_text(board: Board) -> str:
    return board_text(replace(board, rankings=[])) if board.left_out else ""


def board_files(board: Board) -> Files:
    pictures = {stem: frontier_pictures(ranking, stem) for stem, ranking in board.named().items()}
    values = {"board": board, "table": board_table, "pictures": pictures, "place_of": place_of}
    return {
        "board.html": page_bytes(render("board.html", **values)),
        "board.md": page_bytes(render("board.md", **values)),
        "board.json": pretty_json(board.data()),
        "board.csv": (board_csv(board) + "\n").encode(errors="replace"),
    } | picture_files(picture for found in pictures.values() for picture in found)
