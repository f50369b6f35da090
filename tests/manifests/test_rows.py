"""Rows, settings and manifests that people write, and the mistakes that they make."""

import json
import os
import pickle
import subprocess
import zipfile

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.rows import read_row
from tests.lab import Lab

DIGEST = "@sha256:" + "0" * 64
BUILD = '[build]\npython = "3.11"\n'


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (
            {"serve": 'raedy = "/health"'},
            "line 7: serve.raedy: is not a known key. Did you mean 'ready'?",
        ),
        ({"top": f'image = "a{DIGEST}"'}, "It belongs under [serve]"),
        ({"serve": 'node = "x"'}, "It belongs at the top"),
        ({"top": "broken ="}, "is not valid TOML"),
        ({"top": "version = 2"}, "upgrade sealrun"),
        ({"serve": 'image = "python@sha256:12"'}, "must be NAME:TAG"),
        ({"serve": 'image = "0123456789ab"'}, "no Docker engine answers"),
        ({"serve": 'function = "mine.decide"'}, "must be MODULE:FUNCTION"),
        ({"serve": 'function = "mine.py:decide"'}, "leave out the .py"),
        ({"serve": 'function = "mine:decide"'}, "takes the place of `command`"),
        ({"serve": 'env = { HF_TOKEN = "x" }'}, "named like a credential"),
        ({"tables": '[limits]\nlease = "soon"'}, "limits.lease: 'soon' is not a duration"),
        ({"tables": '[limits]\nmemory = "lots"'}, "must be a size"),
        ({"tables": '[mapping]\nscore_keys = "1"'}, "'zero-based' or 'one-based'"),
        ({"tables": '[[weights]]\nname = "w"'}, "either `path` or `repo`"),
        ({"tables": '[[weights]]\nname = "../w"\npath = "w"'}, "not a usable name"),
        ({"tables": '[[weights]]\nname = "w"\npath = "nowhere"'}, "nowhere: cannot be read"),
        ({"tables": '[[refusals]]\nstatus = 429\ntext = "x"'}, "always stops a run"),
        ({"tables": '[environment]\nlock = "server/server.py"'}, "server.py, line 1: is not"),
        ({"tables": '[[services]]\nname = "a"\ncommand = ["a"]\nport = 8000'}, "same port"),
        ({"tables": BUILD + 'install = ["pip install git+https://a.invalid/b@main"]'}, "can move"),
        ({"tables": "[hardware]\ngpus = 1"}, "no node is named"),
        ({"tables": '[hardware]\ngpu = "no such card"', "top": 'node = "local"'}, "nvidia-smi"),
        ({"top": 'node = "locla"'}, "Did you mean 'local'?"),
        ({"top": 'sandbox = "docker"'}, "no Docker engine answers"),
        ({"pool": "secrte"}, "holds no pool 'secrte'"),
    ],
)
def test_a_broken_row_exits_2_before_anything_starts(lab, parts, words):
    lab.row(**parts)
    ran = lab.run("measure", "toy", expect=2)
    assert words in ran.stderr
    assert ran["error"]["mend"]
    assert list((lab.root / "runs").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "words"), [("dmeo", "Did you mean 'demo'?"), ("../x", "not a usable name")]
)
def test_an_unknown_row(lab, name, words):
    assert words in lab.run("measure", name, expect=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[nodes.a]\nhost = "h"', "needs a `kind`"),
        ('[nodes.a]\nkind = "ssh"\nhots = "h"', "Did you mean 'host'?"),
        ('[nodes.a]\nkind = "verda"\napi_url = "http://a.invalid"', "must be an https address"),
    ],
)
def test_broken_settings(lab, text, words):
    lab.configure(text)
    assert words in lab.run("attempts", expect=2).stderr


def test_names_that_only_look_like_credentials_are_allowed(lab):
    lab.row(serve='env = { TOKENIZERS_PARALLELISM = "0", MAX_TOKENS = "9", MONKEY = "1" }')
    assert lab.run("plan", "toy")["still_needed"] == []


def test_init_again_changes_nothing_and_git_ignores_the_secrets(lab):
    def contents():
        return {path: path.read_bytes() for path in lab.root.rglob("*") if path.is_file()}

    lab.row()
    lab.run("measure", "toy")
    before = contents()
    Lab(lab.root)
    assert contents() == before
    subprocess.run(["git", "init", "-q"], cwd=lab.root, check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-standard"], cwd=lab.root, text=True
    )
    assert "keys/signing.pub" in listed
    assert ".key" not in listed
    assert "private" not in listed


def test_a_manifest_lists_the_selected_files_with_totals(lab):
    weights = lab.row(weights=True) / "weights"
    (weights / "notes.md").write_text("left out")
    (weights / ".cache").mkdir()
    (weights / ".cache" / "litter").write_text("")
    lab.add_to_row("toy", 'exclude = ["*.md"]')
    (snapshot,) = lab.run("pin", "toy")["snapshots"]
    assert snapshot["files"] == [
        {"path": "model.bin", "size": 3000, "sha256": sha256(b"toy" * 1000)},
        {"path": "part/config.json", "size": 2, "sha256": sha256(b"{}")},
    ]
    assert (snapshot["total_files"], snapshot["total_bytes"], snapshot["exclude"]) == (
        2,
        3002,
        ["*.md"],
    )
    lab.add_to_row("toy", 'include = ["part/"]')
    assert "sealrun pin toy" in lab.run("measure", "toy", expect=2).stderr
    lab.add_to_row("toy", "total_bytes = 3")
    assert "has total_bytes 2, but the row states 3" in lab.run("pin", "toy", expect=2).stderr


@pytest.mark.parametrize("kind", ["file link", "folder link", "pipe"])
def test_links_and_special_files_are_refused(lab, kind):
    odd = lab.row(weights=True) / "weights" / "odd"
    if kind == "pipe":
        os.mkfifo(odd)
    else:
        odd.symlink_to(lab.workspace.signing_key if kind == "file link" else lab.root / "keys")
    assert lab.run("pin", "toy", expect=2)["error"]["place"] == str(odd)


@pytest.mark.parametrize("path", ["../outside", "/etc/passwd", "a//b", "a\nb"])
def test_a_manifest_cannot_name_a_path_that_leaves_the_tree(lab, path):
    manifest = lab.row(weights=True) / "MODEL_MANIFEST.json"
    lab.run("pin", "toy")
    manifest.write_text(manifest.read_text().replace('"model.bin"', json.dumps(path)))
    assert "snapshots[1].files[1].path" in lab.run("measure", "toy", expect=2).stderr


def test_a_hub_cache_snapshot_is_staged_as_real_files(lab, tmp_path):
    repo = tmp_path / "models--org--model"
    snapshot = repo / "snapshots" / ("a" * 40)
    (snapshot / "part").mkdir(parents=True)
    (repo / "blobs").mkdir()
    (repo / "blobs" / "abc").write_text("weights")
    (snapshot / "part" / "model.bin").symlink_to("../../../blobs/abc")
    copy_out = "before=open('/out/w', 'w').write(open('/models/w/part/model.bin').read())"
    lab.row("toy", copy_out, tables=f'[[weights]]\nname = "w"\npath = "{snapshot}"')
    assert lab.run("smoke", "toy").attempt.out("w") == b"weights"
    (repo / "blobs" / "abc").unlink()
    (repo / "blobs" / "abc").symlink_to(lab.workspace.signing_key)
    assert "leaves the Hub cache" in lab.run("pin", "toy", expect=2).stderr


def test_triage_finds_what_a_loader_might_run(lab):
    weights = lab.row(weights=True) / "weights"
    (weights / "modeling.py").write_text("")
    (weights / "part" / "config.json").write_text('{"auto\\u005fmap": {"AutoModel": "x.Y"}}')
    (weights / "vocab.json").write_text('{"auto_map": 7}')
    (weights / "renamed.safetensors").write_bytes(pickle.dumps({"a": [1, 2]}))
    with zipfile.ZipFile(weights / "torch.bin", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    receipt = lab.run("smoke", "toy").attempt.receipt
    assert receipt["author_code_ran"]
    assert receipt["triage"]["base"] == {
        "python": ["modeling.py"],
        "auto_map": ["part/config.json"],
        "pickles": ["renamed.safetensors", "torch.bin"],
    }
    row = weights.parent / "row.toml"
    row.write_text("author_code = false\n" + row.read_text())
    lab.run("amend", "toy", "--why", "a claim")
    assert "modeling.py" in lab.run("smoke", "toy", expect=2).stderr
    (weights / "modeling.py").unlink()
    lab.run("pin", "toy")
    lab.run("amend", "toy", "--why", "without it")
    ran = lab.run("smoke", "toy", expect=3)
    assert (ran["failed_checks"], ran.attempt.receipt["author_code_ran"]) == (
        ["no-author-code"],
        False,
    )


def test_a_new_row_starts_as_a_copy_with_a_schema_for_editors(lab):
    lab.run("new", "mine", "--like", "demo")
    assert (lab.root / "rows/mine/row.toml").read_text().startswith("#:schema ../row.schema.json")
    schema = json.loads((lab.root / "rows/row.schema.json").read_text())
    assert schema == lab.run("schema").json
    assert {"type": "string"} in schema["$defs"]["Limits"]["properties"]["lease"]["anyOf"]
    assert "sealrun pin mine" in lab.run("plan", "mine")["still_needed"][0]
    assert "already" in lab.run("new", "mine", expect=2).stderr


def declaring(tmp_path, text):
    (path := tmp_path / "row.toml").write_text(f'{text}\n[serve]\ncommand = ["x"]\nport = 8000\n')
    return read_row(path)


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("2026-10-06", "2026-10-06T00:00:00Z"),
        ('"2026-10-06"', "2026-10-06T00:00:00Z"),
        ("2026-10-06 14:30:00", "2026-10-06T14:30:00Z"),
        ('"2026-10-06 14:30"', "2026-10-06T14:30:00Z"),
        ("2026-10-06T14:30:00+02:00", "2026-10-06T14:30:00+02:00"),
    ],
)
def test_a_submissions_time_may_be_a_day_or_lack_a_zone(tmp_path, typed, kept):
    assert declaring(tmp_path, f"[submission]\nat = {typed}").published()["submission"] == {
        "at": kept
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[submission]\nat = 14:30:00", "line 2: submission.at: must be a day or a time"),
        ("[submission]\nat = 2026", "must be a day or a time"),
        ("[submission]\nat = 0001-01-01", "from 1970"),
        ("[self_reported]\nbench-1.6 = 60", "A name with a dot needs quotes"),
        ("[self_reported]\nbench = true", "line 2: self_reported.bench: must be a number, or text"),
        ("[self_reported]\nbench = nan", "must be a number"),
        ("review = 2026-10-06", "put it in quotes"),
    ],
)
def test_a_slip_in_what_a_row_declares_is_explained(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        declaring(tmp_path, text)
