"""What an attempt needs for a row that is served by our shim."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import runners
from manifests.errors import BadInput
from manifests.files import pretty_json
from manifests.receipt import Check
from manifests.results import Result
from manifests.row import ROW_FILE, Row
from manifests.shim import Shim
from orchestrator import shim_counts
from orchestrator.gates import shim as gate
from orchestrator.gates.shim_evidence import Call
from orchestrator.shim_words import resolved_words
from runners.agent.common import Json

SETTINGS_FILE = "shim.json"
AUDIT_FILE = "shim-audit.jsonl"
_SERVERS = Path(runners.__file__).with_name("servers")


def _shim_of(row: Row) -> Shim:
    assert row.shim
    return row.shim


def shim_files(row: Row, folder: Path) -> dict[str, bytes]:
    """Mounted read-only at /sealrun, pinned by hash, and checked on the node."""
    sources = [_SERVERS / name for name in ("__init__.py", "_http.py", "_systemone.py")]
    sources += sorted(_SERVERS.glob("shim/*.py"))
    # Laid out as in our own package, so that its imports hold in both places.
    files = {"runners/__init__.py": b""}
    files |= {f"runners/servers/{s.relative_to(_SERVERS)}": s.read_bytes() for s in sources}
    files["__main__.py"] = files.pop("runners/servers/shim/__main__.py")
    return files | {SETTINGS_FILE: pretty_json(shim_settings(row, folder))}


def shim_settings(row: Row, folder: Path) -> Json:
    """With every default spelled out, and the author's words in place."""
    shim, names = _shim_of(row), [weights.name for weights in row.weights]
    if shim.tokenizer not in names:
        raise BadInput(
            f"shim.tokenizer: no [[weights]] are named {shim.tokenizer!r}",
            place=folder / ROW_FILE,
            mend=f"Name those with tokenizer.json. The row has: {', '.join(names) or 'none'}.",
        )
    if departures := row.mapping.model_dump(exclude_defaults=True):
        cause = f"mapping.{min(departures)}: the shim keeps to the protocol, and needs no mapping"
        raise BadInput(cause, place=folder / ROW_FILE, mend="Remove [mapping].")
    return shim.model_dump(exclude={"base_model", "tokenizer", "sources", "tolerances"}) | {
        "words": resolved_words(shim, folder),
        "tokenizer_folder": f"/models/{shim.tokenizer}",
        "engine_port": row.serve.port,
        "timeout_s": row.limits.request_timeout,
    }


def shim_command(row: Row) -> list[str]:
    settings, audit = f"/sealrun/{SETTINGS_FILE}", f"/out/{AUDIT_FILE}"
    return ["python3", "/sealrun", "--settings", settings, "--audit", audit]


def shim_deviations(row: Row) -> list[str]:
    return [
        f"The prompt's wording is not the author's: {len(source.words)} strings stand in for "
        f"those of {source.origin}, so the answers can differ. To use the author's, save that "
        f"file as {source.file} beside row.toml, and give its sha256 under [[shim.sources]]."
        for source in _shim_of(row).sources
        if source.sha256 is None
    ]


def shim_rules(row: Row) -> dict[str, str]:
    return gate.rules(_shim_of(row))


def shim_checks(call: Call, row: Row, files: Mapping[str, bytes]) -> list[Check]:
    return gate.checks(call, row, _shim_of(row))


def shim_counters(call: Call, row: Row) -> Json | None:
    """Read just before the scored pass, and again just after it."""
    return shim_counts.read_counters(call, _shim_of(row).port, row.serve.port)


def reconcile(before: Json | None, after: Json | None, results: Sequence[Result]) -> Json:
    """It is published, so it holds only numbers, booleans and words of our own."""
    return shim_counts.reconcile(before, after, results)
