"""Unpacking an image and preparing it for a sandbox: the calls, and the processes they start."""

from __future__ import annotations

import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.images.layers import Allowance, read_layer
from sealrun.runners.agent.images.root import ImageRoot
from sealrun.runners.agent.staging.folders import remove_large_tree

CANNOT_UNPACK = "the image cannot be unpacked"
_MOST_MEMORY = 2**29


@contextmanager
def open_root(layout: NodeLayout, most_bytes: int) -> Iterator[ImageRoot]:
    with closing(Allowance(layout.image_allowance, most_bytes)) as allowance:
        yield ImageRoot(layout.image_root, allowance)


@contextmanager
def _as_a_process() -> Iterator[None]:
    """An error's text could quote a name from the image, so only its kind is told."""
    # tarfile reads a header into memory, however long it says it is.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        raise AgentError(getattr(error, "strerror", None) or "a layer is not sound") from None


def read(layout: NodeLayout, most_bytes: int, layer: str) -> str:
    with _as_a_process(), closing(Allowance(layout.image_allowance, most_bytes)) as allowance:
        file = layout.tree(f"layers/{layer}")
        return read_layer(file, f"{layout.image_parts}/{layer}", allowance)


def stack(layout: NodeLayout, most_bytes: int, layers: Sequence[str]) -> None:
    with _as_a_process(), open_root(layout, most_bytes) as root:
        for layer in layers:
            root.apply(f"{layout.image_parts}/{layer}")
        shutil.rmtree(layout.image_parts)


class UnpackCalls:
    """There is one image at a time. A layer is named by the hash of its staged file."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout
        self._unpacked: str | None = None
        self._most_bytes = 0
        self._processes: list[subprocess.Popen[bytes]] = []

    def _apart(self, command: str, *arguments: str) -> object:
        """In a process of its own: it has a core and a memory limit, and the wipe can kill it."""
        layout = self._layout
        agent = [sys.executable, "-I", "-S", layout.program]
        process = subprocess.Popen(
            [*agent, command, layout.root, str(self._most_bytes), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._processes.append(process)
        output, errors = process.communicate()
        if process.returncode:
            said = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise AgentError(f"{CANNOT_UNPACK}: {said or 'the work was killed'}")
        return json.loads(output)

    def has_unpacked(self, image_id: str) -> bool:
        return self._unpacked == image_id

    def begin_image(self, most_bytes: int) -> None:
        # On a kept node, those of an attempt that failed may still be writing.
        while self._processes:
            (process := self._processes.pop()).kill()
            process.wait()
        self._unpacked, self._most_bytes = None, most_bytes
        remove_large_tree(self._layout.image)
        os.makedirs(self._layout.image_root)
        os.mkdir(self._layout.image_parts)

    def unpack_layer(self, layer: str) -> str:
        """Returns the hash of its plain tar."""
        return str(self._apart("read-layer", layer))

    def end_image(self, image_id: str, layers: list[str]) -> None:
        """The lowest layer comes first."""
        self._apart("stack-layers", *layers)
        self._unpacked = image_id

    def find_in_image(self, paths: list[str]) -> dict[str, str]:
        """Those that exist, each with where it leads."""
        with open_root(self._layout, self._most_bytes) as root:
            return {path: found for path in paths if (found := root.find(path))}

    def make_mount_points(
        self, exact: list[str], files: list[str], folders: list[str]
    ) -> dict[str, str]:
        """Says where each of `files` and `folders` lies. The `exact` folders lie where they say.

        No link is left in any of those paths: bubblewrap would follow it onto the node.
        """
        with open_root(self._layout, self._most_bytes) as root:
            for path in exact:
                root.make_folder(path)
            places = {path: root.make_file(path) for path in files}
            places |= {path: root.folder(path) or "/" for path in folders}
            if any((root.find(path) or "/") != path for path in (*exact, *places.values())):
                raise AgentError("the image's links and volumes leave no place for our mounts")
            return places
