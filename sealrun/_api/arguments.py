"""From what a caller gives to what the core takes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun.manifests.progress import warn

if TYPE_CHECKING:
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.results.records import Rules

AnyPath = str | os.PathLike[str]


def as_path(given: AnyPath | None) -> Path | None:
    return None if given is None else Path(given)


def as_paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def as_names(given: str | Iterable[str]) -> list[str]:
    """Each may be several, with commas between them."""
    parts = [given] if isinstance(given, str) else map(str, given)
    return [name.strip() for part in parts for name in part.split(",")]


def warn_of_overdue(folder: AnyPath | None) -> None:
    """Every command does so once: by itself, or through `find_workspace`."""
    from sealrun.teardown.overdue import announce

    announce(as_path(folder), warn)


def find_workspace(folder: AnyPath | None) -> Workspace:
    from sealrun.manifests.workspace import Workspace

    warn_of_overdue(folder)
    workspace = Workspace.find(as_path(folder))
    _ = workspace.settings  # A broken sealrun.toml is reported before anything else.
    return workspace


def given_rules(workspace: Workspace, profile: AnyPath | None, prices: AnyPath | None) -> Rules:
    from sealrun.orchestrator.results.records import Rules

    return Rules.given(workspace, as_path(profile or None), os.fspath(prices) if prices else None)
