"""A row as a person writes it: the core's keys, with the tables of protocols and tasks."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import ConfigDict, Field, create_model

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import Row, RowTables
from sealrun.manifests.io.parsing import keys_of, read_toml, validate
from sealrun.orchestrator import tasks
from sealrun.orchestrator.prompting import protocol_named

_HINT = "Correct the row; docs/rows.md lists every key."


class _StrictRow(Row):
    model_config = ConfigDict(extra="forbid")


@cache
def own_tables() -> list[type[RowTables]]:
    """Those of the protocols, and of sealrun's own tasks."""
    protocols = map(protocol_named, get_args(Row.model_fields["protocol"].annotation))
    of_tasks = (tasks.load_task(name).row_table for name in tasks.own_tasks())
    found = [*(protocol.tables for protocol in protocols), *of_tasks]
    return [tables for tables in found if tables and issubclass(tables, RowTables)]


def read_row(path: Path) -> Row:
    """A plug-in is loaded only if the row has a table of its name."""
    data, text = read_toml(path, hint=_HINT)
    model, hint = _own_model(), _HINT
    if others := sorted(data.keys() - model.model_fields.keys()):
        model = _with_plugins(others)
        if any(isinstance(data[key], dict) for key in {*others} - keys_of(model).keys()):
            hint += " If that table is a task's, install the task's package."
    with tasks.running(*(key for key in others if key in keys_of(model))):
        written = validate(data, model, place=path, hint=hint, toml=text)
        own = {name: getattr(written, name) for name in Row.model_fields}
        tables = written.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude=set(own)
        )
    # An empty table says nothing, so it must not change the row's hash.
    row = Row.model_validate(own | {key: table for key, table in tables.items() if table})
    for part in own_tables():
        try:
            part.of(row).check(row)
        except ValueError as error:
            raise BadInput(str(error), place=path, hint=_HINT) from None
    return row


def row_schema() -> dict[str, Any]:
    loadable = []
    for name in tasks.installed_tasks():
        with suppress(BadInput):  # Whoever uses it is told why.
            tasks.load_task(name)
            loadable.append(name)
    return _with_plugins(loadable, only=True).model_json_schema()


@cache
def _own_model() -> type[Row]:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for tables in own_tables()
        for name, field in tables.model_fields.items()
    }
    return create_model("Row", __base__=_StrictRow, **fields)


def _with_plugins(named: Collection[str], *, only: bool = False) -> type[Row]:
    """The tasks that are not named stay unloaded, and are there to be suggested for a typo."""
    fields: dict[str, Any] = {}
    taken = {*tasks.own_tasks(), *_own_model().model_fields}
    for name in (name for name in tasks.installed_tasks() if name not in taken):
        kind: Any = None if only else Any
        if name in named and (kind := tasks.load_task(name).row_table):
            strict = {"__module__": kind.__module__, "model_config": ConfigDict(extra="forbid")}
            kind = type(kind.__name__, (kind,), strict) | None
        if kind:
            # Under its own name, it might hide a member of the row.
            fields[f"table_{len(fields)}"] = kind, Field(None, alias=name)
    return create_model("Row", __base__=_own_model(), **fields)
