"""The soak of scores notices a run that a fault changed, and one that it kept from a rank."""

import pytest

from tests.soak import scores

HOSTED_SEED, AT_EIGHT = 5, ("secret", "--concurrency=8")
# A controller that takes any failure for the system's own.
CARELESS = "from sealrun.orchestrator.attempt import retries as r\nr.Retries._settles = lambda *_:1"


@pytest.mark.parametrize(
    ("failing", "broken"), [([b"text 30 "], scores.BROKEN[0]), ([b"text 3"], scores.BROKEN[1])]
)
@pytest.mark.slow
def test_each_broken_promise_is_counted(tmp_path, monkeypatch, failing, broken):
    (tmp_path / "sitecustomize.py").write_text(CARELESS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    def fault(self):
        self._api.fault = lambda body: any(text in body for text in failing) and 503
        return "an outage", None

    monkeypatch.setattr(scores.Hosted, "fault", fault)
    monkeypatch.setattr(scores, "MOST_ATTEMPTS", 1)
    found, _ = scores.episode(tmp_path, HOSTED_SEED)
    assert [name for name in scores.BROKEN if found[name]] == [broken]


@pytest.mark.slow
def test_too_many_in_flight_are_seen_by_the_server(tmp_path, monkeypatch):
    seal = scores.Lab.seal
    monkeypatch.setattr(scores.items, "concurrency_of", lambda _: 2)
    monkeypatch.setattr(scores.Lab, "seal", lambda lab, items, *_: seal(lab, items, *AT_EIGHT))
    monkeypatch.setattr(scores, "FAULTY_ATTEMPTS", 0)
    found, _ = scores.episode(tmp_path, HOSTED_SEED)
    assert [name for name in scores.items.BROKEN if found[name]] == [scores.items.BROKEN[3]]
