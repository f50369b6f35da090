"""A bundle: an attempt's public files, its report and the row's other attempts, all signed."""

from pathlib import Path
from urllib.parse import quote

from sealrun.manifests.evidence.attempts import LATER, MARKER_FILE, RECEIPT_FILE, number_and_kind
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Export
from sealrun.manifests.evidence.verify import BUNDLE_SUMS
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_bytes
from sealrun.manifests.io.trees import checksum_listing
from sealrun.orchestrator.render.files import Files, Locate
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.results.chains import VerifiedAttempt

# Beside a page that is in no bundle: copies of the files that it cites.
EVIDENCE = "evidence/"


def _name_in_bundle(report: Report, attempt: int, file: str) -> str:
    is_own = attempt == report.run.receipt.attempt or file.startswith("registrations/")
    return file if is_own else f"attempts/{attempt:03}/{file}"


def locator(report: Report, below: str = "") -> Locate:
    return lambda attempt, file: below + quote(_name_in_bundle(report, attempt, file))


def _paths(report: Report) -> dict[str, Path]:
    """By the names that were verified, so nothing else can come along."""
    found = {
        _name_in_bundle(report, number, name): attempt.folder.path / name
        for number, attempt in report.attempts.items()
        if isinstance(attempt, VerifiedAttempt)
        for name in attempt.verified.public_files
    }
    for document in report.amended.documents:
        found |= {report.run.workspace.relative(file): file for file in document.files()}
    found.pop(MARKER_FILE, None)
    return found


def cited_files(report: Report) -> Files:
    claims = (claim for section in report.sections for claim in section.claims.values())
    cited = {_name_in_bundle(report, e.attempt, e.file) for one in claims for e in one.evidence}
    paths = _paths(report)
    return {EVIDENCE + name: read_bytes(paths[name]) for name in sorted(cited & paths.keys())}


def bundle_files(report: Report, pages: Files, ledger: Ledger, head: str) -> Files:
    """The same evidence, pages and head give the same bytes."""
    verified, receipt = report.run.verified, report.run.receipt
    files = pages | {name: path.read_bytes() for name, path in _paths(report).items()}
    files[".gitattributes"] = b"* -text\n"
    hashes = {name: sha256(data) for name, data in files.items()}
    files[BUNDLE_SUMS] = checksum_listing(hashes)
    hashes[BUNDLE_SUMS] = sha256(files[BUNDLE_SUMS])
    ends = {
        n: end.receipt_sha256 for (row, n), end in ledger.closed().items() if row == receipt.row
    }
    not_shown = {n: ends.get(n) for n, one in report.attempts.items() if isinstance(one, str)}
    record = Export(row=receipt.row, attempt=receipt.attempt, ledger_head=head, not_shown=not_shown)
    added = {name: hashes[name] for name in {RECEIPT_FILE, *hashes.keys() - verified.public_files}}
    number = 1 + max((number_and_kind(Path(name))[0] for name in verified.later), default=0)
    signed = report.run.workspace.signer.envelope(added, record, repeatably=True)
    return files | {f"{LATER}/{number:03}-{record.record_name}.json": signed}
