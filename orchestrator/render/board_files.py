"""The board as HTML, Markdown, JSON and CSV, and as text for a terminal."""

from dataclasses import replace

from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.markup import csv_text, page_bytes
from sealrun.manifests.io.terminal_text import table
from sealrun.orchestrator.render import board_table
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.board_pictures import frontier_pictures
from sealrun.orchestrator.render.render import Files, picture_files, place_of
from sealrun.orchestrator.render.templating import render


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
