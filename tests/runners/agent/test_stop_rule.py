"""The one rule by which a system's failures end a pass."""

import pytest

from sealrun.runners.agent.timing.client import RESET, TIMEOUT, Exchange
from sealrun.runners.agent.timing.stop_rule import DIED, THREE_FAILURES, StopRule

# By letter: whether it is a failure, and the exchange.
ENDS = {
    ".": (False, Exchange(200, b"", 1)),
    "r": (False, Exchange(422, b"", 1)),
    "x": (True, Exchange(500, b"", 1)),
    "t": (True, Exchange(None, b"", 1, TIMEOUT)),
    "c": (True, Exchange(None, b"", 1, RESET)),
}


def run(letters, failed=lambda failed, _: failed, **options):
    """After how many it stopped, and why."""
    rule = StopRule(failed, **options)
    for count, letter in enumerate(letters, 1):
        if why := rule.after(*ENDS[letter]):
            return count, why
    return None


@pytest.mark.parametrize(
    ("letters", "count"), [("xxx.", 3), (".xtc.", 4), ("xx.xxx", 6), ("x.x.xxx", 7), ("..xxx", 5)]
)
def test_the_third_failure_in_a_row_stops_it(letters, count):
    assert run(letters) == (count, THREE_FAILURES)


@pytest.mark.parametrize("letters", ["xx.xx.xx", "xxrxx", "rrrrr", "x.x.x.x"])
def test_an_answer_or_a_refusal_ends_a_streak(letters):
    assert run(letters) is None


def test_a_death_stops_it_at_the_first_request_without_a_reply():
    assert run(".xc.", is_alive=lambda: False) == (3, DIED)


@pytest.mark.parametrize("status", [401, 402, 403, 429])
def test_some_statuses_stop_it_at_once_unless_they_are_refusals_or_were_retried(status):
    exchange, rule = Exchange(status, b"", 1), StopRule(lambda failed, _: failed)
    assert rule.after(False, exchange) is None
    assert rule.after(True, exchange) == f"the system answered with status {status}"
    assert StopRule(lambda failed, _: failed, statuses=()).after(True, exchange) is None


def test_an_answered_control_starts_the_count_again():
    answers = iter([True, True, False])
    assert run("x" * 12, answers_control=lambda: next(answers)) == (9, THREE_FAILURES)


@pytest.mark.parametrize(("answers", "left"), [([False, True, True], 1), ([False] * 7, 2)])
def test_after_a_timeout_controls_are_sent_until_one_is_answered_but_at_most_five(answers, left):
    answers = iter(answers)
    assert run("t.", answers_control=lambda: next(answers)) is None
    assert len(list(answers)) == left


def test_a_sound_system_has_few_replies_parsed_and_is_never_probed():
    parsed = []
    unasked = {"is_alive": pytest.fail, "answers_control": pytest.fail}
    assert run("." * 30, lambda failed, _: parsed.append(failed), **unasked) is None
    assert len(parsed) == 10
