"""`git add -A` takes no secret, and sealrun removes no rule of the user's."""

import json

import pytest

from sealrun.manifests import git as rules
from tests.evidence.operator import commit, committed, git
from tests.lab import SECRET, Lab, make_items
from tests.parts.needs import need_program

GOLD = b"zq-id-1,yes"


@pytest.fixture
def board(tmp_path):
    return Lab(tmp_path / "repository" / "board")


def write_items(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\n" for item in make_items(text=text)))
    return path


def findings(board):
    from sealrun.orchestrator.secret_files import leaks

    return [(leak.paths, leak.is_current) for leak in leaks(board.workspace)]


@pytest.mark.parametrize(
    "name", ["items.jsonl", "pools/raw/my [draft] *1 .jsonl ", "#é\nx.jsonl", "../beside.jsonl"]
)
def test_what_seal_read_is_not_committed(board, name):
    top = board.root.parent
    git(top, "init", "-q")
    items, gold, ids = write_items(board.root / name), board.root / "gold.csv", board.root / "ids"
    gold.write_bytes(b"id,expected\n" + GOLD)
    ids.write_text("zq-id-2\n")
    (link := board.root / "link").symlink_to(items)
    sealed = board.run("seal", link, "--gold", gold, "--long-ids", ids, "--pool", "p")
    assert (sealed["in_git"], sealed.stderr) == ([], "")
    (top / ".git/info/exclude").unlink()  # As in a colleague's clone.
    git(top, "add", "-A")
    board.root = top
    assert b"sealed_at" in committed(board) and b"zq-" not in committed(board)


def test_a_refused_file_stays_out_too_and_so_after_a_reset(board):
    commit(board)
    items = write_items(board.root / "items.jsonl")
    items.write_text(items.read_text() + "{")
    board.run("seal", items, board.root / "ledger.jsonl", "--pool", "p", expect=2)
    assert "\n/ledger.jsonl" not in (board.root / ".gitignore").read_text()
    git(board.root, "reset", "-q", "--hard")
    commit(board)
    assert SECRET.encode() not in committed(board)


def test_a_dry_run_keeps_its_file_out_too(board):
    board.run("seal", write_items(board.root / "items.jsonl"), "--dry-run")
    commit(board)
    assert SECRET.encode() not in committed(board)


def test_a_public_pools_file_and_another_folders_are_left_alone(board, tmp_path):
    before = (board.root / ".gitignore").read_bytes()
    board.run("seal", write_items(board.root / "open.jsonl"), "--pool", "open", "--public")
    board.run("seal", write_items(tmp_path / "far.jsonl", "far"), "--pool", "far")
    assert (board.root / ".gitignore").read_bytes() == before
    assert not (tmp_path / ".gitignore").exists()


def test_a_tracked_file_is_named_at_once_and_by_doctor(board):
    items = write_items(board.root / "items.jsonl")
    commit(board)
    sealed = board.finish(board.start("seal", items, "--pool", "p"), 0)
    assert sealed["in_git"] == ["items.jsonl"] and "git rm --cached -- items.jsonl" in sealed.stderr
    (found,) = [f for f in board.run("doctor", expect=2)["findings"] if f["subject"] == "git"]
    assert found["state"] == "problem" and "items.jsonl" in found["detail"]
    git(board.root, "rm", "-q", "--cached", "items.jsonl")
    commit(board)
    assert findings(board) == [(["items.jsonl"], False)]


def test_a_copy_under_another_name_and_a_forced_key_are_found(board):
    items = [
        item | {"state": f"A text on topic {n} that nobody else has written"}
        for n, item in enumerate(make_items())
    ]
    board.seal(items)
    (board.root / "notes.md").write_text("A text on topic 3 that nobody else has written")
    commit(board)
    assert findings(board) == []
    (board.root / "backup.csv").write_text("".join(f"{item['state']},1\n" for item in items))
    git(board.root, "add", "-f", "keys/pool.key")
    assert sorted(findings(board)[0][0]) == ["backup.csv", "keys/pool.key"]


@pytest.mark.parametrize("own", [b"private/\n", b"keys/*.key\r\n*.age\r\nprivate/"])
def test_no_line_of_the_users_is_removed_or_moved(tmp_path, own):
    (tmp_path / ".gitignore").write_bytes(own)
    rules.write_rules(tmp_path)
    written = (tmp_path / ".gitignore").read_bytes()
    rules.write_rules(tmp_path)
    assert written.startswith(own) and (tmp_path / ".gitignore").read_bytes() == written
    git(tmp_path, "init", "-q")
    paths = "private/a", "keys/pool.key", "runs/a/001/private/raw.jsonl", "replies/a/001.age"
    assert git(tmp_path, "check-ignore", *paths).split() == list(paths[:3])


@pytest.mark.parametrize("own", ["runs/", "*.jsonl\nreplies\n*.json", "keys/\nSHA256SUMS"])
@pytest.mark.parametrize("comes", ["first", "later"])
def test_no_rule_of_the_users_hides_evidence_and_none_of_ours_shows_a_secret(tmp_path, own, comes):
    git(tmp_path, "init", "-q")
    (tmp_path / ".gitignore").write_text(own * (comes == "first"))
    board = Lab(tmp_path)
    board.run("seal", write_items(tmp_path / "pools/raw.jsonl"), "--pool", "p")
    (tmp_path / ".git/info/exclude").unlink()
    if comes == "later":
        rules.add_lines(tmp_path / ".gitignore", [own.encode()])
        assert "run `sealrun init`" in board.run("audit", expect=1).text
        board.run("init", tmp_path)
    board.run("audit")
    paths = "pools/raw.jsonl", "keys/pool.key", "runs/a/001/private/a", "runs/a/001/receipt.json"
    paths += "ledger.jsonl", "replies/a/001.age", "keys/pool.pub"
    assert git(tmp_path, "check-ignore", *paths).split() == list(paths[:3])


def test_the_users_own_secrets_stay_ignored(tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / ".gitignore").write_text("keys/\nruns/\n*.csv\n")
    rules.write_rules(tmp_path)
    paths = ["keys/id_ed25519", "pools/raw/gold.csv", "runs/a/.env", "runs/a/2024-01/b"]
    ours = "keys/signing.pub", "runs/a/001/receipt.json", "runs/a/417001/pins/row.json"
    assert git(tmp_path, "check-ignore", *paths, *ours).split() == paths


def test_a_rule_further_down_is_named_and_not_fought(board):
    git(board.root, "init", "-q")
    (board.root / "runs/.gitignore").write_text("*.json\n")
    before = (board.root / ".gitignore").read_bytes()
    board.run("init", board.root)
    assert board.run("audit", expect=1)["problems"][0]["what"] == "runs/.gitignore"
    assert (board.root / ".gitignore").read_bytes() == before


def test_a_revealed_pools_files_are_no_secret(board, tmp_path):
    commit(board)
    board.run("seal", items := write_items(tmp_path / "items.jsonl"), "--pool", "p")
    board.run("reveal", "p", "--out", board.root / "published")
    items.rename(board.root / "items.jsonl")
    assert findings(board) == []


def _on_a_merged_branch(board, items):
    git(board.root, "checkout", "-qb", "side")
    commit(board)
    git(board.root, "rm", "-q", "--cached", items)
    git(board.root, "commit", "-qm", "Oops")
    git(board.root, "checkout", "-q", "main")
    git(board.root, "merge", "-q", "--no-ff", "--no-edit", "side")
    git(board.root, "branch", "-qd", "side")
    return items


def _in_the_stash(board, items):
    git(board.root, "stash", "-qu")
    git(board.root, "stash", "apply", "-q")
    return items


def _moved_out(board, items):
    commit(board)
    items = items.rename(board.root.parent / "moved.jsonl")
    commit(board)
    return items


@pytest.mark.parametrize("way", [_on_a_merged_branch, _in_the_stash, _moved_out])
def test_a_file_is_found_wherever_the_history_has_it(board, way):
    commit(board)
    items = way(board, write_items(board.root / "items.jsonl"))
    sealed = board.run("seal", items, "--pool", "p")
    assert sealed["in_git"] == ["items.jsonl"] and "history holds" in sealed.stderr
    assert findings(board) == [(["items.jsonl"], False)]


def test_a_file_that_is_moved_after_sealing_is_found(board):
    commit(board)
    board.run("seal", items := write_items(board.root / "items.jsonl"), "--pool", "p")
    items.rename(board.root / "rows/moved")
    assert findings(board) == [(["rows/moved"], True)]


def test_a_scorer_and_what_it_reads_are_not_committed(board):
    need_program("bwrap")
    (items := board.root / "items.csv").write_text("input,target\nzq-one,1\n")
    (board.root / "words.txt").write_text("zq-word")
    for name, value in (("first", "open('words' + '.txt'.lower()).read()"), ("second", "'zq-'")):
        scorer = board.root / f"{name}.py"
        scorer.write_text(f"def score(answer, targets):\n    return answer == {value}  # zq-\n")
    board.run("seal", items, "--pool", "p", "--scorer", board.root / "first.py")
    board.run("amend", "--pool", "p", "--scorer", board.root / "second.py", "--why", "a test")
    commit(board)
    assert b"zq-" not in committed(board)
