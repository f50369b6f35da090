"""`init --github`, and what a pull request's job and the scheduled one make of a repository."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tests.evidence.operator import git
from tests.lab import Lab
from tests.parts.hosted import KEY, hosted_api
from tests.parts.needs import lacking
from tests.queue.forge import PULLS, Forge, queue, states, submit, toy

REVIEW, BOARD = (f".github/workflows/sealrun-{name}.yml" for name in ("review", "board"))


def test_actionlint_finds_no_fault(board):
    path = f"{Path(sys.prefix, 'tools', 'bin')}:{os.environ['PATH']}"
    if not shutil.which("actionlint", path=path):
        lacking("actionlint is not installed")
    git(board.root, "init", "-q", "-b", "it's-main")
    board.add_node("gpu", {"kind": "verda"})
    board.run("init", "--github")

    def lint():
        env = os.environ | {"PATH": path}
        return subprocess.run(["actionlint"], cwd=board.root, env=env, capture_output=True)

    assert (found := lint()).returncode == 0, found.stdout.decode()
    file = board.root / BOARD
    file.write_text(file.read_text().replace("pool-key:", "pool:"))
    assert b'"pool" is not defined' in lint().stdout


def test_a_pull_request_gets_no_secret_and_no_right_to_write(board):
    board.run("init", "--github")
    text = (board.root / REVIEW).read_text()
    workflow = yaml.safe_load(text)
    assert "secrets." not in text + (board.root / ".github/actions/sealrun/action.yml").read_text()
    # YAML reads the key `on` as true.
    assert (list(workflow[True]), workflow["permissions"]) == (
        ["pull_request"],
        {"contents": "read"},
    )
    assert "pull_request" not in (board.root / BOARD).read_text()
    for file in (REVIEW, BOARD):
        jobs = yaml.safe_load((board.root / file).read_text())["jobs"].values()
        assert not [step for job in jobs for step in job["steps"] if "${{" in step.get("run", "")]


def test_it_follows_the_settings_and_leaves_an_edited_file(board):
    board.run("init", "--github")
    board.add_node("gpu", {"kind": "lium"})
    board.configure('[intake.hosts."api.example.org"]\nkey_env = "EXAMPLE_KEY"')
    names = {"SEALRUN_SIGNING_KEY", "SEALRUN_POOL_KEY", "HF_TOKEN", "LIUM_API_KEY", "EXAMPLE_KEY"}
    assert board.run("init", "--github")["secrets"].keys() == names
    file = board.root / BOARD
    assert all(f"secrets.{name} " in file.read_text() for name in names)
    file.write_text(edited := file.read_text().replace("17 * * * *", "0 0 * * *"))
    assert "was edited" not in board.run("init", "--github").stderr
    board.add_node("other", {"kind": "verda"})
    assert "was edited" in board.run("init", "--github").stderr and file.read_text() == edited


def test_a_workspace_below_the_top_is_refused(tmp_path):
    git(tmp_path, "init", "-q")
    assert "top" in Lab(tmp_path / "board").run("init", "--github", expect=2).stderr


@pytest.mark.slow
def test_the_wheel_is_the_whole_of_this_sealrun(board, tmp_path):
    board.run("init", "--github")
    action = board.root / ".github/actions/sealrun"
    pins = (action / "requirements.txt").read_text().splitlines()
    assert {f"{name}=={version(name)}" for name in ("pydantic", "antlr4-python3-runtime")} < {*pins}
    assert not [pin for pin in pins if pin.startswith(("pytest", "sealrun"))]
    install = ["install", "-q", "--no-index", "--no-deps", "--target", tmp_path / "to"]
    subprocess.run([sys.executable, "-m", "pip", *install, *action.glob("*.whl")], check=True)
    # Without `site`, the checkout's own sealrun cannot be found.
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(
            [str(tmp_path / "to"), *(p for p in sys.path if "site-packages" in p)]
        )
    }
    line = [sys.executable, "-S", "-m", "sealrun", "init", "--github"]
    (wheel,) = action.glob("*.whl")
    before = wheel.read_bytes()
    subprocess.run(line, cwd=board.root, env=env, check=True, capture_output=True)
    assert wheel.read_bytes() == before


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"/.github/workflows/own.yml": "on: push"}, "own.yml, which is outside"),
        ({"/rows/mine/row.toml": ""}, "rows/mine/row.toml, which is outside"),
        (
            {"/submissions/author-2/theirs/row.toml": ""},
            "author-2/theirs/row.toml, which is outside",
        ),
        ({"/submissions/author-1/row.toml": ""}, "author-1/row.toml, which is outside"),
        ({"server/.gitattributes": "*.bin filter=lfs"}, "must not merge"),
        ({"/submissions/author-1/more/row.toml": ""}, "changes 2 submissions"),
        (
            {"row.toml": 'node = "local"\n' + toy()["row.toml"]},
            "sealrun accept submissions/author-1/mine",
        ),
    ],
)
def test_a_pull_request_holds_one_submission_and_no_more(forge, files, words):
    branch = forge.propose("author-1", "mine", toy() | files)
    lab, reply = Lab(forge.clone(), init=False), forge.home / "reply.md"
    lab.run("review", f"origin/{branch}", "--by", "Author-1", "--reply", reply, expect=2)
    assert words in reply.read_text() and not git(lab.root, "status", "--porcelain")


def test_a_row_that_needs_a_gpu_is_not_failed_for_the_lack_of_one(forge):
    branch = forge.propose("author-1", "mine", toy(tables='[hardware]\ngpu = "no such card"'))
    ran = Lab(forge.clone(), init=False).run("review", f"origin/{branch}", "--by", "author-1")
    assert not ran["was_checked"] and "not checked here" in ran["reply"]


def test_a_demo_pool_that_is_not_sealed_yet_fails_no_pull_request(forge):
    branch = forge.propose("author-1", "mine", toy(top='protocol = "chat"\npool = "demo-chat"'))
    ran = Lab(forge.clone(), init=False).run("review", f"origin/{branch}", "--by", "author-1")
    assert not ran["was_checked"] and "can be accepted" in ran["reply"]


def test_what_was_merged_first_gets_the_name_and_the_rest_show_why_not(forge):
    sent = [
        ("author-2", "same", toy()),
        ("author-1", "same", toy("echo")),
        ("author-3", "bad", {"row.toml": "["}),
    ]
    for branch in [forge.propose(*one) for one in sent]:
        forge.merge(branch)
    lab = forge.reader()
    assert states(lab) == {"same": "merged", "bad": "refused"}
    outcomes = [(one["by"], one["outcome"]) for one in lab.run("collect")["submissions"]]
    assert outcomes == [("author-2", "new"), ("author-1", "refused"), ("author-3", "refused")]
    lab.run("sync")
    found = [(one["by"], one["state"], one["url"]) for one in lab.run("status")["queue"]]
    assert found == [
        (by, state, f"{PULLS}/{number}")
        for number, (by, state) in enumerate(
            [("author-2", "waiting"), ("author-1", "refused"), ("author-3", "refused")], 1
        )
    ]
    assert (forge.clone() / "rows/same/weights/model.bin").exists()
    assert "row.toml" in queue(lab)["bad"]["reply"]


def test_a_review_counts_what_is_merged_and_not_yet_accepted(board):
    board.configure("[intake]\nper_author = 1")
    forge = Forge(board)
    forge.merge(forge.propose("author-1", "first", toy()))
    branch = forge.propose("author-1", "second", toy("echo"))
    lab = Lab(forge.clone(), init=False)
    assert (
        "per_author" in lab.run("review", f"origin/{branch}", "--by", "author-1", expect=2)["reply"]
    )
    git(lab.root, "checkout", "-qb", "back")
    git(lab.root, "rm", "-qr", "submissions")
    git(lab.root, "commit", "-qm", "Take it back")
    git(lab.root, "checkout", "-q", "--detach", "main")
    assert "withdraw" in lab.run("review", "back", "--by", "author-1", expect=2)["reply"]


def test_a_review_sends_the_granted_key_and_never_one_that_the_branch_names(forge, tmp_path):
    def sent(variable):
        text = f'[api]\nurl = "{api.url}"\ncertificate = "ca.pem"\nkey_env = "{variable}"'
        return {"row.toml": text, "ca.pem": api.certificate.read_text()}

    with hosted_api(tmp_path / "api") as api:
        grants = ["api.url", "api.certificate", "api.key_env=GRANTED", "waivers.untrusted_host=Ok."]
        submit(forge.operator, "mine", sent("THEIRS"), *(f"--grant={one}" for one in grants))
        forge.operator.run("sync")
        branch = forge.propose("author-1", "mine", sent("ANOTHER_OF_OURS"))
        lab = Lab(forge.clone(), init=False)
        lab.env["ANOTHER_OF_OURS"] = KEY
        ran = lab.run("review", f"origin/{branch}", "--by", "author-1")
        assert not api.requests
    assert "GRANTED is not set" in ran["reply"]


def test_a_submodule_is_refused(forge):
    branch = forge.propose("author-1", "mine", toy())
    lab = Lab(forge.clone(), init=False)
    git(lab.root, "checkout", "-q", branch)
    link = f"160000,{'1' * 40},submissions/author-1/mine/inner"
    git(lab.root, "update-index", "--add", "--cacheinfo", link)
    git(lab.root, "commit", "-qm", "Add a submodule")
    git(lab.root, "checkout", "-q", "main")
    assert "submodule" in lab.run("review", branch, "--by", "author-1", expect=2)["reply"]
