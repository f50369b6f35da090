"""What a row's amendments say about a run that had begun before them."""

from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.facts import Registered
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.registration import LATE_KEYS, Registration, differences
from sealrun.manifests.evidence.timestamps import TOKEN_SUFFIX
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_bytes
from sealrun.manifests.workspace import Workspace


@dataclass(frozen=True)
class Document:
    path: Path
    sha256: str
    registration: Registration

    @classmethod
    def read(cls, workspace: Workspace, fact: Registered) -> "Document":
        path = workspace.root / fact.path
        hint = "Restore it: every attempt of the row holds a copy under registration/."
        envelope = read_bytes(path, hint=hint)
        if sha256(envelope) != fact.sha256:
            raise BadEvidence("is not the document that the ledger names", place=path, hint=hint)
        opened = workspace.public_key.open(envelope, Registration, path)
        return cls(path, fact.sha256, opened.predicate)

    @property
    def pool_folder(self) -> str:
        return self.path.parent.name.partition("@")[0]

    def files(self) -> list[Path]:
        suffixes = [".json", ".md", ".sha256"]
        if self.registration.timestamped:
            suffixes.append(TOKEN_SUFFIX)
        return [self.path.with_suffix(suffix) for suffix in suffixes]


@dataclass(frozen=True)
class Amended:
    """A row as it ran, but for its late keys."""

    row: Row
    # Every amendment on the pool since the run began.
    documents: list[Document]
    # For each late key that is no longer as it ran, the amendment that last changed it.
    changed: dict[str, Document]
    # Changes to other words of the row. The receipt holds those, so they are shown and not taken.
    corrections: list[tuple[Document, str]]


def amended(workspace: Workspace, ledger: Ledger, first: Receipt, ran: Row) -> Amended:
    """`first` is the receipt of the run's first attempt, and `ran` its row."""
    facts = [fact for fact in ledger.facts(Registered) if fact.row == first.row]
    own = [n for n, fact in enumerate(facts) if fact.sha256 in first.preregistration]
    later = [Document.read(workspace, fact) for fact in facts[own[-1] + 1 :]] if own else []
    documents = [d for d in later if d.registration.terms.pool == first.ran_on]
    row, before, corrections = ran, ran, []
    changed: dict[str, Document] = {}
    for document in documents:
        pins, now = (
            document.registration.terms.pins,
            Row.model_validate(document.registration.terms.row),
        )
        # The title of the row's next model is not this one's.
        if (
            {w.sha256 for w in pins.weights} == {w.sha256 for w in first.pins.weights}
            and pins.source_commit == first.pins.source_commit
            and _hosted_model(now) == _hosted_model(ran)
        ):
            news = {k: v for k, v in now if k in LATE_KEYS and v != getattr(row, k)}
            row = row.model_copy(update=news)
            changed |= dict.fromkeys(news, document)
            words = differences(_other_words(before, ran), _other_words(now, ran))
            corrections += [(document, change) for change in words]
            before = now
    still = {key: d for key, d in changed.items() if getattr(row, key) != getattr(ran, key)}
    return Amended(row, documents, still, corrections)


def _other_words(row: Row, ran: Row) -> dict[str, object]:
    """Keys that describe a run, and also decide a check or who has seen the pool."""
    used = ran.waivers.model_dump(exclude_none=True)
    return {
        "author_code": row.author_code,
        "api": row.api and row.api.model_dump(include={"provider", "timed_from"}),
        "weights": {w.name: {"shared": w.shared} for w in row.weights},
        "waivers": row.waivers.model_dump(include=set(used), exclude_none=True),
    }


def _hosted_model(row: Row) -> str | None:
    return row.api.model if row.api else None
