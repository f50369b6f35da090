"""A board with hardly any self-hosted rows has no other anchors than hosted ones."""

import shutil

import pytest

from tests.lab import SECRET
from tests.parts import chat_server


@pytest.mark.slow
def test_hosted_rows_equate_two_pools_of_questions(theirs):
    lab = theirs.lab
    for pool, wrong in (("chat", 0), ("harder", 3)):
        targets = {n: 0 if n <= wrong else n for n in range(1, 13)}
        items = [
            {"input": f"{SECRET} {pool} say:{n}", "target": str(t)} for n, t in targets.items()
        ]
        lab.seal(items, pool, "--scorer=number", "--public")
    for name in "abcd":
        theirs.row(f'model = "{name}"', name=name)
        for pool in ("harder",) if name == "d" else ("chat", "harder"):
            lab.run("measure", name, "--pool", pool)
    for name, pool in (("early", "chat"), ("late", "harder")):
        folder = lab.row(name, f"says={name}", top='protocol = "chat"', pool=pool)
        shutil.copy(chat_server.__file__, folder / "server" / "server.py")
        lab.run("measure", name)
    found = lab.run("equate", "harder", "--to", "chat", "--freeze")
    assert found["offsets"]["accuracy"]["value"] == 0.25
    own, ranking = lab.run("report")["rankings"]
    assert {row["row"]: row["accuracy"] for row in own["rows"]} == {"early": 1, "late": 1}
    last = ranking["rows"][-1]
    assert (ranking["pool"], last["row"], last["rank"]) == ("chat", "d", 1)
    assert (last["accuracy"], last["raw_metrics"][0]["value"]) == (1, 0.75)
    page = (lab.root / "reports" / "board.html").read_text()
    assert "The items of chat, harder are public." in page
    assert lab.run("campaign", *"abcd", "--pool", "harder")["ranked"] == 4
