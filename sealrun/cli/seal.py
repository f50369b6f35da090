"""The command that seals a pool."""

from pathlib import Path
from typing import Annotated

import sealrun
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def seal(
    this: Invocation,
    files: Annotated[
        list[Path], o.argument("FILE...", "Items in JSON, CSV or Parquet; or a task's folder.")
    ],
    pool: Annotated[str | None, o.option("NAME", "The new pool's name.")] = None,
    dry_run: Annotated[
        bool, o.flag("--dry-run", "Seal nothing, and show the first request.")
    ] = False,
    task: Annotated[
        str | None, o.option("NAME", "The kind of benchmark. Ours are known by the file.")
    ] = None,
    entry: Annotated[
        str | None, o.option("TASK", "In a folder: tasks.py@NAME, or NAME.yaml for lm-eval.")
    ] = None,
    judge: Annotated[
        str | None, o.option("ROW", "The hosted row that grades a folder's task.")
    ] = None,
    option: Annotated[
        list[str] | None, o.option("KEY=VALUE", "An option of the task, sealed with the items.")
    ] = None,
    gold: Annotated[list[Path] | None, o.option("FILE", "Gold answers, joined by id.")] = None,
    public: Annotated[
        bool, o.flag("--public", "The items are no secret, and may be shown again.")
    ] = False,
    concurrency: Annotated[
        int, o.option("N", "Every row may have so many requests in flight. 1 by default.")
    ] = 1,
    throughput: Annotated[
        bool, o.flag("--throughput", "End each measurement with a throughput pass.")
    ] = False,
    long_over: o.LongOver = None,
    long_ids: Annotated[
        Path | None, o.option("FILE", "The very long items by id, one on a line.")
    ] = None,
    gap: Annotated[
        float, o.option("G", "The usual gap between open and sealed items.", o.FOR_JEVBENCH)
    ] = 0,
    by: Annotated[list[str] | None, o.option("KEY", "Break scores down by this key too.")] = None,
    field: Annotated[
        list[str] | None, o.option("OURS=THEIRS", "Read the files' column THEIRS as OURS.")
    ] = None,
    columns: Annotated[
        str | None, o.option("A,B,...", "Names for a table without a header.")
    ] = None,
    skip: Annotated[list[str] | None, o.option("ID,...", "Leave these items out.")] = None,
    template: Annotated[
        str | None, o.option("TEXT", 'The prompt, as "{passage} {question}".', o.FOR_QUESTIONS)
    ] = None,
    unused: Annotated[
        list[str] | None,
        o.option("KEY,...", "Keys that are meant not to be sent.", o.FOR_QUESTIONS),
    ] = None,
    targets: Annotated[
        list[str] | None,
        o.option(
            "HOW",
            "Where the file does not tell: letter, text, from-0 or from-1; any or all; "
            "decimal-point or decimal-comma; last-number.",
            o.FOR_QUESTIONS,
        ),
    ] = None,
    scorer: Annotated[
        str | None,
        o.option(
            "NAME",
            "exact, includes, number, math, choice, none, or your FILE.py[:FUNCTION].",
            o.FOR_QUESTIONS,
        ),
    ] = None,
    scorer_file: Annotated[
        list[Path] | None,
        o.option(
            "FILE",
            "A file or folder that your scorer reads, if `seal` does not find it.",
            o.FOR_QUESTIONS,
        ),
    ] = None,
    system: Annotated[str | None, o.option("TEXT", "The system prompt.", o.FOR_QUESTIONS)] = None,
    max_tokens: Annotated[
        int | None,
        o.option(
            "N", "The longest answer. Default: the model's context, up to 32,768.", o.FOR_QUESTIONS
        ),
    ] = None,
    temperature: Annotated[float | None, o.option("T", "0 by default.", o.FOR_QUESTIONS)] = None,
    top_p: Annotated[float | None, o.option("P", "Sent only if given.", o.FOR_QUESTIONS)] = None,
    seed: Annotated[int | None, o.option("N", "Sent only if given.", o.FOR_QUESTIONS)] = None,
    stop: Annotated[
        list[str] | None, o.option("TEXT", "Ends an answer. Up to four.", o.FOR_QUESTIONS)
    ] = None,
) -> sealrun.Result:
    """Check items, encrypt them with age, and pin them by hash."""
    return sealrun.seal(
        files,
        pool=pool,
        workspace=this.workspace,
        gold=gold or (),
        public=public,
        long_over=long_over,
        long_ids=long_ids,
        gap=gap,
        concurrency=concurrency,
        throughput=throughput,
        by=by or (),
        fields=_fields(field or []),
        task=task,
        entry=entry,
        judge=judge,
        options=_options(option or []),
        scorer=scorer,
        scorer_files=scorer_file or (),
        system=system,
        max_tokens=max_tokens,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
        stop=stop or (),
        template=template,
        unused=unused or (),
        targets=targets or (),
        columns=columns or (),
        skip=skip or (),
        dry_run=dry_run,
    )


def _fields(given: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for pair in given:
        ours, _, theirs = map(str.strip, pair.partition("="))
        if not (ours and theirs) or ours in fields:
            hint = "Give OURS=THEIRS once for each of our names, as in --field expected=answer."
            raise BadInput(f"--field {pair[:80]} cannot be used", hint=hint)
        fields[ours] = theirs
    return fields


def _options(given: list[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not (equals and (key := key.strip())) or key in options:
            hint = 'Give KEY=VALUE once for each option, and a list as JSON: stop=["a","b"].'
            raise BadInput(f"--option {pair[:80]} cannot be used", hint=hint)
        options[key] = value
    return options
