"""A submission's files, name, pool, author and hosts, and what its author is told."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sealrun.orchestrator.commands import accept as intake
from sealrun.orchestrator.rows import read_row
from tests.lab import make_items
from tests.orchestrator.intake.conftest import HOSTED, SERVE, Desk

pytestmark = pytest.mark.usefixtures("offline")
BY = ("--by", "author-1")
WAIVE = ("--grant", "waivers.untrusted_host=They keep nothing.")


def row_of(desk, name="mine"):
    return read_row(desk.root / "rows" / name / "row.toml")


def test_a_good_one_becomes_a_row_with_its_comments(desk):
    folder = desk.submit(f'# About me.\ntitle = "Mine"  # For now.\n\n{SERVE}')
    (folder / "server" / "server.py").chmod(0o4777)
    ran = desk.run("accept", folder, *BY, "--url", "https://example.org/pull/1")
    assert (ran["outcome"], ran["pool"]) == ("new", "secret")
    text, row = (desk.root / "rows/mine/row.toml").read_text(), row_of(desk)
    assert text.startswith('# About me.\ntitle = "Mine"  # For now.\n')
    assert (row.pool, row.submission.by, row.submission.granted) == ("secret", "author-1", [])
    assert row.submission.url == "https://example.org/pull/1"
    assert (desk.root / "rows/mine/server/server.py").stat().st_mode & 0o7777 == 0o755
    assert intake.is_accepted(desk.workspace, folder)
    (folder / "server" / "server.py").chmod(0o644)
    assert not intake.is_accepted(desk.workspace, folder)


@pytest.mark.parametrize(
    "text",
    [
        'api = { url = "https://api.example.org", key_env = "THEIRS" }\nwaivers = {}',
        'api.url = "https://api.example.org"\ntitle = "a"\napi.key_env = "THEIRS"',
        f'{HOSTED}key_env = "THEIRS"\n[limits]\n[api.extra]\n# no line end'.replace("\n", "\r\n"),
    ],
)
def test_any_way_of_writing_a_table_takes_our_values(desk, text):
    desk.run("accept", desk.submit(text), *WAIVE, "--grant", "api.key_env=OURS")
    row = row_of(desk)
    assert (row.api.key_env, row.waivers.untrusted_host) == ("OURS", "They keep nothing.")


def test_a_dry_run_needs_no_key_and_writes_only_the_reply(desk, tmp_path):
    for key in desk.root.glob("keys/*.key"):
        key.unlink()
    folder, reply = desk.submit(), tmp_path / "reply.md"
    before = desk.files()
    assert desk.run("accept", folder, "--dry-run", "--reply", reply)["outcome"] == "new"
    assert desk.files() == before
    assert "can be accepted" in reply.read_text()


def test_the_pool_that_is_chosen(desk):
    def chosen(top, *options):
        return desk.run("accept", desk.submit(f"{top}\n{SERVE}"), "--dry-run", *options)["pool"]

    desk.seal(make_items(text="later"), "later")
    desk.seal(make_items(text="open"), "open", "--public")
    assert [chosen(top) for top in ("", 'pool = "secret"', 'pool = "gone"')] == [
        *("later", "secret", "later")
    ]
    assert (chosen('pool = "demo"'), chosen('pool = "demo-chat"\nprotocol = "chat"')) == (
        *("later", "demo-chat"),
    )
    desk.run("reveal", "later", "--out", desk.root.parent / "revealed")
    assert chosen('pool = "later"') == "secret"
    assert "is retired" in desk.refused(desk.submit(), "--pool", "later").text
    assert "holds no pool 'gone'" in desk.refused(desk.submit(), "--pool", "gone").text
    desk.configure('[intake]\npool = "open"')
    assert (chosen('pool = "secret"'), chosen("", "--pool", "secret")) == ("open", "secret")


def test_a_new_workspace_has_its_demo_pools(tmp_path):
    desk = Desk(tmp_path / "new")
    assert desk.run("accept", desk.submit())["pool"] == "demo"
    assert (
        desk.run("accept", desk.submit(f'protocol = "chat"\n{SERVE}', "b"))["pool"] == "demo-chat"
    )


def test_what_new_writes_needs_no_grant_until_its_price_changes(desk):
    desk.run("new", "mine")
    folder = (desk.root / "rows" / "mine").rename(desk.root.parent / "mine")
    assert desk.run("accept", folder, "--dry-run")["pool"] == "secret"
    file = folder / "row.toml"
    file.write_text(file.read_text().replace('base_model = "', 'base_model = "other-'))
    assert desk.asks(folder) == ["pricing.reference"]


def test_every_file_that_is_not_plain_is_named(desk):
    folder = desk.submit(files={"a/sealrun.toml": "", "Notes": "", "notes": "", "a\\b": ""})
    key = desk.root / "keys" / "signing.key"
    (folder / "server" / "link").symlink_to(key)
    (folder / "keys").symlink_to(key.parent)
    (folder / "snapshots" / "c").mkdir(parents=True)
    (folder / "snapshots" / "c" / "w").symlink_to("../../blobs/w")
    os.link(key, folder / "hard")
    os.mkfifo(folder / "pipe")
    asks = desk.refused(folder, "--grant", "file")["asks"]
    assert {ask["value"] for ask in asks} == {
        *("a/sealrun.toml", "notes", "a\\b", "server/link", "keys", "snapshots/c/w", "hard", "pipe")
    }


def test_neither_the_folder_nor_its_row_may_be_a_link(desk):
    folder = desk.submit()
    folder.with_name("other").symlink_to(folder)
    assert "not a link" in desk.refused(folder.with_name("other")).text
    (folder / "row.toml").unlink()
    (folder / "row.toml").symlink_to(desk.root / "keys" / "pool.key")
    assert desk.asks(folder) == ["file"]


def test_a_file_that_is_swapped_while_it_is_read(desk, monkeypatch):
    folder, real = desk.submit(files={"data": "x"}), os.open

    def swapping(path, *arguments, **options):
        if path == "data":
            os.link(desk.root / "keys" / "pool.key", folder / "new")
            (folder / "new").replace(folder / "data")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", swapping)
    assert "changed while it was read" in desk.run("accept", folder, expect=2).text
    assert not (desk.root / "rows" / "mine").exists()


def test_what_sealrun_or_git_would_believe_is_left_out(desk):
    planted = [
        ".bundled",
        ".gitattributes",
        "MODEL_MANIFEST.json",
        "packages.txt",
        "server/.gitignore",
    ]
    files = dict.fromkeys([*planted, ".git/config", "server/__pycache__/a.pyc"], "*")
    assert desk.run("accept", desk.submit(files=files))["left_out"] == planted
    found = {path.name for path in (desk.root / "rows" / "mine").rglob("*")}
    assert found == {"row.toml", "server", "server.py"}


def test_files_that_the_next_clone_would_lack(desk):
    subprocess.run(["git", "init", "-q", desk.root], check=True)
    with (desk.root / ".gitignore").open("a") as file:
        file.write("*.bin\nbuild/\n")
    (ask,) = desk.refused(desk.submit(files={"server/w.bin": ""}))["asks"]
    assert (ask["key"], ask["value"]) == ("ignored", ["server/w.bin"])
    assert desk.asks(desk.submit(name="build")) == ["ignored"]
    (desk.root / ".gitignore").write_text("/rows/\n")
    desk.run("accept", desk.submit())


def test_too_much_is_refused_unread(desk):
    folder = desk.submit()
    with (folder / "huge").open("wb") as file:
        file.truncate(2**40)
    assert "larger than 256 MiB" in desk.run("accept", folder, expect=2).text
    assert "larger than 256 KiB" in desk.refused(desk.submit(f"{SERVE}{'#' * 2**18}")).text
    desk.configure("[intake]\nfiles = 3")
    assert "over 3 files" in desk.refused(desk.submit(files={"a": ""})).text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[serve", "mine/row.toml: is not valid TOML"),
        (f"{SERVE}prot = 1", "mine/row.toml: line 5: serve.prot"),
        (SERVE.replace('"server"', '"gone"'), "mine/gone: cannot be read as a folder"),
        (f'{SERVE}[environment]\nlock = "lock"', "mine/lock, line 1: is not `name==version"),
        (f'protocol = "chat"\n{SERVE}', "the pool secret"),
        (f"{SERVE}[self_reported]\nscore = {2**64}", "mine/row.toml: has a number of over 64"),
        (
            f'weights = [{{name = "a", repo = "org/a"}}, {{name = "b", path = "gone"}}]\n{SERVE}',
            "mine/gone: cannot be read as a folder",
        ),
    ],
)
def test_a_broken_one_is_refused_at_its_own_place(desk, tmp_path, text, said):
    folder, reply = desk.submit(text, files={"lock": "-r ../../keys/pool.key"}), tmp_path / "r.md"
    assert said in desk.refused(folder, "--reply", reply).stderr
    assert "`mine`" in reply.read_text()
    assert str(tmp_path) not in reply.read_text()


@pytest.mark.parametrize(
    "name", ["DEMO-chat", "ours", "Ours", "old", "board.html", "Pictures", "a."]
)
def test_a_name_that_is_taken(desk, name):
    desk.row("ours")
    (desk.root / "runs" / "OLD" / "001").mkdir(parents=True)
    assert desk.asks(desk.submit(name=name), *BY, "--grant", "name") == ["name"]


def test_the_same_folder_again_changes_nothing_and_needs_no_grant(desk):
    folder = desk.submit(f'node = "local"\n{SERVE}')
    desk.run("accept", folder, *BY, "--grant", "node")
    desk.configure('[intake]\npool = "demo"\nper_author = 0')
    before = desk.files()
    for options in ((), BY, ("--grant", "node")):
        assert desk.run("accept", folder, *options)["outcome"] == "unchanged"
    assert desk.files() == before
    assert desk.asks(folder, "--by", "author-2")[0] == "name"


def test_only_its_own_account_replaces_a_row(desk):
    desk.run("accept", desk.submit(files={"old": ""}), *BY)
    folder = desk.submit(f'author = "author-1"\n{SERVE}')
    assert desk.asks(folder, "--by", "author-2", "--grant", "replace") == ["name"]
    assert desk.asks(folder) == ["replace"]
    assert desk.run("accept", folder, "--by", "Author-1")["outcome"] == "replaced"
    assert sorted(os.listdir(desk.root / "rows/mine")) == ["row.toml", "server"]
    assert sorted(os.listdir(desk.root / "rows")) == ["demo", "mine"]


def test_a_grant_holds_for_its_value_alone(desk):
    def text(lease, repo, title=""):
        weights = f'[[weights]]\nname = "w"\nrepo = "{repo}"\nshared = true'
        return f'title = "{title}"\n{SERVE}[limits]\nlease = "{lease}"\n{weights}'

    grants = ["credentials", "limits.lease", "weights[1].shared"]
    desk.run("accept", desk.submit(text("5h", "a/b")), *BY, *(f"--grant={key}" for key in grants))
    assert desk.run("accept", desk.submit(text("5h", "a/b", "New")), *BY)["granted"] == grants
    assert desk.asks(desk.submit(text("6h", "a/b")), *BY) == ["limits.lease"]
    folder = desk.submit(text("5h", "a/c"))
    assert desk.asks(folder, *BY) == ["weights[1].shared"]
    assert desk.run("accept", folder, *BY, "--grant", grants[2])["granted"] == grants[1:]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("at", ["mine", "new"])
def test_an_interrupted_replacement_leaves_the_old_row(desk, monkeypatch, at, killed):
    first = shutil.copytree(desk.submit(), desk.root / "first" / "mine")
    desk.run("accept", first, *BY)
    folder = desk.submit(f'title = "New"\n{SERVE}')
    before, rename = desk.files(), Path.rename

    def interrupted(path, target):
        if path.name == at:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", interrupted)
        if killed:
            patch.setattr(intake, "_put_back", lambda *_: None)
        desk.run("accept", folder, *BY, expect=130)
    if killed:
        assert {path.parent.name for path in desk.root.glob("rows/*/row.toml")} <= {"demo", "mine"}
        assert desk.run("accept", first, *BY)["outcome"] == "unchanged"
    assert desk.files() == before


def test_the_limit_for_each_author_and_pool(desk):
    desk.configure("[intake]\nper_author = 1")
    assert desk.asks(desk.submit()) == ["per_author"]
    desk.run("accept", desk.submit(f'author = "Caf\\u00e9 Lab"\n{SERVE}', "a"))
    for spelling in ("CAFE\\u0301  lab", "\\uff23af\\u00e9\\u200bLab"):
        assert desk.asks(desk.submit(f'author = "{spelling}"\n{SERVE}')) == ["per_author"]
    desk.run("accept", desk.submit(name="b"), "--by", "caf\u00e9lab", "--pool", "demo")
    # Naming another as the author uses up nothing of theirs.
    desk.run("accept", desk.submit(f'author = "author-1"\n{SERVE}', "c"), "--by", "author-2")
    desk.run("accept", desk.submit(name="d"), *BY)
    assert desk.asks(desk.submit(name="e"), *BY) == ["per_author"]
    desk.run("accept", desk.submit(name="e"), *BY, "--grant", "per_author")
    assert desk.run("accept", desk.submit(f"{SERVE}\n", "d"), *BY)["outcome"] == "replaced"


def test_a_hosted_one_never_chooses_the_key_or_the_reason(desk):
    folder = desk.submit(f'{HOSTED}key_env = "LIUM_API_KEY"\n[waivers]\nuntrusted_host = "Mine."')
    ran = desk.refused(folder)
    assert [(ask["key"], ask["value"]) for ask in ran["asks"]] == [
        *(("waivers.untrusted_host", "Mine."), ("api.key_env", "LIUM_API_KEY"))
    ]
    assert "LIUM" not in ran["command"]
    for grant in ("api.key_env", "api.key_env=<variable>", "waivers.untrusted_host"):
        assert "lacks your value" in desk.refused(folder, "--grant", grant).text
    desk.run("accept", folder, *WAIVE, "--grant", "api.key_env=none")
    assert (row_of(desk).api.key_env, row_of(desk).waivers.untrusted_host) == (
        *(None, "They keep nothing."),
    )
    desk.run("accept", folder, "--grant", "api.key_env=OURS")
    assert row_of(desk).api.key_env == "OURS"


def test_another_address_loses_the_key_and_the_waiver(desk):
    assert desk.asks(desk.submit(HOSTED)) == ["waivers.untrusted_host"]
    desk.run("accept", desk.submit(HOSTED), *BY, *WAIVE, "--grant", "api.key_env=OURS")
    desk.run("accept", desk.submit(f'{HOSTED}model = "b"'), *BY)
    assert (row_of(desk).api.key_env, row_of(desk).api.model) == ("OURS", "b")
    folder = desk.submit(HOSTED.replace(".org", ".org/elsewhere"))
    assert desk.asks(folder, *BY) == ["waivers.untrusted_host"]
    desk.run("accept", folder, *BY, "--pool", "demo")
    assert (row_of(desk).api.key_env, row_of(desk).waivers.untrusted_host) == (None, None)


def test_a_host_that_the_operator_has_bound(desk):
    desk.configure('[intake.hosts."API.example.org"]\nkey_env = "OURS"\nuntrusted_host = "Agreed."')
    desk.run("accept", desk.submit(f'{HOSTED}key_env = "LIUM_API_KEY"'))
    assert (row_of(desk).api.key_env, row_of(desk).waivers.untrusted_host) == ("OURS", "Agreed.")
    for other in (".org:8443", ".org.example.net"):
        assert desk.asks(desk.submit(HOSTED.replace(".org", other), "b")) == [
            "waivers.untrusted_host"
        ]
    folder = desk.submit(f'{HOSTED}certificate = "ca.pem"\nextra = {{tools = []}}', "b")
    assert desk.asks(folder) == ["api.extra", "api.certificate"]


def test_each_ending_has_its_reply(desk, tmp_path):
    def reply(folder, expect=0):
        desk.run("accept", folder, *BY, "--reply", tmp_path / "reply.md", expect=expect)
        return (tmp_path / "reply.md").read_text()

    assert "is accepted.** It waits in the queue for the pool `secret`" in reply(desk.submit())
    assert "is accepted already" in reply(desk.submit())
    said = reply(desk.submit(f"author_code = false\n{SERVE}", files={".gitignore": ""}))
    assert all(words in said for words in ("takes the place", "`.gitignore`", "`author_code`"))
    said = reply(desk.submit(f'review = "@all `\\n# <b>"\n{SERVE}'), 2)
    assert "waits for the operator's grant" in said
    assert '- `` review = "@all `\\n# <b>" ``: ' in said
    assert said.endswith("--by author-1 --grant review`.\n")
    assert "take them out" in said and "take them out" not in reply(desk.submit(HOSTED), 2)
    folder = desk.submit(files={f"{n}/sealrun.toml": "" for n in range(32)})
    assert all(words in reply(folder, 2) for words in ("cannot be accepted", "And 2 more"))
