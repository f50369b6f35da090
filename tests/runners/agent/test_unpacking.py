"""From layers to a root folder. The layers are a stranger's."""

import gzip
import os
import stat
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from sealrun.manifests.io.digests import sha256
from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.images import driver, layers, unpack
from sealrun.runners.agent.images.unpack import UnpackCalls
from sealrun.runners.agent.sandbox import cleanup
from sealrun.runners.transports.base import agent_archive
from tests.parts.layers import entry, file, folder, hardlink, symlink, tar, zstd


class Node:
    def __init__(self, path):
        self.layout = NodeLayout(str(path))
        self.calls, self.root = UnpackCalls(self.layout), Path(self.layout.image_root)
        Path(self.layout.tree("layers")).mkdir(parents=True)
        Path(self.layout.program).write_bytes(agent_archive())

    def unpack(self, *blobs, most_bytes=10**8):
        self.calls.begin_image(most_bytes)
        for blob in blobs:
            Path(self.layout.tree(f"layers/{sha256(blob)}")).write_bytes(blob)
        hashes = [self.calls.unpack_layer(sha256(blob)) for blob in dict.fromkeys(blobs)]
        self.calls.end_image("id", [sha256(blob) for blob in blobs])
        return hashes

    def tree(self):
        """Each file's text and each link's target."""
        return {
            str(path.relative_to(self.root)): (
                f"-> {os.readlink(path)}" if path.is_symlink() else path.read_text()
            )
            for parent, folders, files in os.walk(self.root)
            for path in (Path(parent, name) for name in folders + files)
            if path.is_symlink() or path.is_file()
        }


@pytest.fixture
def real_node(tmp_path):
    return Node(tmp_path / "node")


@pytest.fixture
def node(real_node, monkeypatch):
    """Without the processes, which take a fifth of a second each."""

    def here(calls, command, *names):
        work, names = (unpack.read, names[0]) if command == "read-layer" else (unpack.stack, names)
        return work(real_node.layout, calls._most_bytes, names)

    monkeypatch.setattr(unpack.resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr(UnpackCalls, "_apart", here)
    return real_node


@pytest.fixture
def outside(tmp_path):
    """A folder beside the node's, which must stay as it is."""
    (kept := tmp_path / "outside").mkdir()
    (kept / "mine").write_text("mine")
    before = (kept / "mine").stat(), kept.stat()
    yield kept
    assert os.listdir(kept) == ["mine"]
    for was, now in zip(before, ((kept / "mine").stat(), kept.stat()), strict=True):
        assert (was.st_ctime_ns, was.st_nlink) == (now.st_ctime_ns, now.st_nlink)


def in_frames(data):
    return b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstd(data[:700]) + zstd(data[700:])


def in_members(data):
    return gzip.compress(data[:700]) + gzip.compress(data[700:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, in_members, zstd, in_frames])
def test_each_compression_gives_the_same_files_and_the_hash_of_the_plain_tar(node, pack):
    files = {"big": os.urandom(400_000).hex() + "0" * 2**20, "é/" + "n" * 200: "long"}
    plain = tar(*(file(*pair) for pair in files.items()))
    assert node.unpack(pack(plain), pack(b"")) == [sha256(plain), sha256(b"")]
    assert node.tree() == files


def test_whiteouts_hide_only_what_lower_layers_hold(node):
    lower = tar(
        *(file(name, "old") for name in ("a/gone", "a/kept", "b/c/gone", "d/e", "usr/lib/x", "f")),
        symlink("lib", "usr/lib"),
    )
    upper = tar(
        file("./a/.wh.gone"),
        file("b/early", "new"),
        file("b/.wh..wh..opq"),
        file(".wh.d"),
        file("f", "new"),
        file(".wh.f"),
        file("a/.wh.never"),
        folder("lib"),
        file("lib/.wh..wh..opq"),
    )
    node.unpack(lower, upper)
    assert node.tree() == {"a/kept": "old", "b/early": "new", "usr/lib/x": "old", "f": "new"}


def test_an_entry_replaces_one_of_any_kind_and_a_layer_may_come_twice(node):
    first = tar(file("a/b"), file("c"), file("same", "1"), hardlink("twin", "same"))
    second = tar(file("a", "file"), file("c/d", "below"), file("same", "2"))
    node.unpack(first, second)
    assert node.tree() == {"a": "file", "c/d": "below", "same": "2", "twin": "1"}
    node.unpack(first, second, first)
    assert node.tree() == {"a/b": "", "c": "", "same": "1", "twin": "1"}


def test_links_lead_where_they_would_inside(node):
    lower = tar(file("usr/bin/python3.12", "py"), symlink("bin", "/usr/bin"))
    upper = tar(symlink("bin/python3", "/bin/python3.12"), hardlink("copy", "/bin/python3.12"))
    node.unpack(lower, upper)
    assert (node.root / "copy").samefile(node.root / "usr/bin/python3.12")
    found = node.calls.find_in_image(["/bin/python3", "/bin/../lib", "/bin/sh", "/\0"])
    assert found == {"/bin/python3": "/usr/bin/python3.12"}


def test_nothing_special_or_closed_is_made_and_the_wipe_takes_all(real_node):
    real_node.unpack(
        tar(
            folder("closed", 0),
            file("closed/secret", mode=0, uid=7, mtime=1234),
            file("su", mode=0o6777),
            entry("disk", tarfile.BLKTYPE, devmajor=8),
            entry("pipe", tarfile.FIFOTYPE),
            file("/".join("d" * 100) + "/deep"),
        )
    )
    seen = {
        n: (real_node.root / n).lstat() for n in ("closed", "closed/secret", "su", "disk", "pipe")
    }
    modes = [stat.filemode(found.st_mode) for found in seen.values()]
    assert modes == ["drwxr-xr-x", "-rw-r--r--", "-rwxr-xr-x", "-rw-r--r--", "-rw-r--r--"]
    assert (seen["closed/secret"].st_uid, seen["closed/secret"].st_mtime) == (os.geteuid(), 1234)
    cleanup.wipe(real_node.layout, None)
    assert not os.path.lexists(real_node.layout.root)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("relative", [True, False])
def test_no_name_and_no_link_leads_out(node, outside, relative, at_once):
    out = "../../../outside" if relative else str(outside)
    links = [symlink(name, out) for name in ("a", "b")] + [symlink("c", f"{out}/mine")]
    writes = [
        file(f"{out}/direct", "x"),
        file("a/through", "x"),
        file("a/.wh.mine"),
        file("b/.wh..wh..opq"),
        folder("b", 0),
        file("c", "x"),
        file(".wh..."),
        file(".wh."),
        symlink("/", out),
        file("..", "x"),
    ]
    node.unpack(*([tar(*links, *writes)] if at_once else [tar(*links), tar(*writes)]))
    inside = "outside" if relative else out[1:]
    written = dict.fromkeys([f"{inside}/direct", f"{inside}/through", "c"], "x")
    assert node.tree() == {"a": f"-> {out}"} | written


def test_no_hard_link_reaches_a_file_of_the_node(node, outside):
    for target in (outside / "mine", "../../../outside/mine", "a/mine", "/"):
        with pytest.raises(AgentError, match="names no file of the image"):
            node.unpack(tar(symlink("a", outside), hardlink("b", target)))
    node.unpack(tar(symlink("a", outside / "mine"), hardlink("b", "a")))
    assert (node.root / "b").is_symlink()


def test_the_wipe_follows_no_link_of_the_image(node, outside):
    node.unpack(tar(symlink("a", outside), symlink("b", outside / "mine"), file("c/d")))
    assert cleanup.wipe(node.layout, None).files_unlinked == 5
    assert not os.path.lexists(node.layout.root)


def test_no_mount_point_is_a_link(node, outside):
    links = [symlink(name, outside) for name in ("code", "models", "etc", "data")]
    node.unpack(tar(*links, file("tmp"), symlink(f"{outside}/passwd", outside / "mine")))
    exact = ["/code", "/models/base", "/tmp"]
    places = node.calls.make_mount_points(exact, ["/etc/passwd"], ["/data/new", "/"])
    assert places == {"/etc/passwd": f"{outside}/passwd", "/data/new": f"{outside}/new", "/": "/"}
    for path in (*exact, *places.values()):
        assert (node.root / path[1:]).resolve(strict=True) == node.root / path[1:]


def sparse(size):
    headers = {"GNU.sparse.map": f"{size - 1},1", "GNU.sparse.size": str(size)}
    return tar(file("holes", "x", pax_headers=headers))


@pytest.mark.parametrize(
    ("blobs", "said"),
    [
        ([gzip.compress(tar(file("zeros", "0" * 2**21)))], "more than `image_gb`"),
        ([tar(file(name, "0" * 600_000)) for name in "ab"], "more than `image_gb`"),
        ([sparse(2**40)], "more than `image_gb`"),
        ([tar(*(folder(str(n)) for n in range(300)))], "more than `image_gb`"),
        ([tar(*(file(f"{n}/" * 90 + "f") for n in range(4)))], "more than `image_gb`"),
        ([tar(file("d/" * 101 + "f"))], "100 folders deep"),
        ([tar(symlink("a", "d/" * 99), file("a/d/d/f"))], "100 folders deep"),
        ([tar(symlink("a", "b"), symlink("b", "a"), file("a/c"))], "in a circle"),
        ([tar(file("n" * 300))], "File name too long"),
        ([tar(file("n" * 4000))], "not a sound tar"),
        ([b"not a tar" * 100], "not a sound tar"),
        ([tar(file("a", "0" * 9000))[:4000]], "not a sound tar"),
        ([tar(file("a"))[:512] + b"broken" * 200], "not a sound tar"),
        ([gzip.compress(tar(file("a")))[:-9]], "not a sound tar"),
        ([b"\x28\xb5\x2f\xfd" + b"\xff" * 99], "not a sound tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_too_large_or_broken_is_refused(node, blobs, said):
    with pytest.raises(AgentError, match=said):
        node.unpack(*blobs, most_bytes=2**20)
    assert not node.calls.has_unpacked("id")
    assert sum(path.lstat().st_size for path in Path(node.layout.image).rglob("*")) < 1.1 * 2**20


def test_the_last_of_the_disk_is_left_whatever_the_limit(node, monkeypatch):
    disk = SimpleNamespace(f_blocks=1, f_frsize=1, f_bavail=layers.SPARE_BYTES + 50_000)
    monkeypatch.setattr(os, "fstatvfs", lambda _: disk)
    with pytest.raises(AgentError, match="No space left on device"):
        node.unpack(tar(file("a", "0" * 60_000)))


def test_a_header_of_any_length_takes_bounded_memory(real_node):
    header = entry("x", tarfile.XHDTYPE, size=2**32)[0].tobuf(tarfile.GNU_FORMAT)
    with pytest.raises(AgentError, match="cannot be unpacked: a layer is not a sound tar"):
        real_node.unpack(zstd(header) + zstd(b"1" * 2**24) * 2**8)


def test_the_driver_is_the_kernels_own_and_nothing_else_of_the_node(tmp_path, monkeypatch):
    usual, current = tmp_path / "lib", tmp_path / "lib/nvidia/current"
    files = [current / "libcuda.so.580.1", current / "libnvidia-gpucomp.so.580.1"]
    files += [usual / "libc.so.6", usual / "libcudart.so.13", tmp_path / "stubs/libcuda.so.1"]
    for path in (*files, tmp_path / "compat/libcuda.so.1", tmp_path / "i386/libcuda.so.1"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (usual / "libcuda.so.1").symlink_to(files[0])
    listed = f"\tlibcuda.so.1 (libc6) => {tmp_path}/i386/libcuda.so.1\n"
    listed += f"\tlibcuda.so.1 (libc6,x86-64) => {usual}/libcuda.so.1\n"
    monkeypatch.setattr(driver, "output_of", lambda _: listed)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/stubs:{tmp_path}/compat")
    cuda = dict.fromkeys(["libcuda.so", "libcuda.so.1", "libcuda.so.580.1"], str(files[0]))
    assert driver.libraries("580.1") == cuda | {files[1].name: str(files[1])}
