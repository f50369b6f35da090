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
    from sealrun.manifests.secret_files import leaks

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


def test_a_rule_that_an_upgrade_brings_lets_no_ignored_file_in(tmp_path):
    rules.write_rules(tmp_path)
    path = tmp_path / ".gitignore"
    path.write_text(path.read_text().replace("!/replies/**\n", "") + "/replies/mine.txt\n")
    rules.write_rules(tmp_path)
    git(tmp_path, "init", "-q")
    assert "!/replies/**" in path.read_text()
    assert (
        git(tmp_path, "check-ignore", "replies/mine.txt", "replies/a/.b.partial").count("\n") == 2
    )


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
