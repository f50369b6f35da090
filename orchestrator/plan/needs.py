"""The card, the CUDA and the Python that a row needs, and whether a machine has them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from packaging.version import Version

from sealrun.manifests.cards import LEAST_FOR_CURRENT_BUILDS, capability_of, first_too_new_for
from sealrun.manifests.errors import NodeFailed, SystemFailed
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer
from sealrun.manifests.inputs.row import Row

# For the machine's own system, and the row's image or wheels.
_BESIDE_THE_WEIGHTS_GB = 40
# PyTorch and most other GPU wheels depend on the one that they were built with.
_CUDA_RUNTIME = re.compile(r"nvidia-cuda-runtime(?:-cu[0-9]+)?={2,3}(1[0-9]\.[0-9]{1,2})\b")
# Its wheels for this CUDA and later have no code for a card below 7.0.
_TORCH_DROPPED_PASCAL = Version("12.8")


def python_of(row: Row) -> str | None:
    part = row.build or row.environment
    return part.python if part else None


def needs_of(
    row: Row,
    image: Mapping[str, str] | None = None,
    packages: Collection[str] = (),
    *,
    rented: bool = False,
    download_bytes: int = 0,
) -> MachineNeeds:
    """`image` has the variables of the row's image, and `packages` each `name==version`."""
    needs, variables = row.hardware.needs, {**(image or {}), **(row.serve.env if row.serve else {})}
    weights_gb = download_bytes // 10**9
    needs = replace(
        needs,
        cuda=None,
        python=None if row.image else python_of(row),
        disk_gb=max(needs.disk_gb, weights_gb + min(weights_gb, _BESIDE_THE_WEIGHTS_GB)),
        download_bytes=download_bytes,
    )
    if not needs.gpus:
        return needs
    wheels = [found[1] for package in packages if (found := _CUDA_RUNTIME.match(package))]
    cuda = _least_cuda(row, variables, wheels)
    has_torch = any(package.startswith("torch==") for package in packages)
    least, too_new = _generations(row, variables, wheels, has_torch=has_torch, rented=rented)
    if cuda and Version(cuda).major >= 13:
        least = max(least or "0", LEAST_FOR_CURRENT_BUILDS, key=Version)
    least = needs.least_capability or least
    return replace(needs, cuda=cuda, least_capability=least, too_new_capability=too_new)


def _least_cuda(row: Row, variables: Mapping[str, str], wheels: list[str]) -> str | None:
    versions = [row.hardware.cuda] if row.hardware.cuda else []
    if variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() not in ("1", "t", "true"):
        if wheels and not versions:
            # Wheels run on any driver of their major version.
            versions.append(f"{min(map(Version, wheels)).major}.0")
        # Its other alternatives count on compatibility libraries, which we cannot vouch for.
        asked = re.findall(
            r"\bcuda>?=(\d{1,2}(?:\.\d{1,2})?)", variables.get("NVIDIA_REQUIRE_CUDA", "")
        )
        if asked:
            versions.append(min(asked, key=Version))
    return max(versions, key=Version, default=None)


def _generations(
    row: Row, variables: Mapping[str, str], wheels: list[str], *, has_torch: bool, rented: bool
) -> tuple[str | None, str | None]:
    """The oldest that will do, and the first that is too new. The row knows better.

    Other builds than PyTorch's may run on any card, so only a paid one is refused on a guess.
    """
    listed = re.findall(r"\b[0-9]{1,2}\.[0-9]", variables.get("TORCH_CUDA_ARCH_LIST", ""))
    built_with = wheels or re.findall(r"^[0-9]{1,2}\.[0-9]\b", variables.get("CUDA_VERSION", ""))
    cuda = max(built_with, key=Version, default=None)
    floors = [min(listed, key=Version)] if listed else []
    if has_torch and cuda and Version(cuda) >= _TORCH_DROPPED_PASCAL:
        floors.append("7.0")
    least = max(floors + [LEAST_FOR_CURRENT_BUILDS] * rented, key=Version, default=None)
    too_new = first_too_new_for(cuda) if cuda and (rented or has_torch) else None
    named = capability_of(row.hardware.gpu or "")
    for stated in filter(None, (named, row.hardware.compute_capability)):
        least = least and min(least, stated, key=Version)
        too_new = too_new if too_new and Version(stated) < Version(too_new) else None
    return least, too_new


def is_short_of_disk(offer: Offer | None, free_bytes: int) -> bool:
    """Whether a new machine had less room than its offer said. If not, the row asked too little."""
    offered_gb = offer.details.get("disk_gb") if offer else None
    return isinstance(offered_gb, int) and free_bytes / 10**9 < offered_gb - _BESIDE_THE_WEIGHTS_GB


def check_cuda(row: Row, needs: MachineNeeds, supported: str | None) -> None:
    if not needs.fits_cuda(supported):
        who = "row"
        if needs.cuda != row.hardware.cuda:
            sources = ["image (NVIDIA_REQUIRE_CUDA)"] * bool(row.image)
            who = " or ".join(["environment"] * bool(row.environment or row.build) + sources) or who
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
    # An image is the row's own, and would be the same on any node.
    raise (SystemFailed if row.image else NodeFailed)(
        f"[{table}] asks for Python {wanted}, but {has}",
        hint=f"Name python{wanted} in `command`." if wanted in named else hint,
    )
