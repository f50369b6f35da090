"""A receipt names every earlier attempt, and an attempt does not grow with their count."""

from decimal import Decimal

import pytest

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.earlier import earlier_numbers, listed_and_older, unaccounted
from sealrun.manifests.evidence.receipt import EarlierAttempt, Links, RunConfig
from sealrun.manifests.evidence.signing import PublicKey
from tests.lab import Lab


def attempts(numbers, still_open=()):
    return [
        EarlierAttempt(
            attempt=number,
            mode="smoke",
            status=None if number in still_open else "passed",
            tag="kept" if number % 2 else "other",
            usd=Decimal("0.25"),
            receipt_sha256=None if number in still_open else f"{number:064x}",
        )
        for number in numbers
    ]


def config_after(earlier, **links):
    listed, older = listed_and_older(earlier, Links(**links), "kept")
    return RunConfig.model_construct(earlier_attempts=listed, older_attempts=older)


def test_up_to_sixteen_are_all_listed():
    config = config_after(earlier := attempts(range(1, 17)))
    assert (config.earlier_attempts, config.older_attempts) == (earlier, None)


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_more_are_named_in_the_same_room(count):
    config = config_after(attempts(range(1, count + 1)))
    older = config.older_attempts
    assert (len(config.earlier_attempts), older.numbers) == (16, [(1, count - 16)])
    assert (older.usd, older.rental_usd) == (Decimal(count - 16) / 4, Decimal(count - 16) / 8)


def test_open_and_linked_ones_stay_listed_and_other_clones_are_named():
    numbers = [1, 417001, 2, 417002, *range(3, 40)]
    config = config_after(attempts(numbers, still_open=[5]), resumes=9)
    assert [one.attempt for one in config.earlier_attempts] == [5, 9, *range(24, 40)]
    assert config.older_attempts.numbers == [(1, 4), (6, 8), (10, 23), (417001, 417002)]
    assert sorted(earlier_numbers(config)) == sorted(numbers)


def test_no_attempt_can_be_left_out_or_swapped():
    config = config_after(earlier := attempts(range(1, 41)))
    whole = {one.attempt: one.receipt_sha256 for one in earlier}
    assert unaccounted(config, whole) is None
    for number in whole:
        without = {n: digest for n, digest in whole.items() if n != number}
        assert f"attempt {number} is left out" in unaccounted(config, without)
        assert "that the receipt names" in unaccounted(config, whole | {number: "f" * 64})


def test_an_attempt_checks_no_ledger_line_that_was_checked_before(tmp_path, monkeypatch):
    office = Lab(tmp_path / "workspace")
    office.seal()
    workspace = office.workspace
    entries = workspace.read_ledger().entries
    monkeypatch.setattr(PublicKey, "signed", lambda *_: False)
    with workspace.anchored() as held:
        assert entries
        assert held.read_ledger().entries == entries
    with pytest.raises(BadEvidence, match="is not signed"):
        office.workspace.read_ledger()
