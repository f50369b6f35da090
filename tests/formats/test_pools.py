"""Pools that were sealed before there were tasks keep both of their hashes."""

import json
import subprocess

import pytest

from sealrun import BadInput
from sealrun.manifests.evidence.facts import Sealed
from sealrun.orchestrator.pool_history import require_unedited
from tests.evidence.operator import edit_json
from tests.formats.released import second_release
from tests.lab import make_items

DECISIONS = [{"own": 1, "provenance": {"by": "x"}, "group": "g"} | one for one in make_items(6)]
QUESTIONS = [{"tier": "Hard", "input": f"q{n}", "split": "test", "target": "a"} for n in range(6)]
SETTINGS = "--scorer=exact --max-tokens=1024 --temperature=1 --top-p=1 --seed=0 --system=s"


@pytest.mark.parametrize(
    ("items", "flags", "edit"),
    [
        (DECISIONS, "--gap=2", {"option_counts": [9]}),
        (QUESTIONS, SETTINGS, {"chat": {"scorer": "exact"}}),
    ],
    ids=["jevbench", "questions"],
)
def test_the_same_file_is_the_same_pool_and_an_edit_is_seen(lab, tmp_path, items, flags, edit):
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    seal = "seal", path, "--pool=old", *flags.split()
    line = [*second_release(lab, tmp_path / "old"), *seal, "--workspace", lab.root]
    subprocess.run(line, cwd=tmp_path / "old", check=True, capture_output=True)
    entered = lab.workspace.read_ledger().facts(Sealed)

    assert lab.run(*seal)["version"] == 1
    ledger = lab.workspace.read_ledger()
    assert ledger.facts(Sealed) == entered
    require_unedited(ledger, pool := lab.workspace.pool("old"))

    file, upgraded = pool.folder / "pool.json", pool.record.model_dump(mode="json")
    stored = file.read_text()
    for change in (edit, upgraded | {"task": {"name": "other"}}, upgraded | {"version": 3}):
        file.write_text(stored)
        edit_json(file, **change)
        with pytest.raises(BadInput, match="is not as it was sealed"):
            require_unedited(ledger, lab.workspace.pool("old"))
