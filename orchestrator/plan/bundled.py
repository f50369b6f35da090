"""The rows and the pools that come with sealrun.

A bundled row is copied into the workspace when it is first named, so that it can be read and
changed there. While nobody changes the copy, it follows sealrun's upgrades.
"""

import json
from pathlib import Path

from sealrun import manifests
from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.io.files import write_file
from sealrun.manifests.io.trees import list_folder, pin_files, tree_sha256
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.pool_history import enter_pool
from sealrun.orchestrator.pools import Source, SourceReader, write_pool
from sealrun.runners.sources import PACKAGE

ROWS = Path(manifests.__file__).with_name("bundled") / "rows"
POOLS = ROWS.with_name("pools")
DEMO_ITEMS = POOLS / "demo.jsonl"
MARKER = ".bundled"
# By row: a server of ours that it gets in its own server/ folder, to import as a library.
_LIBRARIES = {"demo-function": "builtin:minilm"}
BUILTIN = "builtin:"


def bundled_rows() -> list[str]:
    return sorted(path.parent.name for path in ROWS.glob("*/row.toml"))


def builtin_files(code: str, place: Path | None = None) -> dict[str, Path]:
    """A server of ours, with the private modules beside it and those that all servers share."""
    homes = [ROWS / "demo_llama", *PACKAGE.glob("protocols/*/servers")]
    servers = {BUILTIN + path.stem: path for home in homes for path in home.glob("[a-z]*.py")}
    if (server := servers.get(code)) is None:
        hint = f"Choose from: {', '.join(sorted(servers))}."
        raise BadInput(f"there is no {code}", place=place, hint=hint)
    shared = PACKAGE / "runners" / "servers"
    private = (path for home in (shared, server.parent) for path in sorted(home.glob("_[a-z]*.py")))
    return {path.name: path for path in (server, *private)}


def _fingerprint(folder: Path) -> str:
    return tree_sha256(pin_files(list_folder(folder, exclude=[MARKER])))


def is_untouched(folder: Path) -> bool:
    marker = folder / MARKER
    return (
        folder.name in bundled_rows()
        and marker.exists()
        and marker.read_text().strip() == _fingerprint(folder)
    )


def install(folder: Path) -> None:
    """Copy or refresh the bundled row of this name. A row that was changed is left alone."""
    if folder.name not in bundled_rows():
        return
    files = list_folder(ROWS / folder.name)
    if library := _LIBRARIES.get(folder.name):
        files |= {f"server/{name}": path for name, path in builtin_files(library).items()}
    fingerprint = tree_sha256(pin_files(files))
    if folder.exists() and (not is_untouched(folder) or _fingerprint(folder) == fingerprint):
        return
    for name in list_folder(folder).keys() - files.keys() if folder.exists() else ():
        (folder / name).unlink()
    for name, file in files.items():
        write_file(folder / name, file.read_bytes())
    write_file(folder / MARKER, f"{fingerprint}\n".encode())


def pool_named(workspace: Workspace, name: str) -> Pool:
    """A bundled pool with options is sealed when it is first named."""
    options = POOLS / f"{usable_name(name, 'pool')}.options.json"
    if options.exists() and not (workspace.pools / name / RECORD_FILE).exists():
        given = json.loads(options.read_bytes())
        path = POOLS / name if (POOLS / name).is_dir() else POOLS / f"{name}.jsonl"
        read = SourceReader(Source([path], task=given.pop("task", None), options=given)).read()
        with workspace.locked_ledger() as ledger:
            pool = write_pool(workspace.pools / name, read, workspace.pool_pub, public=True)
            enter_pool(workspace, ledger, pool, read.items)
    return workspace.pool(name)
