"""Help in sections. Typer has them only with rich, whose import would make `--help` slow."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


def _write_sections(formatter: Any, entries: Iterable[tuple[str, tuple[str, str]]]) -> None:
    sections = defaultdict(list)
    for title, entry in entries:
        sections[title].append(entry)
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows)


def _panel(of: Any) -> str:
    return panel if isinstance(panel := getattr(of, "rich_help_panel", None), str) else ""


class CommandWithSections(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        entries = []
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                kind = "Arguments" if parameter.param_type_name == "argument" else "Options"
                entries.append(((bool(_panel(parameter)), kind), _panel(parameter) or kind, record))
        _write_sections(formatter, (entry[1:] for entry in sorted(entries, key=lambda e: e[0])))


class GroupWithSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        limit = formatter.width - width - 4
        entries = (
            (_panel(command), (name.ljust(width), command.get_short_help_str(limit)))
            for name, command in self.commands.items()
        )
        _write_sections(formatter, entries)
