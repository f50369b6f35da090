"""The CUDA and the Python that a row needs, and whether a machine has them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from packaging.version import Version

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.inputs.row import Row


def python_of(row: Row) -> str | None:
    part = row.build or row.environment
    return part.python if part else None


def needs_of(
    row: Row, image: Mapping[str, str] | None = None, download_bytes: int = 0
) -> MachineNeeds:
    """`image` has the variables of the row's image, where they are known."""
    needs, variables = row.hardware.needs, {**(image or {}), **(row.serve.env if row.serve else {})}
    versions = [needs.cuda] if needs.cuda else []
    if variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() not in ("1", "t", "true"):
        # Its other alternatives count on compatibility libraries, which we cannot vouch for.
        asked = re.findall(
            r"\bcuda>?=(\d{1,2}(?:\.\d{1,2})?)", variables.get("NVIDIA_REQUIRE_CUDA", "")
        )
        if asked:
            versions.append(min(asked, key=Version))
    return replace(
        needs,
        cuda=max(versions, key=Version, default=None) if needs.gpus else None,
        python=None if row.image else python_of(row),
        download_bytes=download_bytes,
    )


def check_cuda(row: Row, needs: MachineNeeds, supported: str | None) -> None:
    if not needs.fits_cuda(supported):
        who = "row" if needs.cuda == row.hardware.cuda else "image (NVIDIA_REQUIRE_CUDA)"
        raise NodeFailed(
            f"the {who} needs CUDA {needs.cuda}, but the node's driver supports only {supported}",
            hint="Update the driver, choose another node, or use a build for an older CUDA.",
        )


def check_python(row: Row, default: str | None, named: Collection[str]) -> None:
    """`default` is the version of `python3`, and each of `named` has a program of its own."""
    wanted = python_of(row)
    default = default and ".".join(default.split(".")[:2])
    if wanted in (None, default):
        return
    commands = " ".join(word for part in (row.server, *row.services) for word in part.command)
    # A build finds its Python by name. An [environment] gets the one that the command names.
    if wanted in named and (row.build or f"python{wanted}" in commands):
        return
    table, where = "build" if row.build else "environment", "image" if row.image else "node"
    has = f"the {where}'s python3 is {default}" if default else f"the {where} has no python3"
    hint = "Give the row an image with that Python, or use a node that has it."
    raise NodeFailed(
        f"[{table}] asks for Python {wanted}, but {has}",
        hint=f"Name python{wanted} in `command`." if wanted in named else hint,
    )
