"""The team's soak notices a false statement."""

import pytest

from sealrun.orchestrator.plan.identity import Pinned
from tests.soak import team


@pytest.mark.slow
def test_a_system_that_is_not_recognised_is_counted(tmp_path, monkeypatch):
    working = team.Team(tmp_path, 0)
    monkeypatch.setattr(Pinned, "identities", lambda _: [f"code:{len(working.made)}"])
    for _ in range(2):
        path = working.home.run("measure", "one").attempt
        working.made.append(team.Made("one", int(path.path.name), "secret", set(path.seen), []))
    assert not working.findings()["false scores"]
    monkeypatch.setattr(team, "_prediction", lambda item: "none of them")
    found = working.findings()
    assert (found["false scores"], found["false claims of a first showing"]) == (2, 1)
    assert not found["attempts that lost replies"] + found["clones with plaintext in a commit"]

    working.made[0].replies = [("zq-id-1", "a reply that is not there")]
    (working.home.root / "notes").write_text(team.ITEMS[0]["state"])
    found = working.findings()
    assert found["attempts that lost replies"] == found["clones with plaintext in a commit"] == 1
