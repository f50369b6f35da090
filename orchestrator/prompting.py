"""Where a task meets a protocol: the task makes an item a prompt, and the protocol sends that."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.items import Item, Items
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.parsing import validate
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.orchestrator.contracts.protocol import AnyProtocol, PoolOutline
from sealrun.orchestrator.contracts.task import Task
from sealrun.orchestrator.tasks import load_task, own_tasks, running, task_of
from sealrun.runners.client.requests import Request

Prompter = Callable[[Item], Prompt]
_ASKED_TWICE = 20


def protocol_named(name: str) -> type[AnyProtocol]:
    """By a row's or a task's `protocol`. As with a task, the core has no import of it."""
    kind: type[AnyProtocol] = import_module("sealrun.protocols").named(name)
    return kind


def protocol_of(row: Row, pool: PoolRecord | None = None) -> AnyProtocol:
    """The one that the row names, or a task's variant of it that the row's tables ask for."""
    variants = (load_task(name).protocol_for(row) for name in own_tasks())
    kind = next(filter(None, variants), None) or protocol_named(row.protocol)
    if pool is None:
        return kind(row)
    if pool.driven and kind is protocol_named(task_of(pool.task).protocol):
        kind = _protocol_wanted(pool)
    return kind(row, PoolOutline(pool.sizes, pool.longest, pool.description))


def smoke_check_names(row: Row) -> list[str]:
    """For any pool that the row may be asked."""
    own, tasks = protocol_of(row), map(load_task, own_tasks())
    driven = (
        t.driver.protocol for t in tasks if t.driver and type(own) is protocol_named(t.protocol)
    )
    protocols = [own, *(kind(row) for kind in dict.fromkeys(driven))]
    return list(dict.fromkeys(name for one in protocols for name in one.gates.smoke_rules()))


def protocol_of_judge(row: Row, task: TaskPin) -> AnyProtocol:
    """It knows nothing of the pool, whose limits are for the system."""
    driver = task_of(task).driver
    assert driver
    protocol = driver.protocol(row)
    protocol.adds_a_limit = False
    return protocol


def unfit(row: Row, pool: PoolRecord) -> tuple[str, str] | None:
    """Why the row cannot be asked this pool's items, and the fix."""
    return protocol_of(row, pool).unfit_for(_protocol_wanted(pool))


def _protocol_wanted(pool: PoolRecord) -> type[AnyProtocol]:
    task = task_of(pool.task)
    return task.driver.protocol if task.driver else protocol_named(task.protocol)


def prompter(task_name: str, row: Row | None = None) -> Prompter:
    """Without a row, as one with no table for the task is asked."""
    with running(task_name):
        task: Task = load_task(task_name)()
        if task.row_table:
            given = row.tables.get(task_name, {}) if row else {}
            hint = "Install the task as it was when the row was measured."
            task.table = validate(given, task.row_table, place=f"[{task_name}]", hint=hint)
    # Our own prompts are tested for leaving the gold out, which saves a copy of each item.
    is_ours = task_name in own_tasks()
    takes = protocol_named(task.protocol).takes

    def prompt_of(item: Item) -> Prompt:
        try:
            given = task.prompt(item if is_ours else item.without_gold())
        except (Exception, SystemExit):
            with running(task_name):
                raise
        return takes.of(given)

    return prompt_of


def needs_of(task_name: str, items: Iterable[Item], sizes: list[int]) -> StoredModel:
    """What their prompts need of a server. It adds each one's size to `sizes` on the way."""

    def sized() -> Iterator[tuple[Prompt, int]]:
        for prompt in map(prompter(task_name), items):
            try:
                sizes.append(prompt.size)
            except (TypeError, ValueError):
                cause = f"the prompt of item {len(sizes) + 1:,} holds what JSON cannot carry"
                raise BadInput(cause, hint="Correct the task's `prompt`.") from None
            yield prompt, sizes[-1]

    return protocol_named(load_task(task_name).protocol).takes.needs_of(sized())


def require_repeatable(task_name: str, items: Items) -> None:
    """Tried on a few items. It shows a random prompt, and one that changes its item."""
    prompt_of = prompter(task_name)
    for number, item in enumerate(items[:_ASKED_TWICE], 1):
        line = item.line()
        if prompt_of(item) != prompt_of(item) or item.line() != line:
            cause = f"the task's `prompt` changes item {number}, or is not the same on every call"
            hint = "Every row must get the same requests. To shuffle, seed it and work on a copy."
            raise BadInput(cause, hint=hint)


def requester(protocol: AnyProtocol, pool: PoolRecord) -> Callable[[Item], Request]:
    prompt_of = prompter(pool.task.name, protocol.row)
    return lambda item: protocol.request(prompt_of(item))
