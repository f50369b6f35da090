import shutil
from pathlib import Path

import pytest

from tests.lab import SECRET
from tests.nodes import files_holding


@pytest.fixture
def hostile(lab):
    """Measures a system with bad habits, and checks what must hold whatever it does."""

    def measure(items, *habits, expect=0, limits="", timeout="60s"):
        lab.seal(items)
        limits = f'[limits]\nrequest_timeout = "{timeout}"\n{limits}'
        install = "before=import habits; habits.install()"
        folder = lab.row("toy", install, *habits, tables=limits, weights=True)
        shutil.copy(Path(__file__).with_name("habits.py"), folder / "server")
        ran = lab.run("measure", "toy", expect=expect)
        assert ran["teardown"] == "confirmed"
        assert ran.attempt.receipt["shred"]["done"]
        assert "Not scored" not in ran.stderr
        lab.run("verify", ran["dir"])
        shown = lab.run("report", ran["dir"], as_json=False).text + ran.text
        assert "\x1b" not in shown and SECRET not in shown
        assert [p for p in files_holding(lab.root, SECRET) if "private" not in p.parts] == []
        return ran

    return measure
