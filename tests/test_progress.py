"""One stream of events, and what each listener makes of it."""

import re
from decimal import Decimal

import pytest

import sealrun
from sealrun.cli.displays import CampaignTable, StageBars
from sealrun.cli.terminal import Lines
from sealrun.manifests.progress import (
    Advanced,
    AttemptOpened,
    RowChanged,
    StageStarted,
    WaitingFor,
    Warned,
    listening,
    warn,
)


def row_changed(row, stage, advanced=None, has_ended=False):
    return RowChanged(row, 1, stage, has_ended, advanced, Decimal("1.5"), Decimal(0))


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Gives what was drawn so far, without the escape codes."""
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COLUMNS", "120")
    return lambda: re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", capsys.readouterr().err)


def test_a_listener_takes_the_place_of_pythons_warnings():
    heard = []
    with pytest.warns(UserWarning) as shown:
        with listening(heard.append):
            warn("inside")
        warn("outside")
    assert (heard, [str(one.message) for one in shown]) == ([Warned("inside")], ["outside"])


def test_lines_give_each_stage_and_keep_warnings_plain(capsys):
    lines = Lines()
    lines(StageStarted("launch"))
    lines(Warned("a\x1b[2Jb"))
    lines(row_changed("idle", "waiting"))
    lines(row_changed("toy", "stream"))
    lines(row_changed("toy", "stream", Advanced(1, 2, "items")))
    shown = re.sub(r"\[ *[\d.]+ s\] ", "", capsys.readouterr().err).splitlines()
    assert shown == ["launch", r"Warning: a\x1b[2Jb", "toy 1: stream, USD 1.50"]


def test_bars_keep_a_count_of_items_and_drop_what_was_awaited(terminal):
    with StageBars() as bars:
        bars(WaitingFor("no stage yet"))
        bars(StageStarted("stream"))
        bars(Advanced(1200, 1200, "items"))
        bars(WaitingFor("answers"))
        bars(Warned("[red]as typed"))
    drawn = terminal()
    assert "Warning: [red]as typed" in drawn
    assert re.fullmatch(r"stream .* 1,200 of 1,200", drawn.strip().splitlines()[-1].strip())


def test_the_table_puts_rows_in_flight_first(terminal):
    with CampaignTable() as shown:
        shown(row_changed("later", "waiting"))
        shown(row_changed("done", "complete", has_ended=True))
        shown(row_changed("busy", "stream", Advanced(3, 12, "items")))
    *_, busy, done, later, tally = terminal().strip().splitlines()
    assert [line.split()[0] for line in (busy, done, later)] == ["busy", "done", "later"]
    assert "3 of 12" in busy
    assert tally == "1 running, 1 complete, 1 waiting; about USD 4.50"


def test_an_attempt_and_a_campaign_send_their_events_to_the_listener(lab, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", lab.env["DOCKER_HOST"])
    lab.row(), lab.row("other", weights=True)
    with listening((heard := []).append):
        assert sealrun.measure("toy", workspace=lab.root)
    stages = [event.name for event in heard if isinstance(event, StageStarted)]
    assert (stages[0], *stages[-2:]) == ("plan", "receipt", "score")
    assert AttemptOpened(1, None) in heard and Advanced(12, 12, "items") in heard
    with listening((heard := []).append):
        assert sealrun.campaign("other", pool="secret", workspace=lab.root)
    changes = [(event.stage, event.has_ended) for event in heard if isinstance(event, RowChanged)]
    assert (changes[0], changes[-1]) == (("waiting", False), ("complete", True))
