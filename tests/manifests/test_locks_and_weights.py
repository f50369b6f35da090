"""Locks as their tools write them, and weight files as downloads leave them."""

import io
import json
import os
import zipfile

import pytest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.row import Weights
from sealrun.orchestrator.plan.pin import pin_snapshot
from sealrun.orchestrator.weights import weight_files

HASH = "--hash=sha256:" + "a" * 64
COMPILED = f"""\
--index-url https://me:password@index.invalid/simple
--extra-index-url=https://other.invalid
-f /wheels
--trusted-host index.invalid
--only-binary :all:

colorama==0.4.6 ; sys_platform == 'win32' \\
    {HASH}
torch==2.1.0+cpu ; implementation_version >= '3.12' \\
    {HASH} \\
    --hash=sha512:{"b" * 128}
    # via -r requirements.in
uvicorn[standard]==0.30.0 \\
    {HASH}
"""
PYLOCK = 'lock-version = "1.0"\n' + "".join(
    f'[[packages]]\nname = "{name}"\nversion = "{version}"\n{marker}\n'
    f'wheels = [{{ url = "https://index.invalid/a.whl", hashes = {{ sha256 = "{"a" * 64}" }} }}]\n'
    for name, version, marker in (
        ("colorama", "0.4.6", "marker = \"os_name == 'nt'\""),
        ("torch", "2.1.0+cpu", ""),
        ("uvicorn", "0.30.0", ""),
    )
)


@pytest.mark.parametrize("text", [COMPILED, PYLOCK], ids=["requirements", "pylock"])
def test_a_lock_gives_pip_only_names_versions_and_hashes(tmp_path, text):
    (tmp_path / "lock").write_text(text)
    lock = Lock.load(tmp_path / "lock")
    lines = [package.line() for package in lock.packages_for("3.12", "x86_64")]
    assert lines == [f"torch==2.1.0+cpu {HASH}", f"uvicorn==0.30.0 {HASH}"]
    assert ".invalid" not in lock.text
    (tmp_path / "stored").write_text(lock.text)
    assert Lock.load(tmp_path / "stored").text == lock.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("-e .", "--no-emit-project"),
        (f"a @ https://index.invalid/a.whl {HASH}", "[build]"),
        ("-r other.txt", "--generate-hashes"),
        (f"a==1 {HASH} --index-url https://index.invalid", "--generate-hashes"),
        ('version = 1\n[[package]]\nname = "a"', "uv export"),
        ('lock-version = "1.0"\npackages = [3]', "--generate-hashes"),
    ],
)
def test_a_lock_that_is_not_taken_comes_with_its_mend(tmp_path, text, words):
    (tmp_path / "lock").write_text(text)
    with pytest.raises(BadInput) as caught:
        Lock.load(tmp_path / "lock")
    assert words in caught.value.mend


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("data", "x" * 100)
    return buffer.getvalue()


def index(*shards):
    return json.dumps({"weight_map": {shard: shard for shard in shards}}).encode()


HEADER = b'{"__metadata__": {}, "x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}'
TENSORS = len(HEADER).to_bytes(8, "little") + HEADER + bytes(8)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 9\n"


def pinned(folder, files):
    for name, data in files.items():
        (folder / os.fsdecode(name.encode())).write_bytes(data)
    return pin_snapshot(folder, Weights(name="w", path="."))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"model.safetensors": POINTER}, "git-lfs"),
        ({"vocabulary": POINTER}, "git-lfs"),
        ({"model.safetensors": TENSORS[:-1]}, "but its header describes"),
        ({"model.safetensors": TENSORS[:20]}, "no whole safetensors header"),
        ({"model.onnx": b""}, "is empty"),
        ({"model.ggml": b""}, "is empty"),
        ({"saved_model.pb": b"<html>"}, "web page"),
        ({"tokenizer.json": b"\n<!DOCTYPE html><html>"}, "web page"),
        ({"model.pt": archive()[:-30]}, "cut short"),
        ({"m.index.json": index("a.bin", "b.bin"), "a.bin": b"x"}, "names b.bin"),
        ({"m.index.json": index("a.bin")}, "names a.bin"),
        ({"m-00002-of-00002.safetensors": TENSORS}, "only 1 of its 2 shards"),
    ],
)
def test_weights_that_cannot_load_are_not_pinned(tmp_path, files, words):
    with pytest.raises(BadInput, match=words):
        pinned(tmp_path, files)


@pytest.mark.parametrize("name", ["model.gguf", "model.safetensors"])
def test_a_file_of_another_format_than_its_name_is_warned_of(lab, name):
    (lab.row(weights=True) / "weights" / name).write_text("Entry not found")
    assert name in lab.run("plan", "toy")["warnings"][-1]
    assert name in lab.run("pin", "toy")["warnings"][0]


def test_sound_weights_are_pinned(tmp_path):
    files = {
        "m-00001-of-00001.safetensors": TENSORS,
        "m.safetensors.index.json": index("m-00001-of-00001.safetensors"),
        "left_out.bin.index.json": index("left_out.bin"),
        "head.pt": archive(),
        "__init__.py": b"",
        "README.md": b"<html>",
    }
    assert pinned(tmp_path, files).total_files == len(files)


def test_an_accent_is_pinned_in_one_form(tmp_path):
    composed, apart = "caf\u00e9", "cafe\u0301"
    assert [file.path for file in pinned(tmp_path, {apart: b"x"}).files] == [composed]
    assert list(weight_files(tmp_path, Weights(name="w", path="."), {apart})) == [apart]
    with pytest.raises(BadInput, match="only in Unicode form"):
        pinned(tmp_path, {composed: b"y"})
