"""Counting tokens on the controller, with a pinned tokenizer, and the refusals that follow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from sealrun.manifests.errors import BadInput, SealrunError, looking_at_items
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.model_manifest import ModelManifest
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE, ListedItem, Row
from sealrun.manifests.progress import Listener, Warned, counted
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.pools import open_pool
from sealrun.orchestrator.prompting import Prompter, prompter
from sealrun.orchestrator.weights import pinned_file
from sealrun.runners.agent.parsing import ParsedReply

# A tokenizer takes some hundred bytes of memory for each character.
_BATCH_CHARACTERS = 2**18
_HINT = "Name a tokenizer.json of the `tokenizers` library."


def _named(row: Row) -> str | None:
    return row.tokenizer or (row.expected_refusals.tokenizer if row.expected_refusals else None)


class TokenCounter:
    """Gives each result the counts of what was sent and received."""

    def __init__(self, tokenizer: Any, prompt_of: Prompter, items: Sequence[Item]) -> None:
        self._tokenizer, self._prompt_of, self._items = tokenizer, prompt_of, items
        self._ahead: list[int] = []

    @classmethod
    def of(
        cls, row: Row, manifest: ModelManifest, folder: Path, items: Sequence[Item], task: str
    ) -> Self | None:
        """With the tokenizer that the row names, or else the first among its weights."""
        pinned = (f"{s.name}/{file.path}" for s in manifest.snapshots for file in s.files)
        name = _named(row) or next((p for p in pinned if p.endswith("/tokenizer.json")), None)
        if name is None:
            return None
        return cls(load_tokenizer(row, manifest, folder, name), prompter(task, row), items)

    def count_ahead(self) -> None:
        self._ahead = count_tokens(self._tokenizer, self._prompt_of, self._items, state_only=False)

    def __call__(self, position: int, parsed: ParsedReply) -> dict[str, int]:
        whole = self._ahead[position - 1] if self._ahead else None
        return self.of_prompt(lambda: self._prompt_of(self._items[position - 1]), parsed, whole)

    def of_prompt(
        self, prompt: Callable[[], Prompt], parsed: ParsedReply, whole: int | None = None
    ) -> dict[str, int]:
        counts = {}
        # A stranger's tokenizer that fails on a text must not end the run.
        with suppress(BadInput):
            if whole is None:
                made = prompt()
                whole = made.token_count or sum(_lengths(self._tokenizer, [made.text()]))
            counts["counted_tokens"] = whole
            if parsed.usage and parsed.usage["input_tokens"] < whole:
                essential, _ = prompt().words()
                counts["counted_essential_tokens"] = self._bare(essential)
            if parsed.text:
                counts["counted_output_tokens"] = self._bare(parsed.text)
        return counts

    def of_exchanges(self, texts: Sequence[tuple[str, str]]) -> list[tuple[int, int]] | None:
        """Of each request's text and its reply's. None if the tokenizer fails on any."""

        def lengths(side: int) -> Iterator[int]:
            for batch in _batches(pair[side] for pair in texts):
                yield from _lengths(self._tokenizer, batch, special=side == 0)

        with suppress(BadInput):
            return list(zip(lengths(0), lengths(1), strict=True))
        return None

    def _bare(self, text: str) -> int:
        return _lengths(self._tokenizer, [text], special=False)[0]


@looking_at_items()
def token_counter(
    system: System, pool: Pool, on_progress: Listener, *, opens_pool: bool
) -> TokenCounter | None:
    try:
        items = open_pool(system.workspace, pool) if opens_pool and not pool.record.driven else ()
        if counter := TokenCounter.of(
            system.row, system.manifest, system.folder, items, pool.record.task.name
        ):
            counter.count_ahead()
        return counter
    except SealrunError as error:
        if _named(system.row):
            raise
        on_progress(Warned(f"The system's token counts will be checked by size alone: {error}."))
        return None


def load_tokenizer(row: Row, manifest: ModelManifest, folder: Path, name: str) -> Any:
    # Only data is loaded: none of the author's code runs on the controller.
    from tokenizers import Tokenizer

    path = pinned_file(row, manifest, folder, name)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # It raises nothing narrower.
        raise BadInput(f"is not a tokenizer: {error}", place=name, hint=_HINT) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def count_tokens(
    tokenizer: Any, prompt_of: Prompter, items: Sequence[Item], state_only: bool
) -> list[int]:
    each = counted("counting tokens", items)
    texts = (prompt_of(item).text(state_only=state_only) for item in each)
    return [count for batch in _batches(texts) for count in _lengths(tokenizer, batch)]


def _lengths(tokenizer: Any, texts: list[str], *, special: bool = True) -> list[int]:
    # A tokenizer takes no half surrogate pair.
    whole = [text.encode(errors="replace").decode() for text in texts]
    try:
        return list(map(len, tokenizer.encode_batch_fast(whole, add_special_tokens=special)))
    except Exception as error:
        raise BadInput(f"the row's tokenizer failed: {error}", hint=_HINT) from error


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


@looking_at_items()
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
