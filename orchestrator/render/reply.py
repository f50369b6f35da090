"""The message to a submission's author, in Markdown. It is public, and made of public evidence."""

import os
import re
from pathlib import Path

from markupsafe import Markup

from sealrun.manifests.errors import BadInput, OverBudget, SealrunError, StillNeeded
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import TRACE_CHECK, Journal
from sealrun.manifests.evidence.ledger import LEDGER_FILE
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.evidence.stages import BY_NAME
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.io.markup import one_line
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.orchestrator.gates.checks import READ_THE_LOG, how_to_waive
from sealrun.orchestrator.gates.clearance import is_about_the_node
from sealrun.orchestrator.redaction import may_know_items, redacted, relative_to
from sealrun.orchestrator.render.templating import render

_MOST_LINES, _LONGEST_LINE = 20, 800
# Hints are worded for the operator, who alone can follow one that names these.
_THE_OPERATORS = re.compile(
    r"\[waivers]|sealrun\.toml|--again|\b(node|budget|seal|retry|tolerances|variant_of)\b"
)
_THE_WORKSPACES = (SETTINGS_FILE, LEDGER_FILE, "keys/", "runs/", "registrations/")


def _fenced(text: str, language: str = "text") -> Markup:
    """Nothing in it can close it, nor steer a terminal."""
    lines = [one_line(line) for line in text.strip("\n").split("\n")[:_MOST_LINES]]
    body = "\n".join(line[:_LONGEST_LINE] + " ..." * (len(line) > _LONGEST_LINE) for line in lines)
    body = re.sub("`{3,}", lambda run: "'" * len(run[0]), body)
    return Markup(f"```{language}\n{body}\n```")


def _render(template: str, **values: object) -> str:
    text = render(template, fenced=_fenced, is_the_operators=_THE_OPERATORS.search, **values)
    return re.sub(" +\n", "\n", text).strip() + "\n"


def _advice(check: Check) -> str:
    """Without the sentences for which the template has words of its own."""
    hint = str(check.evidence.get("advice") or check.mend)
    return hint.replace(how_to_waive(check.name), "").replace(READ_THE_LOG, "").strip()


def reply_to(workspace: Workspace, folder: AttemptFolder, *, checked_as: str = "") -> str:
    """Of an attempt that released items, it has only counts and words of our own.

    `checked_as` names the folder of a `check`, whose attempt is on no record.
    """
    if not folder.receipt_file.exists():
        hint = "Wait for its end. If it died, run `sealrun reap`."
        raise BadInput("has no receipt yet", place=folder.path, hint=hint)
    receipt, journal = folder.receipt(workspace.public_key), Journal(folder.path)
    diagnosis = journal.last(steps.DIAGNOSED) or steps.Diagnosis()
    failed = [check for gate in receipt.gates for check in gate.failed]
    reached = [BY_NAME[time.stage] for time in receipt.stages if time.stage in BY_NAME]
    private = [journal.node_folder or "", "" if receipt.hosted else receipt.rental.account]
    may_echo = receipt.hosted and may_know_items(workspace, receipt.hosted)
    return _render(
        "reply.md",
        receipt=receipt,
        checked_as=checked_as[:80],
        stage=next((stage for stage in reversed(reached) if not stage.closes), None),
        has_streamed=journal.has(steps.STREAM),
        may_quote=not (receipt.links.resumes or may_echo),
        failed=[check for check in failed if not is_about_the_node(check)],
        left_a_trace=TRACE_CHECK in receipt.failed_checks,
        hint=diagnosis.hint.replace(READ_THE_LOG, ""),
        log=diagnosis.log,
        advice=_advice,
        is_waivable=lambda check: how_to_waive(check.name) in check.mend,
        clean=lambda text: redacted(
            relative_to(str(text), workspace.rows / receipt.row), workspace, private
        ),
    )


def reply_to_error(name: str, error: SealrunError, *, hide: Path) -> str:
    """For what ends a command before any attempt. Paths are shown relative to `hide`."""
    above = [*hide.resolve().parents[::-1], hide.resolve()]
    roots = [folder for folder in above if (folder / SETTINGS_FILE).is_file()]
    workspace = Workspace(roots[-1]) if roots else None

    def clean(text: str) -> str:
        return redacted(relative_to(text, hide), workspace, [str(hide.resolve().parent)])

    place = relative_to(error.place, hide)
    place = f".../{os.path.basename(place)}" if os.path.isabs(place) else place
    kind = "input" if isinstance(error, BadInput) else "ours"
    within = relative_to(error.place, workspace.root) if workspace else ""
    if error.may_quote_items or within.startswith(_THE_WORKSPACES):
        kind = "ours"
    elif isinstance(error, StillNeeded | OverBudget):
        kind = "budget" if isinstance(error, OverBudget) else "not here"
    return _render(
        "reply-error.md",
        name=name[:80],
        kind=kind,
        is_of_the_pins=place.endswith(MANIFEST_FILE),
        said=clean(f"{place}: {error.cause}" if place else error.cause),
        hint=clean(error.mend)[:_LONGEST_LINE],
    )
