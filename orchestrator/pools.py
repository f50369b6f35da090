"""Pools with their tasks: reading the files of items, sealing them, and opening them again."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sealrun.manifests.errors import BadInput, looking_at_items
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.groups import checked_breakdowns
from sealrun.manifests.inputs.item_files import read_items
from sealrun.manifests.inputs.item_format import Assumed, ItemFormat
from sealrun.manifests.inputs.items import Item, Items
from sealrun.manifests.inputs.plain_format import validate_as_typed
from sealrun.manifests.inputs.pools import (
    LONG_OVER_BYTES,
    RECORD_FILE,
    JudgeTerms,
    Pool,
    PoolJudge,
    PoolRecord,
    SizeBucket,
    lines_of,
    rounded_up,
    size_bucket,
    write_sealed,
)
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import new_sha256
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.manifests.io.parsing import did_you_mean, keys_of
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator import tasks
from sealrun.orchestrator.contracts.driver import Driver, TriedFolder
from sealrun.orchestrator.contracts.task import PoolFiles
from sealrun.orchestrator.prompting import needs_of, protocol_of_judge, require_repeatable


@dataclass(frozen=True)
class Source:
    """The files, and how to read them."""

    files: Sequence[Path]
    gold: Sequence[Path] = ()
    fields: Mapping[str, str] | None = None
    columns: Sequence[str] = ()
    skip: Sequence[str] = ()
    # Without one, it is that of sealrun's own tasks which takes the options and knows the file.
    task: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # A row's name, and that row once it is checked.
    judge: str | None = None
    judge_row: Row | None = None


@dataclass(frozen=True)
class ReadItems:
    task: TaskPin
    reader: ItemFormat[Any] | TriedFolder
    items: Items
    assumed: Assumed
    judge: PoolJudge | None = None


class SourceReader:
    """Apart from its result, since the files that it touched are secret even if it fails."""

    def __init__(self, source: Source) -> None:
        self._source, self._readers = source, dict[str, ItemFormat[Any]]()
        self._in_folder = list[Path]()

    @property
    def paths(self) -> list[Path]:
        others = (path for reader in self._readers.values() for path in reader.other_files)
        return [*self._source.files, *self._source.gold, *others, *self._in_folder]

    @property
    def folder(self) -> Path | None:
        """One that is secret as a whole."""
        return self._source.files[0] if self._in_folder else None

    def read(self) -> ReadItems:
        source, assumed = self._source, Assumed()
        if not source.files:
            raise BadInput("no file of items is given", hint="See docs/pools.md.")
        _require_fitting(source)
        fields, names = Fields(source.fields or {}), _candidates(source)
        with tasks.running(names[0]):
            for name in names:
                task, hint = tasks.load_task(name), f"See what the task {name!r} takes."
                given = dict(source.options)
                options = validate_as_typed(given, task.options, place="the options", hint=hint)
                pin = tasks.installed_pin(name)
                if task.driver:
                    folder, secret = source.files[0], self._in_folder
                    digest = judge_terms(source.judge_row).sha256 if source.judge_row else None
                    tried = task.try_folder(folder, options, secret, judge_sha256=digest)
                    return ReadItems(pin, tried, tried.items, assumed, _judge(source, pin, tried))
                self._readers[name] = task.reader(pin, options, fields)
            name, items = read_items(
                self._readers,
                source.files,
                source.gold,
                fields,
                assumed,
                source.columns,
                source.skip,
            )
        if name not in tasks.own_tasks():
            require_repeatable(name, items)
        return ReadItems(tasks.installed_pin(name), self._readers[name], items, assumed)


def judge_terms(row: Row) -> JudgeTerms:
    api, mapping = row.api, row.tables.get("mapping", {})
    assert api
    omit = sorted(set(api.omit))
    return JudgeTerms(url=api.url, model=api.model, extra=api.extra, omit=omit, mapping=mapping)


def _judge(source: Source, task: TaskPin, tried: TriedFolder) -> PoolJudge | None:
    if not (source.judge and source.judge_row):
        return None
    prompts, protocol = tried.judge_prompts, protocol_of_judge(source.judge_row, task)
    limits = (protocol.request(prompt).shape["most_tokens"] for prompt in prompts)
    return PoolJudge(
        row=source.judge,
        terms=judge_terms(source.judge_row),
        requests=len(prompts),
        request_bytes=rounded_up(sum(prompt.size for prompt in prompts)),
        most_tokens=max(limits, default=0),
    )


def is_driven(source: Source) -> bool:
    return bool(source.task and tasks.load_task(source.task).driver)


def refuse_for_a_folder(given: Mapping[str, object]) -> None:
    """By flag, what is given."""
    for flag, value in given.items():
        if value:
            hint = "Leave it out: the task's own code chooses, asks and grades its samples. "
            hint += """Its arguments go in --option args='{"KEY": VALUE}'."""
            raise BadInput(f"{flag} does not apply to a task's folder", hint=hint)


def _require_fitting(source: Source) -> None:
    """A task with a driver takes one folder, and any other takes files."""
    first, *others = source.files
    if not is_driven(source):
        folder, has_judge = next(filter(Path.is_dir, source.files), None), source.judge is not None
        if folder or has_judge or ("entry" in source.options and not source.task):
            names = [name for name in tasks.own_tasks() if tasks.load_task(name).driver]
            flags = " or ".join(f"--task {name}" for name in names)
            if folder:
                hint = f"Give {flags} if it holds such a task. Otherwise name the files in it."
                raise BadInput("is a folder", place=folder, hint=hint)
            cause = f"{'--judge' if has_judge else '--entry'} is only for a task's folder"
            raise BadInput(cause, hint=f"Leave it out, or give the folder with {flags}.")
        return
    if others or not first.is_dir():
        cause = "is not a folder" if first.exists() else "does not exist"
        hint = f"The task {source.task!r} takes one folder, with its code and data. "
        hint += "Name the file in it with --entry."
        raise BadInput("is one too many" if others else cause, place=[*others, first][0], hint=hint)
    taken = tasks.load_task(source.task or "").options.model_fields
    flags_of_files = {"--gold": source.gold, "--field": source.fields, "--columns": source.columns}
    refuse_for_a_folder(flags_of_files | {"--skip": source.skip})
    refuse_for_a_folder({f"the option {key[:80]!r}": key not in taken for key in source.options})


def _candidates(source: Source) -> list[str]:
    taken = {}
    for name in tasks.own_tasks() if source.task is None else [source.task]:
        if not (task := tasks.load_task(name)).driver or source.task:
            taken[name] = list(keys_of(task.options))
    if fitting := [name for name, keys in taken.items() if source.options.keys() <= set(keys)]:
        return fitting
    known = max(taken.values(), key=lambda keys: len(source.options.keys() & set(keys)) + len(keys))
    key = min(source.options.keys() - set(known))
    if source.task is None:
        cause = f"no task of sealrun's has the option {key[:80]!r}.{did_you_mean(key, known)}"
        hint = f"Name the task with --task. Installed are: {', '.join(tasks.installed_tasks())}."
    else:
        cause = f"the task {source.task!r} has no option {key[:80]!r}.{did_you_mean(key, known)}"
        hint = f"It takes: {', '.join(known)}." if known else "Leave it out: the task takes none."
    raise BadInput(cause, hint=hint)


def write_pool(
    folder: Path,
    read: ReadItems,
    recipient: Path,
    *,
    public: bool,
    long: int | Set[str] = LONG_OVER_BYTES,
    gap: float = 0,
    concurrency: int = 1,
    throughput: bool = False,
    by: Sequence[str] = (),
) -> Pool:
    """`long` is the request size above which an item is very long, or those items' ids."""
    items, sizes, has_gold = read.items, list[int](), list[bool]()

    def each() -> Iterator[Item]:
        for item in counted("sizing items", items):
            has_gold.append(item.expected is not None)
            yield item

    if isinstance(tried := read.reader, TriedFolder):
        description, sizes, long_positions = dict(tried.description), tried.sizes, []
        has_gold += (item.expected is not None for item in items)
    else:
        description = needs_of(read.task.name, each(), sizes).model_dump(mode="json")
        long_positions = [
            position
            for position, (identifier, size) in enumerate(zip(items.ids, sizes, strict=True), 1)
            if (size > long if isinstance(long, int) else identifier in long)
        ]
    breakdowns = checked_breakdowns(items, by)
    lines, digest = list(counted("hashing items", items.lines(), len(items))), new_sha256()
    for line in lines:
        digest.update(line)
    terms: dict[str, Any] = {
        "sha256": digest.finalize().hex(),
        "public": public,
        "long_positions": long_positions,
        "gap": gap,
        "concurrency": concurrency,
        "throughput": throughput,
        "breakdowns": breakdowns,
    }
    if (folder / RECORD_FILE).exists():
        pool = Pool.load(folder)
        judges = {judge and judge.row for judge in (pool.record.judge, read.judge)}
        if pool.record.model_dump(include=set(terms)) != terms or len(judges) > 1:
            hint = "A sealed pool never changes. Choose another name with --pool."
            raise BadInput("a different pool has this name", place=folder, hint=hint)
        read.reader.save(folder, recipient, items, pool.record)
        return pool
    if described := tasks.load_task(read.task.name).describe(items):
        description |= described.model_dump(mode="json", by_alias=True)
    buckets = sorted(Counter(map(size_bucket, sizes)).items())
    record = PoolRecord(
        name=folder.name,
        sealed_at=now(),
        task=read.task,
        encrypted_sha256=write_sealed(folder, lines, recipient),
        items=len(items),
        with_gold=sum(has_gold),
        sizes=[SizeBucket(up_to=up_to, count=count) for up_to, count in buckets],
        longest=rounded_up(max(sizes)),
        driven=isinstance(tried, TriedFolder),
        judge=read.judge,
        description=description,
        **terms,
    )
    read.reader.save(folder, recipient, items, record)
    write_file(folder / RECORD_FILE, pretty_json(record))
    return Pool(folder, record)


def items_of(plaintext: bytes, pin: TaskPin) -> Items:
    task = tasks.task_of(pin)
    lines = counted("opening the pool", lines_of(plaintext), plaintext.count(b"\n"))
    try:
        with tasks.running(pin.name):
            return Items.of_lines(lines, partial(task.item.parser, options=task.options))
    except ValidationError as error:
        # Its message would quote the item.
        where = next((f"`{one['loc'][0]}` of " for one in error.errors() if one["loc"]), "")
        cause = f"the task {pin.name!r} no longer takes {where}what the pool holds"
        hint = f"Install {pin.package or 'sealrun'} as it was when the pool was sealed."
        raise BadInput(cause, hint=hint) from None


def open_pool(workspace: Workspace, pool: Pool) -> Items:
    return pool.open(workspace.pool_key, partial(items_of, pin=pool.record.task))


def files_of(workspace: Workspace, pool: Pool) -> PoolFiles:
    return tasks.task_of(pool.record.task).files(workspace, pool)


def driver_of(pool: PoolRecord, items: Sequence[Item], read: Callable[[str], bytes]) -> Driver:
    if (driver := tasks.task_of(pool.task).driver) is None:
        hint = "Restore pool.json from a copy."
        raise BadInput(f"the task {pool.task.name!r} has no driver", hint=hint)
    return driver(pool, items, read)


@looking_at_items()
def open_to_measure(workspace: Workspace, pool: Pool) -> Items:
    """Refuses a pool on which a run would be paid for, and then be unfair or of no use."""
    tasks.require_pinned_code(pin := pool.record.task)
    items = open_pool(workspace, pool)
    with tasks.running(pin.name):
        files_of(workspace, pool).check(items)
    return items
