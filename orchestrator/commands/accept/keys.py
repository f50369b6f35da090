"""Which keys of a row a stranger may set, and to what. A key without a rule is the operator's."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from sealrun.manifests.inputs.row import ROW_FILE, Row
from sealrun.manifests.inputs.settings import Settings
from sealrun.manifests.io.files import read_text
from sealrun.orchestrator.commands.accept.asks import Ask
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.rows import own_tables
from sealrun.runners.staging.addresses import looks_public
from sealrun.runners.staging.registry import registry_of

# Given a key's value, it says why a stranger may not have it, if so.
Rule = Callable[[Any], str | None]

# These are text, or act only inside the sandbox, or can only cost the row itself.
_FREE = {
    "": "version protocol title author licence links training_data self_reported notes deviations "
    "require_smoke",
    # Pinning takes only what anybody can download.
    "weights": "name repo revision include exclude total_files total_bytes hub_cache "
    "unused_auto_map",
    "environment": "python",
    "build": "python install ref",
    "services": "name command port ready",
    "serve": "command port ready function model",
    "api": "model key_header omit requests_per_minute",
    "hardware": "gpu cuda compute_capability",
    "limits": "start_timeout concurrency median_latency time_margin",
    "refusals": "status text",
    "expected_refusals": "context_limit overhead_tokens count",
    "pricing": "base_model reason",
}
# `accept` writes these itself, or looks at them beside the rest of the row.
_DECIDED_APART = (
    "pool author_code submission waivers api.key_env api.extra api.certificate limits.budget_usd"
)
_PATHS = "tokenizer weights.path environment.lock serve.code expected_refusals.tokenizer"
_PRICE = "the operator's price table sets prices; name only the `base_model`"
_OPERATORS = {
    "node": "the operator chooses the machine",
    "sandbox": "the operator chooses the sandbox",
    "review": "the review is the operator's own word",
    "variant_of": "it links the row to another, and lets a system see a pool again",
    "weights.shared": "it takes these weights out of the system's identity, so they may see a "
    "pool again",
    "api.provider": "it decides which other rows count as having seen the pool",
    "api.timed_from": "only the operator knows where the controller is",
    "expected_refusals.items": "it names items of the pool",
    "pricing.rates": _PRICE,
    "pricing.reference": _PRICE,
}
# Each has a limit of the same name under [intake].
LIMITED = {
    "hardware": ("gpus", "gpu_memory_gb", "disk_gb"),
    "limits": ("lease", "request_timeout", "memory", "processes", "tmp", "shm", "out"),
}
OUTSIDE = "it names a path outside the submission's folder"
_UNKNOWN = "it is not known to be safe in a stranger's hands"
_NOT_PUBLIC = "its host is on the controller's own machine or network"


def _inside(path: str) -> str | None:
    return OUTSIDE if path.startswith(("/", "~")) or ".." in path.split("/") else None


def _public_url(url: str) -> str | None:
    if re.fullmatch(r"https://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?([/?].*)?", url, re.A):
        with suppress(ValueError):
            return None if looks_public(urlsplit(url).hostname or "") else _NOT_PUBLIC
    return "only a plain https address is fetched for a stranger"


def _public_image(image: str) -> str | None:
    if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", image):
        return "it names an image in the controller's own Docker"
    return _public_url(f"https://{registry_of(image)}")


def _variables(env: dict[str, str]) -> str | None:
    if "NVIDIA_VISIBLE_DEVICES" in env:
        return "NVIDIA_VISIBLE_DEVICES can give a container more of the node's GPUs"
    return None


def _always(why: str | None) -> Rule:
    return lambda value: why if value else None


@cache
def rules() -> dict[str, Rule]:
    """By a key's path, without the numbers of entries. A rule covers all that lies below it."""
    free = [_FREE, *(tables.free_keys for tables in own_tables())]
    free.append({table: " ".join(keys) for table, keys in LIMITED.items()})
    names = [
        f"{table}.{key}".lstrip(".")
        for tables in free
        for table, keys in tables.items()
        for key in keys.split()
    ]
    paths = [key for tables in own_tables() for key in tables.path_keys]
    return (
        dict.fromkeys([*names, *_DECIDED_APART.split()], _always(None))
        | dict.fromkeys([*_PATHS.split(), *paths], _inside)
        | {key: _always(why) for key, why in _OPERATORS.items()}
        | {"build.git": _public_url, "api.url": _public_url}
        | {"serve.image": _public_image, "serve.env": _variables}
    )


def written_keys(value: Any, key: str = "", path: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each as a person would name it, with its path and value, down to where a rule decides."""
    has_parts = not path or any(known.startswith(f"{path}.") for known in rules())
    if has_parts and isinstance(value, list):
        for number, entry in enumerate(value, 1):
            yield from written_keys(entry, f"{key}[{number}]", path)
    elif has_parts and isinstance(value, dict):
        for name, inner in value.items():
            yield from written_keys(
                inner, f"{key}.{name}".lstrip("."), f"{path}.{name}".lstrip(".")
            )
    else:
        yield key, path, value


def has_huge_number(value: object) -> bool:
    """TOML has none, but its parser reads them, and JSON and floats then fail."""
    if isinstance(value, dict | list):
        return any(map(has_huge_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and value.bit_length() > 64


def _is_priced_as_the_demo(data: dict[str, Any]) -> bool:
    """`sealrun new` copies that table, which is sealrun's word and not the author's."""
    demo = tomllib.loads(read_text(bundled.ROWS / "demo" / ROW_FILE))
    return "api" not in data and data["pricing"] == demo["pricing"]


def asks_of(data: dict[str, Any], row: Row, settings: Settings) -> Iterator[Ask]:
    """`data` is the row as it was written, and `row` the same, checked."""
    for key, path, value in written_keys(data):
        is_ours = path == "pricing.reference" and _is_priced_as_the_demo(data)
        if not is_ours and (why := rules()[path](value) if path in rules() else _UNKNOWN):
            yield Ask(key, value, why, key)
    if "submission" in data:
        why = "`accept` writes this table; take it out"
        yield Ask("submission", data["submission"], why, None)
    for name, reason in data.get("waivers", {}).items():
        if name != "untrusted_host":
            yield Ask(key := f"waivers.{name}", reason, "only the operator waives a check", key)
    for table, names in LIMITED.items():
        for name in filter(names.__contains__, data.get(table, {})):
            if getattr(getattr(row, table), name) > (most := getattr(settings.intake, name)):
                why = f"the workspace's limit is {_amount(name, most)}"
                yield Ask(key := f"{table}.{name}", data[table][name], why, key)
    if "gpus" not in data.get("hardware", {}) and row.hardware.needs.gpus > settings.intake.gpus:
        yield Ask("hardware.gpus", 1, "the workspace's limit is 0", "hardware.gpus")
    if (row.limits.budget_usd or 0) > (usd := settings.budget.attempt_usd):
        why, key = f"the workspace's limit is USD {usd:f}", "limits.budget_usd"
        yield Ask(key, data["limits"]["budget_usd"], why, key)
    if row.api and row.api.certificate and _inside(row.api.certificate):
        yield Ask("api.certificate", row.api.certificate, OUTSIDE, "api.certificate")


def _amount(name: str, most: float) -> str:
    if name in ("lease", "request_timeout"):
        return f"{most / 60:,g} minutes"
    return f"{most / 2**30:,g}G" if name in ("memory", "tmp", "shm", "out") else f"{most:,g}"


def lowered_defaults(data: dict[str, Any], row: Row, settings: Settings) -> dict[str, object]:
    """Where the row says nothing, and so would get more than the workspace allows."""
    found = {}
    for table in ("limits",) if row.api else LIMITED:
        for name in LIMITED[table]:
            usual, most = getattr(getattr(row, table), name), getattr(settings.intake, name)
            # Without `memory`, a row has all of its node's.
            is_unbounded = name == "memory" and name in settings.intake.model_fields_set
            if name not in data.get(table, {}) and (is_unbounded or (usual or 0) > most):
                found[f"{table}.{name}"] = most
    return found
