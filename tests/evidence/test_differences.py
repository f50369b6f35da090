"""Each way in which the disk can differ from the ledger, on a copy of the stored sample."""

import shutil

import pytest

from sealrun.manifests import differences as module
from sealrun.manifests.differences import Mismatch, differences, unrecorded
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.io import digests
from tests.formats.test_samples import SAMPLES, unpacked

RUN = "runs/toy/001"
SCORE = f"{RUN}/later/001-score.json"
PREREG = "registrations/toy/sample/PREREG"


@pytest.fixture
def workspace(tmp_path):
    return unpacked(SAMPLES[-1], tmp_path, "chat").workspace


def cut_ledger(root, step):
    """From the first line of that step on."""
    text = (root / "ledger.jsonl").read_text()
    (root / "ledger.jsonl").write_text(text[: text.rfind("\n", 0, text.index(f':"{step}"')) + 1])


def remove(root, *patterns):
    for pattern in patterns:
        (path,) = root.glob(pattern)
        path.unlink()


def found(workspace, *kinds):
    listed = differences(workspace, workspace.read_ledger(), *kinds)
    return [(one.kind, workspace.relative(one.path)) for one in listed]


DAMAGE = {
    Mismatch.NOT_OPENED: (RUN, lambda root: cut_ledger(root, "opened")),
    Mismatch.NOT_CLOSED: (RUN, lambda root: cut_ledger(root, "closed")),
    Mismatch.NOT_EXPOSED: (
        RUN,
        lambda root: (cut_ledger(root, "exposed"), remove(root, f"{RUN}/receipt.json")),
    ),
    Mismatch.MISPLACED: ("runs/toy/1", lambda root: (root / RUN).rename(root / "runs/toy/1")),
    Mismatch.FOLDER_MISSING: (RUN, lambda root: shutil.rmtree(root / RUN)),
    Mismatch.INCOMPLETE: (RUN, lambda root: remove(root, f"{RUN}/pins/row.json")),
    Mismatch.OTHER_RECEIPT: (RUN, lambda root: (root / RUN / "receipt.json").write_text("{}")),
    Mismatch.FILE_NOT_ENTERED: (
        f"{RUN}/later/009-score.json",
        lambda root: shutil.copy(root / SCORE, root / RUN / "later/009-score.json"),
    ),
    Mismatch.FILE_MISSING: (SCORE, lambda root: remove(root, SCORE)),
    Mismatch.FILE_CHANGED: (f"{PREREG}.md", lambda root: remove(root, f"{PREREG}.md")),
    Mismatch.REVEAL_NOT_ENTERED: ("pools/sample", lambda root: cut_ledger(root, "revealed")),
    Mismatch.COPY_DAMAGED: (RUN, lambda root: remove(root, "replies/toy/*")),
    Mismatch.REPLIES_MISSING: (
        RUN,
        lambda root: remove(root, "replies/toy/*", f"{RUN}/private/raw.jsonl"),
    ),
}


def test_a_whole_workspace_has_none(workspace):
    assert found(workspace, *Mismatch) == []


@pytest.mark.parametrize("kind", DAMAGE, ids=lambda kind: kind.name)
def test_each_is_found_by_itself_and_among_all(workspace, kind):
    path, damage = DAMAGE[kind]
    damage(workspace.root)
    assert found(workspace, kind) == [(kind, path)]
    assert (kind, path) in found(workspace, *Mismatch)


def test_a_journal_is_compared_with_its_opening_and_its_exposure(workspace):
    journal = workspace.root / RUN / "journal.jsonl"
    ledger = workspace.read_ledger()
    module.require_as_opened(ledger, Journal(journal.parent))
    assert module.lacks_checkpoint(ledger, Journal(journal.parent))
    # As an older release wrote it, which kept no checkpoint.
    first = journal.read_text().splitlines(keepends=True)[0]
    journal.write_text(first.replace('{"version":2,', '{"version":1,'))
    assert not module.lacks_checkpoint(ledger, Journal(journal.parent))
    with pytest.raises(BadEvidence, match="not the attempt that the ledger names"):
        module.require_as_opened(ledger, Journal(journal.parent))


def test_what_every_attempt_asks_reads_no_file_of_a_closed_one(workspace, monkeypatch):
    ledger = workspace.read_ledger()
    for owner, name in (digests, "sha256_file"), (module, "sha256_file"), (module, "Journal"):
        monkeypatch.setattr(owner, name, type("Unusable", (), {}))
    assert unrecorded(workspace, ledger) == []
    monkeypatch.setattr(type(workspace), "attempts", None)
    assert differences(workspace, ledger, Mismatch.REPLIES_NOT_COPIED) == []
