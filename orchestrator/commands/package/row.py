"""The row's text, and the lock of its packages."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import tomlkit

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.pools import RECORD_FILE, PoolRecord
from sealrun.manifests.inputs.row import Row, WeightSource
from sealrun.manifests.io.markup import one_line
from sealrun.manifests.io.parsing import load_json, validate
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.package.code import Code
from sealrun.orchestrator.commands.package.source import Package, fetched, requirement
from sealrun.orchestrator.plan.bundled import pool_named
from sealrun.orchestrator.plan.pin import Warn
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.tasks import load_task
from sealrun.runners.staging import hub
from sealrun.runners.staging.resolver import Resolver, Unsolvable

LOCK_FILE = "requirements.lock"
_HINT = "Correct the option; docs/recipes.md has examples."
_PORT = re.compile(r"(?:--[\w-]*port|\s-p|\b(?:\w+_)?PORT)[= ](\d+)\b|(?:-b|--bind)[= ]\S*:(\d+)")
_USUAL_PORTS = {
    "uvicorn": 8000,
    "gunicorn": 8000,
    "hypercorn": 8000,
    "fastapi": 8000,
    "flask": 5000,
}
# An option or a variable whose value is a model.
_NAMES_WEIGHTS = re.compile(
    r"(?i)(?<!\S)(?:[\w-]*(?:model|adapter|checkpoint|weights|lora)(?:[-_](?:id|path|dir|repo))?"
    r"|serve)[= ](?!-)(?:hf://)?(\S+)"
)
_PLAIN_VARIABLES = re.compile(
    r"""^(?:\w+=(?:[^\s$`|&;<>'"\\]|'[^']*'|"[^"$`\\]*")* +(?=[\w./]))*"""
)
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?")


@dataclass(frozen=True)
class Asked:
    """The options of `new`."""

    package: str
    serve: str
    port: int | None = None
    env: Sequence[str] = ()
    weights: Sequence[str] = ()
    include: Sequence[str] = ()
    also: Sequence[str] = ()
    pool: str | None = None
    protocol: str | None = None
    served_as: str | None = None
    gpus: int | None = None
    gpu_memory: float | None = None


def package_row(
    asked: Asked, workspace: Workspace | None, folder: Path, warn: Warn
) -> tuple[str, str | None]:
    command, env = _command(asked)
    also = [str(requirement(spec, "--with")) for spec in asked.also]
    pool, protocol = _pool(asked.pool, workspace)
    weights, command, env = _weights(asked, command, env, folder, warn)
    with tempfile.TemporaryDirectory() as scratch:
        resolver = Resolver(Path(scratch))
        code = Code(package := fetched(asked.package, resolver.sources), command)
        serve: dict[str, Any] = {"command": command, "port": _port(asked, command, env, code)}
        protocol = asked.protocol or protocol or _spoken(code, warn)
        loaded = _model_name(" ".join(command)) if protocol == "chat" else code.alias()
        serve["model"] = asked.served_as or loaded
        title = f"{package.name or folder.name} {package.version}".strip()
        if weights and "repo" in weights[-1]:
            title = f"{weights[-1]['repo']} on {title}"
        row = {"title": title, "protocol": protocol, "pool": pool, **package.credits}
        row |= {"weights": weights, "serve": serve | {"env": env}}
        row["hardware"] = {"gpus": asked.gpus, "gpu_memory_gb": asked.gpu_memory}
        validate(row := _filled(row), Row, place="the options", hint=_HINT)
        missing, unknown = code.undeclared()
        named = {requirement(spec, "--with").name.lower() for spec in also}
        missing = [spec for spec in missing if requirement(spec, "--package").name not in named]
        wanted = [package.pinned, *missing, *also]
        lock = _installed(row, package, wanted, resolver)
    locked = re.findall(r"(?m)^\w+(?===)", (lock or "").replace("-", ""))
    unknown = [name for name in unknown if name.replace("_", "").lower() not in locked]
    for found, words in (
        (missing, "It needs {} without declaring that, so the row installs it too."),
        (unknown, "It imports {}. If nothing installs that, add its package with --with."),
        (code.repositories() * (not weights), "It may load {}, and has no network: see --weights."),
        (re.findall(r"(?m)^\S+==[\w.]+\+\w+", lock or ""), "PyPI lacks the lock's {}."),
    ):
        if found:
            warn(words.format(", ".join(found)))
    heading = f"# The lock is that of: pip install {one_line(shlex.join(wanted))}\n" if lock else ""
    return heading + tomlkit.dumps(row), lock


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    inner = {k: _filled(v) if isinstance(v, dict) and k != "env" else v for k, v in table.items()}
    return {key: value for key, value in inner.items() if value not in (None, "", [], {})}


def _command(asked: Asked) -> tuple[list[str], dict[str, str]]:
    line = re.sub(r"\s*\\\n\s*", " ", asked.serve).strip()
    line = re.sub(r"^((\w+=\S* +)*)(uv|poetry|pdm) run +(?!-)", r"\1", line)
    try:
        words, settings = shlex.split(line), list(asked.env)
    except ValueError as error:
        raise BadInput(str(error).lower(), place="--serve", hint="Close its quotes.") from None
    if re.search(r"[$`|&;<>\n]", re.sub(r"""'[^']*'|"[^"$`]*\"""", "", line)):
        leading = _PLAIN_VARIABLES.findall(line)[0]
        words = [*shlex.split(leading), "sh", "-c", line.removeprefix(leading)]
    while words and re.match(r"\w+=", words[0]):
        settings.append(words.pop(0))
    if bad := [setting for setting in settings if "=" not in setting]:
        raise BadInput(f"{bad[0][:80]!r} has no value", place="--env", hint="Give NAME=VALUE.")
    return words, dict(setting.split("=", 1) for setting in settings)


def _spelled(command: list[str], env: dict[str, str]) -> str:
    return " ".join([*command, *map("=".join, env.items())])


def _port(asked: Asked, command: list[str], env: dict[str, str], code: Code) -> int:
    """Where the server leaves it to us, this adds it to the command or the variables."""
    line = _spelled(command, env)
    said = [int(a or b) for a, b in _PORT.findall(line)]
    if asked.port is not None and said and asked.port not in said:
        raise BadInput(f"the command says {said[0]}", place="--port", hint="Make the two agree.")
    if re.search(r"\$\{?PORT\b", line):
        said.append(int(env.setdefault("PORT", str(asked.port or next(iter(said), 8000)))))
    usual = (_USUAL_PORTS.get(word) for word in line.split())
    port = next(filter(None, [asked.port, *said, *usual, code.default_port()]), None)
    if port is None and re.search("[\"']--port[\"']", code.text) and command[:1] != ["sh"]:
        command += ["--port", str(port := 8000)]
    if port is None:
        raise BadInput("it does not say which port", place="--serve", hint="Add --port N.")
    return port


def _model_name(line: str) -> str | None:
    """Many chat servers answer only to the name under which they loaded the model."""
    names = re.findall(r"--served-model-name[= ](\S+)", line)
    return next(iter(names + re.findall(r"(?:--model[= ]| serve (?=\S*/))(\S+)", line)), None)


def _pool(given: str | None, workspace: Workspace | None) -> tuple[str | None, str | None]:
    """Its name, if it is the workspace's, and its protocol."""
    if given is None:
        return None, None
    if workspace and not Path(given).is_file() and "/" not in given:
        return given, load_task(pool_named(workspace, given).record.task.name).protocol
    path = Path(given, RECORD_FILE) if Path(given).is_dir() else Path(given)
    record = load_json(path, PoolRecord, hint="Give the pool.json that the operator published.")
    return None, load_task(record.task.name).protocol


def _spoken(code: Code, warn: Warn) -> str:
    names = get_args(Row.model_fields["protocol"].annotation)
    rows = (Row.model_construct(protocol=name) for name in names)
    routes = {row.protocol: protocol_of(row).route.removeprefix("/v1") for row in rows}
    if len(found := [name for name in names if routes[name] in code.text]) != 1:
        warn(f"Its protocol is taken to be {names[0]}. Give --pool or --protocol to be sure.")
    return str(found[0] if len(found) == 1 else names[0])


def _weights(
    asked: Asked, command: list[str], env: dict[str, str], folder: Path, warn: Warn
) -> tuple[list[dict[str, Any]], list[str], dict[str, str]]:
    """With the command and the variables as they must be in the sandbox."""
    named = dict.fromkeys(_NAMES_WEIGHTS.findall(_spelled(command, env)))
    given = asked.weights or [one for one in named if Path(one).is_dir() or _REPO.fullmatch(one)]
    tables = []
    for number, spec in enumerate(given, 1):
        name, source = re.findall(r"(?s)^(?:([\w.-]+)=)?(.*)", spec)[0]
        name = name or ("base" if number == 1 else f"weights-{number}")
        table: dict[str, Any] = {"name": name, "include": list(asked.include)}
        if source and (path := Path(source).expanduser()).is_dir():
            table["path"] = os.path.relpath(path.resolve(), folder.resolve())
            place, mention = f"/models/{name}", rf"(\./)?{re.escape(os.path.normpath(source))}"
            warn(f"{source} lies outside the row. To submit it, put the weights on the Hub.")
        elif _REPO.fullmatch(source):
            repo, _, revision = source.partition("@")
            table |= {"repo": repo, "revision": revision or None}
            checked = validate(table, WeightSource, place="--weights", hint=_HINT)
            try:
                commit, _ = hub.listing(checked)
            except BadInput as error:
                if asked.weights:
                    raise
                warn(f"{source} is not among the row's weights: {error.cause}.")
                continue
            # Code that asks for the repository by its id then finds it too.
            table |= {"revision": revision or commit, "hub_cache": True}
            place, mention = source, re.escape(source)
        else:
            cause = f"{source[:200]!r} is neither a folder nor ORG/REPO"
            raise BadInput(cause, place="--weights", hint=_HINT)
        whole = re.compile(rf"(?<![^\s=\"']){mention}(?![^\s/\"'])")
        command = [*command[:1], *(whole.sub(place, word) for word in command[1:])]
        env = {key: whole.sub(place, value) for key, value in env.items()}
        if "path" in table and place not in _spelled(command, env):
            warn(f"{source} will be at {place}, which neither the command nor a variable names.")
        tables.append(_filled(table))
    return tables, command, env


def _installed(
    row: dict[str, Any], package: Package, wanted: list[str], resolver: Resolver
) -> str | None:
    """Adds a hash lock to the row if wheels will do, and install lines otherwise."""
    fitting = [f"3.{minor}" for minor in range(10, 20) if f"3.{minor}.99" in package.python]
    if not fitting:
        cause = f"it needs Python {package.python}"
        raise BadInput(cause, place="--package", hint="Rows run on Python 3.10 or newer.")
    ours, table, lock = f"3.{sys.version_info.minor}", {}, None
    if ours not in fitting:
        ours = table["python"] = fitting[0]
        if not Path(f"/usr/bin/python{ours}").exists():
            row["serve"]["image"] = f"python:{ours}"
    if not (package.checkout or any("://" in spec for spec in wanted)):
        (resolver.scratch / "wanted.txt").write_text("\n".join(wanted))
        try:
            lock = resolver.lock(ours)
        except Unsolvable as error:
            if not error.without_wheels:
                cause = f"no versions of the packages fit: {error.reason[:1200]}"
                raise BadInput(cause, hint="Check --package and --with.") from None
    if lock:
        row["environment"] = table | {"lock": LOCK_FILE}
    else:
        row["build"] = table | package.checkout | {"install": [f"pip install {shlex.join(wanted)}"]}
    validate(row, Row, place="the options", hint=_HINT)
    return lock
