"""A board of hosted rows alone has no other anchors."""

import pytest

from tests.lab import SECRET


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
    found = lab.run("equate", "harder", "--to", "chat", "--freeze")
    assert found["offsets"]["accuracy"]["value"] == 0.25
    (ranking,) = lab.run("report")["rankings"]
    last = ranking["rows"][-1]
    assert (ranking["pool"], last["row"], last["rank"]) == ("chat", "d", 1)
    assert (last["accuracy"], last["raw_metrics"][0]["value"]) == (1, 0.75)
    assert "harder" in (lab.root / "reports" / "board.html").read_text()
    assert lab.run("campaign", *"abcd", "--pool", "harder")["ranked"] == 4
