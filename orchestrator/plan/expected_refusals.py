"""Which items a system is expected to refuse, worked out before it sees any."""

from collections.abc import Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.row import ROW_FILE, ListedItem
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.plan.tokens import count_tokens, load_tokenizer
from sealrun.orchestrator.prompting import prompter


def expected_refusals(system: System, items: Sequence[Item], task: str) -> list[int] | None:
    """Positions, counted from 1."""
    declared = system.row.expected_refusals
    if declared is None:
        return None
    if declared.items is not None:
        return sorted({_position(system, listed, items) for listed in declared.items})
    tokenizer = load_tokenizer(system.row, system.manifest, system.folder, declared.tokenizer or "")
    counts = count_tokens(tokenizer, prompter(task, system.row), items, declared.count == "state")
    room = (declared.context_limit or 0) - declared.overhead_tokens
    return [position for position, count in enumerate(counts, 1) if count > room]


def _position(system: System, listed: ListedItem, items: Sequence[Item]) -> int:
    place, hint = system.folder / ROW_FILE, "Correct [expected_refusals]. Positions count from 1."
    if listed.position > len(items):
        raise BadInput(f"the pool has no position {listed.position}", place=place, hint=hint)
    if listed.id is not None and items[listed.position - 1].id != str(listed.id):
        cause = f"the item at position {listed.position} is not {listed.id!r}"
        raise BadInput(cause, place=place, hint=hint)
    return listed.position
