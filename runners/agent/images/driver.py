"""The files of the node's NVIDIA driver that Docker's runtime would put into a container."""

from __future__ import annotations

import os
import re

from sealrun.runners.agent.common import output_of, program

# NVIDIA's "compute" and "utility" sets. They load each other by name, with or without a version.
_LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|nvidia-(ml|cfg|nscq|opencl|gpucomp|ptxjitcompiler|fatbinaryloader"
    r"|allocator|compiler|pkcs11(-openssl3)?|nvvm\d*|tileiras))\.so(\.\d+)*"
)
_CUDA = "libcuda.so.1"


def _folders() -> list[str]:
    """Where the node's own programs would look."""
    cached = output_of([program("ldconfig") or "ldconfig", "-p"]) or ""
    return [
        *os.environ.get("LD_LIBRARY_PATH", "").split(":"),
        "/usr/local/nvidia/lib64",
        "/usr/local/nvidia/lib",
        *re.findall(r"^\s*libcuda\.so\.1 \([^)]*64[^)]*\) => (/.*)/", cached, re.M),
    ]


def libraries(version: str) -> dict[str, str]:
    """By the name that the loader asks for, the node's file. Empty if there is no driver."""
    found = [
        path
        for folder in _folders()
        if folder.startswith("/") and os.path.isfile(path := f"{folder}/{_CUDA}")
        if "/stubs/" not in os.path.realpath(path)
    ]
    if not found:
        return {}
    # A toolkit's compatibility library has the same name, and another version than the kernel's.
    cuda = min(found, key=lambda path: not os.path.realpath(path).endswith(version))
    # Debian links to some of them from the usual folder, and keeps all in another.
    folders = os.path.dirname(os.path.realpath(cuda)), os.path.dirname(cuda)
    files = {
        name: os.path.realpath(f"{folder}/{name}")
        for folder in folders
        for name in os.listdir(folder)
        if _LIBRARY.fullmatch(name) and os.path.isfile(f"{folder}/{name}")
    }
    # Triton links against this name.
    return files | {"libcuda.so": files[_CUDA]}
