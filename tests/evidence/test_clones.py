"""A team keeps the workspace in git."""

import pytest

from tests.evidence.operator import PRICED, UNSEEN, clone, commit, exposure_claim, git, killed, pull
from tests.lab import make_items
from tests.marks import slow


@pytest.fixture
def team(lab):
    for name in ("one", "two"):
        lab.row(name, tables=PRICED, weights=True)
    commit(lab)
    return clone(lab, "a"), clone(lab, "b")


def test_clones_that_measured_different_rows_merge_by_themselves(team):
    a, b = team
    heads = []
    for lab, row in zip(team, ("one", "two"), strict=True):
        lab.run("measure", row)
        lab.run("report")
        heads.append(lab.run("audit")["head"])
    pull(a, b)
    merged = a.run("audit", "--head", ",".join(heads))
    assert (merged["attempts"], merged["notes"]) == (2, [])
    assert [row["rank"] is not None for row in a.run("report")["rankings"][0]["rows"]] == [True] * 2
    assert "already seen" in a.run("measure", "two", expect=2).stderr

    a.run("smoke", "one")
    b.run("smoke", "two")
    pull(b, a)
    assert b.run("audit", "--head", merged["head"])["attempts"] == 4

    # Once the branches are joined, neither can be dropped.
    ledger = a.root / "ledger.jsonl"
    lines = ledger.read_text().splitlines(keepends=True)
    ledger.write_text("".join(line for line in lines if "two" not in line))
    assert "does not follow" in a.run("audit", expect=1).text


@pytest.mark.slow
def test_clones_that_measured_the_same_row_keep_both_attempts_and_say_so(team):
    a, b = team
    first, second = (lab.run("measure", "one") for lab in team)
    pull(b, a)
    pull(a, b)
    for lab in team:
        audit = lab.run("audit")
        assert audit["attempts"] == 2 and "Both attempts are kept" in audit["notes"][0]
        (ranked,) = lab.run("report")["rankings"][0]["rows"]
        assert ranked["attempt"] == first["attempt"] and "measured-twice" in ranked["marks"]
    assert UNSEEN not in exposure_claim(b, second["dir"])
    a.add_to_row("one", '[limits]\nlease = "20m"')
    a.run("amend", "one", "--why", "a test")
    a.run("verify", a.run("smoke", "one")["dir"])


@pytest.mark.parametrize(("shared", "unseen"), [(0, True), (2, False)])
def test_clones_that_showed_one_system_overlapping_pools_say_so(team, shared, unseen):
    a, b = team
    b.seal(make_items(shared) + make_items(12, text="fresh")[shared:], "other")
    folders = a.run("measure", "one")["dir"], b.run("measure", "one", "--pool", "other")["dir"]
    pull(a, b)
    pull(b, a)
    for lab, folder in zip(team, folders, strict=True):
        assert (UNSEEN in exposure_claim(lab, folder)) == unseen


def test_a_clone_that_converts_line_ends_finds_no_forgery(lab):
    lab.row()
    pins = lab.run("smoke", "toy").attempt.receipt["pins"]
    commit(lab)
    converted = clone(lab, "windows", "--config", "core.autocrlf=true")
    converted.run("audit")
    assert converted.run("plan", "toy")["pins"] == pins


def test_git_takes_all_of_the_evidence_and_none_of_the_secrets(lab, tmp_path):
    folder = lab.row(tables=PRICED, weights=True)
    (folder / "server/private").mkdir()
    (folder / "server/private/helper.py").write_text("# $Id$\n")
    lab.run("measure", "toy")
    (tmp_path / "ignore").write_text("*.jsonl\n*.sha256\n*.pub\n*.age\n")
    commit(lab, "-c", f"core.excludesFile={tmp_path / 'ignore'}")
    tracked = git(lab.root, "ls-files").split()
    assert not [path for path in tracked if path.endswith(".key") or "001/private" in path]
    assert {"ledger.jsonl", "keys/signing.pub", "rows/toy/server/private/helper.py"} <= {*tracked}
    other = clone(lab, "other")
    other.run("audit")
    assert other.run("plan", "toy", "--again", "x")["pins"] == lab.attempt(1).receipt["pins"]


@pytest.mark.parametrize(
    ("damage", "hint"),
    [
        (lambda t: f"<<<<<<< HEAD\n{t}", "marker lines"),
        slow(lambda t: t.replace("\n", "\r\n"), "autocrlf"),
    ],
)
def test_reap_releases_although_the_ledger_cannot_be_read(lab, damage, hint):
    from sealrun.runners.agent import main
    from sealrun.runners.transports.local import LocalTransport

    lab.row()
    lab.row("kept", weights=True)
    lab.run("smoke", "kept", "--keep", "10m")
    killed(lab, "after:stream", "measure", "toy")
    ledger = lab.root / "ledger.jsonl"
    whole = ledger.read_text()
    ledger.write_bytes(damage(whole).encode())
    reaped = lab.run("reap", "--kept", expect=1)
    left = LocalTransport().agent_command(main.folders, "/var/tmp")
    assert not [name for name in left if lab.workspace.id in name]
    assert hint in reaped.text
    ledger.write_text(whole)
    lab.run("reap")
    lab.run("audit", "--live")


@pytest.mark.parametrize("lost", [slow(False), True])
def test_a_signing_key_can_be_replaced(lab, tmp_path, lost):
    lab.row(tables=PRICED)
    old = lab.run("measure", "toy")["dir"]
    (tmp_path / "old.pub").write_bytes(lab.workspace.signing_pub.read_bytes())
    if lost:
        lab.workspace.signing_key.unlink()
        assert "sealrun rekey" in lab.run("smoke", "toy", expect=2).stderr
    replaced = lab.run("rekey", "--why", "a test")
    assert (replaced["endorsement"] is None) == lost
    new = lab.run("smoke", "toy")["dir"]
    assert lab.run("verify", old)["key_id"] == replaced["retired"][0]
    assert lab.run("verify", new)["key_id"] == replaced["key_id"]
    lab.run("verify", old, "--key", tmp_path / "old.pub")
    lab.run("verify", new, "--key", tmp_path / "old.pub", expect=1)
    lab.run("verify", lab.run("export", old)["dir"], "--key", lab.workspace.signing_pub)
    assert ("LOST" in lab.run("audit")["notes"][0]) == lost


def test_a_key_that_is_slipped_into_the_file_turns_the_audit_red(lab):
    from sealrun.manifests.evidence.signing import Signer

    with lab.workspace.signing_pub.open("ab") as file:
        file.write(Signer.generate().public.pem())
    assert "keys that the ledger names" in lab.run("audit", expect=1).text
