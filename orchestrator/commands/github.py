"""`init --github`: the workflows, and the very sealrun that they are to run."""

import io
import re
import sys
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sealrun.manifests import git
from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import write_file
from sealrun.manifests.progress import warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.rows import read_row
from sealrun.runners.sources import PACKAGE

_TEMPLATES = PACKAGE / "manifests" / "bundled" / "github"
_ACTION = ".github/actions/sealrun"
_FILES = {
    "review.yml": ".github/workflows/sealrun-review.yml",
    "board.yml": ".github/workflows/sealrun-board.yml",
    "action.yml": f"{_ACTION}/action.yml",
}
_KEYS = {"SEALRUN_SIGNING_KEY": "keys/signing.key", "SEALRUN_POOL_KEY": "keys/pool.key"}
_FIRST_LINE = "# `sealrun init --github` writes this again, unless you edit it ({}).\n"


def write_workflows(workspace: Workspace) -> dict[str, str | None]:
    """Gives the secrets that they read, each with the file that holds it, if one does."""
    root = workspace.root
    if git.git(root, "rev-parse", "--show-prefix"):
        hint = "GitHub reads workflows only at the top. Give the workspace a repository of its own."
        raise BadInput("lies below the top of its git repository", place=root, hint=hint)
    (branch,) = git.git(root, "symbolic-ref", "-q", "--short", "HEAD") or ["main"]
    variables = _variables(workspace)
    values = {
        "BRANCH": branch.replace("'", "''"),
        "PYTHON": "{}.{}".format(*sys.version_info),
        "SECRETS": "\n".join(f"{'':10}{name}: ${{{{ secrets.{name} }}}}" for name in variables),
    }
    for template, place in _FILES.items():
        text = (_TEMPLATES / template).read_text()
        _write_unless_edited(root / place, re.sub("@([A-Z]+)@", lambda at: values[at[1]], text))
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(_dependencies().items()))
    _write_unless_edited(root / _ACTION / "requirements.txt", pins)
    wheel = root / _ACTION / f"sealrun-{metadata.version('sealrun')}-py3-none-any.whl"
    write_file(wheel, _wheel())
    for older in {*wheel.parent.glob("sealrun-[0-9]*.whl")} - {wheel}:
        older.unlink()
    return {**_KEYS, **dict.fromkeys(variables)}


def _write_unless_edited(path: Path, text: str) -> None:
    def with_first_line(body: bytes) -> bytes:
        return _FIRST_LINE.format(sha256(body)[:12]).encode() + body

    new = with_first_line(text.encode())
    old = path.read_bytes() if path.exists() else new
    if old == with_first_line(old.partition(b"\n")[2]):
        write_file(path, new)
    elif not old.startswith(new.partition(b"\n")[0]):
        warn(f"{path} was edited, so it stays as it is. Delete it to get the new one.")


def _variables(workspace: Workspace) -> list[str]:
    """Those that hold the credentials of the Hub, the nodes and the hosted rows."""
    nodes = (dict(node).items() for node in workspace.nodes.values())
    names = {"HF_TOKEN", *(name for keys in nodes for key, name in keys if key.endswith("_env"))}
    names |= {host.key_env or "" for host in workspace.settings.intake.hosts.values()}
    for path in workspace.rows.glob(f"*/{ROW_FILE}"):
        with suppress(SealrunError):
            if (api := read_row(path).api) and api.key_env:
                names.add(api.key_env)
    return sorted(name for name in names if re.fullmatch(r"[A-Za-z_]\w*", name, re.A))


def _dependencies() -> dict[str, str]:
    """As they are installed here, with theirs."""
    found: dict[str, str] = {}
    seen, waiting = set[tuple[str, str]](), [("sealrun", "")]
    while waiting:
        name, extra = waiting.pop()
        for needed in map(Requirement, metadata.requires(name) or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                name = canonicalize_name(needed.name)
                found[name] = metadata.version(name)
                new = {(name, one) for one in ("", *needed.extras)} - seen
                seen |= new
                waiting += new
    return found


def _wheel() -> bytes:
    """No index has sealrun, and a job must not get a stranger's package of that name."""
    installed = metadata.distribution("sealrun")
    info = f"sealrun-{installed.version}.dist-info"
    files = {
        f"sealrun/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes()
        for top in PACKAGE.iterdir()
        for path in (top, *top.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = f"{info}/RECORD"
    files[record] = "".join(f"{name},,\n" for name in (*sorted(files), record)).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            # Without times, so that the same code gives git the same file.
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()
