"""Staging: getting the image, weights, code and wheels onto the node, side by side."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.node import StagedImage, Staging
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.model_manifest import Snapshot
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.trees import PinnedFile, on_disk, pin_files
from sealrun.manifests.progress import Advanced, Listener, StageStarted, Warned
from sealrun.orchestrator.attempt.build import build, install
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.rent import ReadyNode
from sealrun.orchestrator.plan.needs import check_cuda, check_python, python_of
from sealrun.orchestrator.plan.plan import Plan
from sealrun.orchestrator.plan.strangers import is_limited
from sealrun.orchestrator.plan.system import FIRST_PARTY
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.wire.staging import LARGEST_PLAIN_FILE
from sealrun.runners.client.host import Host, choose_cards
from sealrun.runners.sandboxes.base import DEFAULT_PATH
from sealrun.runners.staging import git, hub, layers
from sealrun.runners.staging.delivery import Delivery, node_downloads
from sealrun.runners.staging.wheels import IMAGE_GLIBC, Platform, fetch_wheels, gather_wheels
from sealrun.runners.threads import run_parallel


def _python(row: Row, host: Host) -> str:
    """The version that the row's lock is installed for."""
    python = (row.environment and row.environment.python) or host.facts.hardware.system_python
    if python is None:
        raise NodeFailed("the node has no python3 under /usr", hint="Give the row an image.")
    return python


def deliver(attempt: Attempt, node: ReadyNode) -> dict[str, list[PinnedFile]]:
    """Returns what the inventory is to find in each tree."""
    system, folder, host = attempt.plan.system, attempt.folder, node.host
    settings = node.settings
    delivery = Delivery(host, settings)
    snapshots = system.manifest.snapshots
    trees = {f"models/{snapshot.name}": snapshot.files for snapshot in snapshots}
    if system.row.code:
        trees["code"] = system.code_pins
    if system.first_party:
        trees["sealrun"] = system.first_party_pins
    images: list[StagedImage] = []
    wheel_hashes: dict[str, str] = {}

    def image() -> None:
        images.append(node.sandbox.deliver_image(system.row, delivery))
        if node.sandbox.kind != "docker":
            _check_python_of_image(system.row, node)
        if system.row.build:
            build(attempt, node, delivery)

    def wheels(lock: Lock) -> None:
        hardware = host.facts.hardware
        glibc = IMAGE_GLIBC if system.row.image else hardware.glibc
        platform = Platform(_python(system.row, host), hardware.architecture, glibc)
        listed, files = gather_wheels(lock, platform, node_downloads(settings))
        allowed = {digest for package in lock.packages for digest in package.hashes}
        sent = pin_files(files)
        pins = sorted([*sent, *(wheel.pin for wheel in listed)], key=lambda pin: pin.path)
        # A wheel that the lock does not list is left unpinned, and so shows as extra.
        trees["wheels"] = [wheel for wheel in pins if wheel.sha256 in allowed]
        wheel_hashes.update((wheel.path, wheel.sha256) for wheel in pins)
        delivery.wheels(
            files,
            sent,
            listed,
            lambda failed: fetch_wheels(lock, [wheel.package for wheel in failed], platform),
        )

    def environment(lock: Lock) -> None:
        run_parallel([image, partial(wheels, lock)])
        install(attempt, node.sandbox, delivery, trees["wheels"], _python(system.row, host))

    def show() -> None:
        staged = host.agent.call(StagedFiles.staged_bytes)
        attempt.on_progress(Advanced(staged, delivery.total_bytes, "bytes"))

    code = {path: folder.code / on_disk(path) for path in system.code}
    ours = {path: folder.private / FIRST_PARTY / path for path in system.first_party}
    jobs: list[Callable[[], None]] = [
        partial(environment, system.lock) if system.lock else image,
        partial(delivery.weights, snapshots, system.weight_folders()),
        partial(delivery.folder, "code", code, system.code_pins),
        partial(delivery.folder, "sealrun", ours, system.first_party_pins),
    ]
    run_parallel(jobs, meanwhile=show)
    # Last, so that its archive cannot take the disk space that the weights need.
    cached = node.sandbox.cache_image(system.row) | delivery.cached()
    staged = Staging(image=images[0], wheels=wheel_hashes, cached=cached, **delivery.counts)
    attempt.journal.record(steps.STAGED, staged)
    return trees


def preflight(attempt: Attempt, node: ReadyNode) -> None:
    """Checks the driver's CUDA and the Python, before any weights move."""
    row, machine = attempt.plan.system.row, node.host.facts.hardware
    # A registry is asked about the image for x86-64 only.
    known = attempt.plan.placement.image_variables if machine.architecture == "x86_64" else None
    needs = attempt.plan.needs(known)
    check_cuda(row, needs, machine.cuda)
    if row.image is None:
        check_python(row, machine.system_python, machine.pythons)
    elif python_of(row) or (needs.gpus and known is None):
        needs = attempt.plan.needs(node.sandbox.image_config(row.image).variables)
        choose_cards(node.cards, needs)
        check_cuda(row, needs, machine.cuda)
        # Docker has the whole image by now. Layers that we unpack come beside the weights.
        if node.sandbox.kind == "docker":
            _check_python_of_image(row, node)
    if needs.cuda and machine.cuda is None:
        attempt.on_progress(
            Warned(f"The driver does not say whether it supports CUDA {needs.cuda}.")
        )


def _check_python_of_image(row: Row, node: ReadyNode) -> None:
    if not (row.image and (wanted := python_of(row))):
        return
    program, library = f"python{wanted}", f"../lib/python{wanted}"
    folders = node.sandbox.image_config(row.image).variables.get("PATH", DEFAULT_PATH).split(":")
    names = {f"{f}/{name}": name for f in folders for name in ("python3", program, library)}
    there = node.sandbox.find_in_image(row.image, list(names))
    # The first on the PATH counts.
    found = {name: there[path] for path, name in reversed(names.items()) if path in there}
    default = None
    if link := re.search(r"python(3\.\d+)$", found.get("python3", "")):
        default = link[1]
    elif "python3" in found:
        # It is a copy or a script, so its name says nothing.
        default = wanted if found.keys() & {program, library} else "another version"
    check_python(row, default, [wanted] if program in found else [])


def prefetch(plan: Plan, on_progress: Listener) -> None:
    """Fetches what the controller will have to send, before a node costs anything."""
    if not (plan.node and plan.node.on_demand) or plan.placement.kept_by:
        return
    on_progress(StageStarted("prefetch"))
    system, by_node = plan.system, node_downloads(plan.node.settings)
    for snapshot in system.manifest.snapshots:
        if snapshot.repo:
            _prefetch_weights(snapshot, by_node)
    if system.lock:
        _prefetch_wheels(system.row, system.lock, by_node)
    if package := system.manifest.package:
        git.prefetch(package.git, package.commit, anonymous=is_limited(system.row, "build.git"))
    if (image := system.row.image) and plan.sandbox == "bubblewrap":
        layers.prefetch(image, plan.node.settings.image_bytes, by_node=by_node)
    elif image and not by_node:
        from sealrun.runners.sandboxes.docker_images import pull_here

        # The node may have the image already. If not, staging says what went wrong.
        with suppress(NodeFailed):
            pull_here(image)


def _prefetch_weights(snapshot: Snapshot, by_node: bool) -> None:
    files = [file for file in snapshot.files if not hub.is_fetched(snapshot, file.path)]
    # Staging waits out a rate limit.
    with suppress(hub.RateLimited):
        if by_node:
            small = [file for file in files if file.size <= LARGEST_PLAIN_FILE]
            gated = small if small and hub.needs_token(snapshot) else []
            files = [file for file in gated if hub.signed_address(snapshot, file.path) is None]
        for file in files:
            hub.fetch(str(snapshot.repo), str(snapshot.commit), file.path)


def _prefetch_wheels(row: Row, lock: Lock, by_node: bool) -> None:
    """The platform is a guess, so a failure settles nothing. Staging keeps those that fit."""
    python = python_of(row) or platform.python_version()
    with suppress(NodeFailed):
        gather_wheels(lock, Platform(python, "x86_64", IMAGE_GLIBC), by_node)
