"""A report as files: HTML, Markdown and JSON."""

import json
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from sealrun.manifests.io.files import pretty_json
from sealrun.manifests.io.markup import (
    code_span,
    markdown_table,
    markdown_text,
    page_bytes,
)
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.claims import Claim, Evidence, Picture
from sealrun.orchestrator.render.disclosure import Disclosure, disclosure
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.templating import asset, render

Files = dict[str, bytes]
# The address of an attempt's file, as seen from the page.
Locate = Callable[[int, str], str]


def place_of(row: str, attempt: int) -> str:
    """Of a run's report, below the board."""
    return f"{row}/{attempt:03}"


def _page(template: str, **values: Any) -> bytes:
    return page_bytes(render(template, s=s, place_of=place_of, **values))


def _by_file(evidence: list[Evidence]) -> list[tuple[int, str, dict[str, Any]]]:
    return [
        (attempt, file, {one.at: one.value for one in found if one.at})
        for (attempt, file), found in groupby(evidence, lambda one: (one.attempt, one.file))
    ]


def report_files(report: Report, locate: Locate, *, beside_siblings: bool = False) -> Files:
    def excerpt(values: dict[str, Any]) -> str:
        return json.dumps(values, indent=1, ensure_ascii=False)

    said = disclosure(report)
    page = _page(
        "report.html",
        report=report,
        disclosure=said,
        more=_more_words(said),
        locate=locate,
        by_file=_by_file,
        excerpt=excerpt,
        beside_siblings=beside_siblings,
    )
    return {
        "disclosure.md": page_bytes(_disclosure_markdown(report, said)),
        "report.html": page,
        "report.md": page_bytes(_report_markdown(report, locate)),
        "report.json": pretty_json(report.data()),
    } | picture_files(picture for section in report.sections for picture in section.pictures)


def picture_files(pictures: Iterable[Picture]) -> Files:
    style = f"<style>{asset('colours.css')}{asset('plots.css')}</style><title>"
    return {
        f"pictures/{picture.name}.svg": page_bytes(picture.svg.replace("<title>", style, 1))
        for picture in pictures
    }


def _picture_markdown(picture: Picture) -> str:
    return f"![{picture.title}](pictures/{picture.name}.svg)\n\n{picture.title}. {picture.caption}"


def _more_words(said: Disclosure) -> str:
    return f"For want of room, {w.counted(said.left_out, 'statement')} went to the appendix alone."


def _disclosure_markdown(report: Report, said: Disclosure) -> str:
    parts = [f"# {markdown_text(said.title)}"]
    for part in said.parts:
        texts = [markdown_text(text) for text in part.paragraphs]
        parts.append(f"## {part.title}")
        parts += ["\n".join(f"- {text}" for text in texts)] if part.is_warning else texts
    receipt = report.run.verified.receipt_sha256
    last = f"The evidence is in [the appendix](report.md); the receipt's hash is `{receipt}`."
    return "\n\n".join([*parts, f"{last} {_more_words(said)}" if said.left_out else last]) + "\n"


def _report_markdown(report: Report, locate: Locate) -> str:
    receipt = report.run.receipt
    parts = [
        f"# {markdown_text(report.title)}",
        "The appendix to [the disclosure](disclosure.md).",
        f"Attempt {receipt.attempt} of {code_span(receipt.row)} on {code_span(receipt.pool)}: "
        f"{receipt.status}. Its receipt has the hash `{report.run.verified.receipt_sha256}`, and "
        f"is signed by `{report.run.verified.key_id}`.",
        "\n".join(f"- **{markdown_text(mark.text)}**" for mark in report.marks),
    ]
    for section in report.sections:
        parts.append(f"## {section.title}")
        for claim in section.claims.values():
            if not claim.is_empty:
                parts += _claim_markdown(claim, locate, receipt.attempt)
        parts += map(_picture_markdown, section.pictures)
    return "\n\n".join(filter(None, parts)) + "\n"


def _claim_markdown(claim: Claim, locate: Locate, own: int) -> list[str]:
    kind = "" if claim.kind == "recorded" else f" ({claim.kind})"
    lines = [markdown_text(line) for line in claim.lines]
    links = [
        f"[{f'attempt {attempt}, ' * (attempt != own)}{file}]({locate(attempt, file)})"
        + "".join(f" `{path}`" for path in values)
        for attempt, file, values in _by_file(claim.evidence)
    ]
    label, evidence = f"**{markdown_text(claim.label)}{kind}.**", f"Evidence: {'; '.join(links)}"
    if len(lines) == 1 and not claim.table:
        return [f"{label} {lines[0]}\n{evidence}"]
    table = markdown_table(claim.table) if claim.table else ""
    return [f"{label} {evidence}", "\n".join(f"- {line}" for line in lines), table]
