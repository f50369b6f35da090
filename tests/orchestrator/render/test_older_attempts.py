"""An attempt that a receipt names only among its older ones still counts, and cannot be hidden."""

import shutil
from decimal import Decimal

from sealrun.manifests.evidence import earlier
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.fields import now
from sealrun.orchestrator.render import report


def test_a_bundle_shows_an_older_attempt_or_says_that_it_cannot(measured, monkeypatch, tmp_path):
    monkeypatch.setattr(earlier, "MOST_RECENT", 1)
    last = measured.run("smoke", "listed").attempt
    assert [one["attempt"] for one in last.receipt["earlier_attempts"]] == [2]
    assert last.receipt["older_attempts"]["numbers"] == [[1, 1]]
    measured.run("export", last.path, "--out", tmp_path / "whole")
    assert (tmp_path / "whole" / "attempts" / "001" / "receipt.json").exists()

    journal = Journal(last.path)
    paid = journal.config.older_attempts.replace(usd=Decimal(5), rental_usd=Decimal(2))
    journal.config = journal.config.replace(older_attempts=paid)
    assert (journal.cost(now()).row_usd, journal.cost(now()).rental_usd) == (5, 2)

    with monkeypatch.context() as dishonest:
        honest = report._attempts
        dishonest.setattr(report, "_attempts", lambda *a: {n: honest(*a)[n] for n in (2, 3)})
        assert "attempt 1 is left out" in measured.run("export", last.path, expect=1).stderr

    shutil.rmtree(measured.attempt(1, "listed").path)
    measured.run("export", last.path, "--out", tmp_path / "less")
    assert "cannot be shown: 1" in (tmp_path / "less" / "disclosure.md").read_text()
