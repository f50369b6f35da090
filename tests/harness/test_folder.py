import io
import os
import tarfile

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.tasks.harness import entries
from sealrun.tasks.harness import folder as packing
from sealrun.tasks.harness.folder import TaskFolder
from tests.harness.scripted import TASKS_PY, write

NEEDED = {
    "tasks.py": TASKS_PY,
    "data/é.jsonl": "{}\n",
    "data/samples_hard.jsonl": "{}\n",
    "logs/server.log": "An item that asks about a log.\n",
    "env/world.py": "",
    ".cache/huggingface/hub/blobs/0a": "rows",
}


def packed(root):
    return TaskFolder.listed(root).packed()


def test_the_same_files_give_the_same_bytes_whatever_their_times_order_and_umask(tmp_path):
    one = write(tmp_path / "one", NEEDED)
    other = write(tmp_path / "other", dict(reversed(NEEDED.items())))
    os.utime(other / "tasks.py", (1, 1))
    (other / "tasks.py").chmod(0o600)
    assert packed(one) == packed(other)
    (other / "tasks.py").chmod(0o700)
    assert packed(one) != packed(other)


def test_it_unpacks_with_its_links_empty_folders_and_programs(tmp_path):
    root = write(tmp_path / "task", NEEDED)
    (root / "out").mkdir()
    (root / "tasks.py").chmod(0o755)
    (root / ".cache/huggingface/hub/rows").symlink_to("blobs/0a")
    (root / "absolute").symlink_to(root / "data")
    with tarfile.open(fileobj=io.BytesIO(packed(root))) as archive:
        assert {(one.mtime, one.uid, one.uname) for one in archive} == {(0, 0, "")}
        archive.extractall(out := tmp_path / "out", filter="data")
    assert (out / ".cache/huggingface/hub/rows").read_text() == "rows"
    assert (out / "absolute").resolve() == out / "data"
    assert (out / "out").is_dir()
    assert os.access(out / "tasks.py", os.X_OK)
    assert all((out / name).read_text() == text for name, text in NEEDED.items())


def test_secrets_results_and_clutter_are_left_out_and_all_but_clutter_is_named(tmp_path):
    root = write(tmp_path, NEEDED)
    before = packed(root)
    named = {
        ".env": "KEY=1",
        "data/.env.local": "KEY=1",
        ".cache/huggingface/token": "hf",
        "deploy": "-----BEGIN OPENSSH " + "PRIVATE KEY-----\n",
        "pool.txt": "# created\nAGE-SECRET-" + "KEY-1ABC\n",
        "logs/2026-05-29T12-38-43+00-00_hard_Ab3.eval": "",
        "old/2026-05-29T12-38-43-00-00_hard_Ab3.json": "",
        "out/m/results_2026-05-29T12-38-43.123456.json": "",
        "out/m/samples_hard_2026-05-29T12-38-43.123456.jsonl": "",
    }
    clutter = {".git/HEAD": "", "data/__pycache__/a.pyc": "", "py/pyvenv.cfg": "", "py/a.py": ""}
    replies = ".cache/inspect_ai/generate"
    write(root, named | clutter | {f"{replies}/model/0a": ""})
    (root / "py/python").symlink_to("/usr/bin/python3")
    os.mkfifo(root / "pipe")
    assert packed(root) == before
    assert TaskFolder.listed(root).left_out.keys() == {*named, "py", "pipe", replies}


@pytest.mark.parametrize("target", ["../gold.jsonl", "/etc/hostname", "data/../.."])
def test_a_link_that_leaves_the_folder_is_refused(tmp_path, target):
    root = write(tmp_path / "task", NEEDED)
    (root / "link").symlink_to(target)
    with pytest.raises(BadInput, match="task/link: is a link to /") as refused:
        packed(root)
    assert "Put a copy" in refused.value.mend


@pytest.mark.parametrize("name", ["sealrun.toml", "board/sealrun.toml"])
def test_a_workspace_within_is_refused(tmp_path, name):
    with pytest.raises(BadInput, match="is a workspace"):
        packed(write(tmp_path, NEEDED | {name: ""}))


def test_too_much_or_nothing_is_refused(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="has no file"):
        packed(tmp_path)
    with (write(tmp_path, NEEDED) / "weights").open("wb") as sparse:
        sparse.truncate(2**30)
    with pytest.raises(BadInput, match="has 1,024 MiB, and at most 512") as refused:
        packed(tmp_path)
    assert "weights" in refused.value.mend
    monkeypatch.setattr(packing, "MOST_FILES", 3)
    with pytest.raises(BadInput, match="more than 3 files"):
        packed(tmp_path)


@pytest.mark.parametrize(
    ("harness", "given", "entry"),
    [
        ("inspect", None, "tasks.py@zq_hard"),
        ("inspect", "./tasks.py@zq_hard", "tasks.py@zq_hard"),
        ("inspect", "task/tasks.py@zq_hard", "tasks.py@zq_hard"),
        ("inspect", "inspect_evals/gsm8k", "inspect_evals/gsm8k"),
        ("lm-eval", None, "a/sums.yaml"),
        ("lm-eval", "sums", "sums"),
    ],
)
def test_the_entry_is_named_from_the_folder(tmp_path, monkeypatch, harness, given, entry):
    files = NEEDED | {"a/sums.yaml": "task: sums\n", "a/shared.yaml": "num_fewshot: 2\n"}
    monkeypatch.chdir(tmp_path)
    folder = TaskFolder.listed(write(tmp_path / "task", files))
    assert entries.chosen(harness, folder, given) == entry


@pytest.mark.parametrize(
    ("harness", "given", "cause", "hint"),
    [
        ("inspect", None, "has 2 tasks", "one of: more.py@zq_hard, tasks.py@zq_hard."),
        ("inspect", "task.py@zq_hard", "has no file task.py", "tasks.py@zq_hard"),
        ("inspect", "../outside.py", "has no file ../outside.py", "tasks.py@zq_hard"),
        ("lm-eval", "tasks.py", "has no file tasks.py for lm-eval", "give --task inspect"),
        ("lm-eval", None, "has no tasks", "give --task inspect"),
    ],
)
def test_a_wrong_entry_is_told_what_there_is(tmp_path, harness, given, cause, hint):
    write(tmp_path, {"outside.py": TASKS_PY})
    folder = TaskFolder.listed(write(tmp_path / "task", NEEDED | {"more.py": TASKS_PY}))
    with pytest.raises(BadInput, match=cause) as refused:
        entries.chosen(harness, folder, given)
    assert hint in refused.value.mend
