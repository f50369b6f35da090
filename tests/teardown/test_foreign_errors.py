"""An error that sealrun did not foresee, in the release, is an unconfirmed teardown."""

import pytest

from sealrun.runners.nodes.owned import LocalNode
from tests.lab import SECRET


@pytest.mark.parametrize("method", ["is_account", "list_resources"])
def test_it_ends_with_a_receipt_and_exit_5(lab, monkeypatch, method):
    def broken(*_):
        raise KeyError(SECRET)

    original = getattr(LocalNode, method)

    def from_the_release_on(*arguments):
        return broken() if "release" in lab.attempt(1).steps else original(*arguments)

    lab.row()
    with monkeypatch.context() as patch:
        patch.setattr(LocalNode, method, from_the_release_on)
        patch.setattr(LocalNode, "release_timeout_s", 0.1)
        ran = lab.run("measure", "toy", expect=5)
        assert (ran["teardown"], ran.attempt.receipt["teardown"]["detail"]) == (
            "unconfirmed",
            "KeyError",
        )
        assert SECRET not in ran.text + lab.run("reap", expect=5).text
    lab.run("reap")
    lab.run("audit", "--live")
