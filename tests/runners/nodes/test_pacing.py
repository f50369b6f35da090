"""One provider's rate limits, shared by all the attempts of a process."""

import pytest

from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.inputs.settings import VerdaSettings
from sealrun.runners.providers import pacing
from sealrun.runners.providers.verda.provider import Verda
from tests.standins import VerdaStandIn
from tests.standins.machines import NoMachines


class Clock:
    at = 1000.0

    def monotonic(self):
        return self.at

    def sleep(self, seconds):
        self.at += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", Clock())
    return pacing.time


def test_no_minute_holds_more_than_the_limit_of_a_route_or_of_all(clock):
    pace, sent = pacing.RequestPace(2), []
    for route in ["a"] * 5 + [str(n) for n in range(17)]:
        with pacing.urgently():
            pace.await_turn(route)
        sent.append(clock.at - 1000)
    assert sent == [0, 0, 60, 60, 120] + [120] * 15 + [180] * 2


def test_polling_leaves_room_for_a_release(clock):
    pace = pacing.RequestPace(10)
    for _ in range(7):
        pace.await_turn("a")
    assert clock.at == 1060
    with pacing.urgently():
        for _ in range(9):
            pace.await_turn("a")
    assert clock.at == 1060


def test_a_retry_after_holds_back_every_route(clock):
    pace = pacing.RequestPace(2)
    pace.pause(7)
    pace.await_turn("other")
    assert clock.at == 1007


def test_two_attempts_share_one_limit(clock, monkeypatch):
    with VerdaStandIn(NoMachines()) as standin:
        for name, value in standin.environment().items():
            monkeypatch.setenv(name, value)
        asked = []
        standin.on_request = lambda method, path: asked.append((clock.at, method, path))
        settings = VerdaSettings(**standin.settings() | {"requests_per_minute": 1})
        for _ in range(2):
            Verda(settings).offers(MachineNeeds())
    assert len(asked) == len(set(asked)) > len({request[1:] for request in asked})
