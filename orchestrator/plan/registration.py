"""Freezing a row's terms on a pool, and amending them."""

from contextlib import suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.facts import Exposed, Opened, Registered
from sealrun.manifests.evidence.ledger import RESTORE_LEDGER, Ledger
from sealrun.manifests.evidence.registration import Citation, Registration, Rule, Terms, stem_of
from sealrun.manifests.evidence.timestamps import TOKEN_SUFFIX
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import write_file
from sealrun.manifests.io.trees import checksum_listing
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.exposure import ExposureHistory
from sealrun.orchestrator.plan.system import System, rules_of
from sealrun.orchestrator.results.amendments import Document
from sealrun.orchestrator.results.terms import keeps_its_rate, pricing_of


def with_rules(terms: Terms) -> Terms:
    def known() -> dict[str, Rule]:
        return {name: rule for name, (_, rule) in rules_of(Row.model_validate(terms.row)).items()}

    return upgrade.with_rules(terms, known)


def was_sent_items(ledger: Ledger, row: str) -> bool:
    """The entry comes first, so an attempt can end between it and its first item."""
    closed, shown = ledger.closed(), (f for f in ledger.facts(Exposed) if f.row == row)
    return any(fact.key not in closed or closed[fact.key].streamed for fact in shown)


class Registrar:
    """Reads under any ledger. To write, the ledger must be locked."""

    def __init__(self, workspace: Workspace, ledger: Ledger, system: System, of: Pool) -> None:
        self._workspace, self._ledger, self._system, self._of = workspace, ledger, system, of
        pool = self._pool = of.record
        self._terms = system.terms(pool)
        self._of_row = [
            Document.read(workspace, f) for f in ledger.facts(Registered) if f.row == system.name
        ]
        # By its hash first, so that another name for the same items is no fresh start. With
        # another concurrency they are another ranking, whose document says if they were seen.
        same_items = [d for d in self._of_row if d.registration.terms.pool == pool.asked_as]
        same_name = [d for d in self._of_row if d.pool_folder == pool.name]
        self.documents = self._ending_with((same_items or same_name)[-1:])
        name = self.documents[-1].pool_folder if self.documents else pool.name
        self._folder = workspace.registrations / system.name / name
        if self.documents:
            self._keep_the_registered_table()

    def _ending_with(self, chain: list[Document]) -> list[Document]:
        """Clones may each have amended the same document, so the chain is followed backwards."""
        while chain and (first := chain[0]).registration.amendment:
            before = first.path.with_stem(stem_of(first.registration.amendment - 1))
            amended = first.registration.amends_sha256
            found = [
                d for d in self._of_row if (d.sha256 == amended if amended else d.path == before)
            ]
            if not found:
                cause = "amends a document that the ledger lacks"
                raise BadEvidence(cause, place=first.path, hint=RESTORE_LEDGER)
            chain.insert(0, found[-1])
        return chain

    def _free_folder(self, stem: str) -> Path:
        """Each clone writes to a folder of its own, so that git has nothing to merge."""
        copy, taken = self._workspace.copy_number(), {d.path for d in self._of_row}
        names = (self._folder.name + (f"@{n}" if n else "") for n in count(copy, 1000))
        folders = map(self._folder.with_name, names)
        return next(folder for folder in folders if folder / f"{stem}.json" not in taken)

    def _keep_the_registered_table(self) -> None:
        """A new price table changes no term of a row whose own rate stays as it was."""
        scoring, registered = self._terms.scoring, self._frozen().scoring.prices
        pricing = pricing_of(self._system.name, self._system.row)
        if scoring.prices != registered and keeps_its_rate(self._workspace, registered, pricing):
            self._terms = self._terms.replace(scoring=scoring.replace(prices=registered))

    def _frozen(self) -> Terms:
        return with_rules(self.documents[-1].registration.terms)

    def changes(self) -> list[str]:
        return self._frozen().differences(self._terms) if self.documents else []

    def _the_users_part(self, terms: Terms) -> Terms:
        """Without what only an upgrade of sealrun can change while the row stays as it is."""
        system = self._system
        code_files = {} if system.has_builtin_code else terms.code_files
        pins = system.without_our_files(terms.pins)
        return terms.replace(rules={}, pins=pins, code_files=code_files)

    def reason(self, why: str | None) -> str | None:
        """Why the terms may change, if they have. Raises if they have and nobody said why."""
        if not (changes := self.changes()):
            return None
        if why is not None:
            return why
        last, frozen, reasons = self.documents[-1], self._frozen(), []
        if self._was_submitted_again(frozen):
            return "The submission was accepted again before the row was sent any item."
        if built_by := self._first_build(last):
            frozen = frozen.replace(pins=frozen.pins.replace(packages=self._terms.pins.packages))
            reasons.append(f"The package list that attempt {built_by} built became a pin.")
        release = f"sealrun {version('sealrun')}"
        if not self._the_users_part(frozen).differences(self._the_users_part(self._terms)):
            if frozen.differences(self._terms):
                reasons.append(f"The checks or files of sealrun itself changed with {release}.")
            return " ".join(reasons)
        same_pool = (frozen.pins.pool, frozen.scoring) == (self._pool.sha256, self._terms.scoring)
        if (
            last.registration.bundled
            and bundled.is_untouched(self._system.folder)
            and (self._pool.public or same_pool)
        ):
            return f"The bundled row changed with {release}."
        name = self._system.name
        raise BadInput(
            "\n  ".join([f"the row no longer matches {last.path.name}:", *changes]),
            place=self._workspace.relative(self._folder),
            hint=f'Undo the change, or record it: `sealrun amend {name} --why "..."` '
            f'(or `sealrun retry {name} --why "..."`).',
        )

    def _was_submitted_again(self, frozen: Terms) -> bool:
        """Only `accept` writes the hash and the time."""
        before, after = (terms.row.get("submission", {}) for terms in (frozen, self._terms))
        is_new = any(before.get(key) != after.get(key) for key in ("sha256", "at"))
        is_ours = "sha256" in before and "sha256" in after
        return is_ours and is_new and not was_sent_items(self._ledger, self._system.name)

    def _first_build(self, last: Document) -> int | None:
        """The attempt whose build gave the package list that the last document still lacks."""
        packages = self._terms.pins.packages
        if last.registration.terms.pins.packages or not packages:
            return None
        lost = self._ledger.lost_attempts()
        for row, number in reversed(self._ledger.closed()):
            if row == self._system.name and (row, number) not in lost:
                receipt = self._workspace.attempt(row, number).receipt(self._workspace.public_key)
                if receipt.build and receipt.build.packages_sha256 == packages:
                    return number
        return None

    def register(self, why: str | None) -> list[Document]:
        """The documents that the next attempt runs under, after adding one if that is due."""
        reason = self.reason(why)
        if reason is not None and not reason.strip():
            raise BadInput("--why is empty", hint="Say why the terms changed; it is published.")
        if reason is not None or not self.documents:
            self.documents.append(self._write(self._next(reason)))
        return self.documents

    def _next(self, why: str | None) -> Registration:
        terms, name = self._terms, self._system.name
        before = self._frozen().rules if self.documents else {}
        identical = [check for check, rule in before.items() if terms.rules.get(check) == rule]
        return Registration(
            row=name,
            pool=self._pool.name,
            amendment=len(self.documents),
            at=now(),
            previous_sha256=self._of_row[-1].sha256 if self._of_row else None,
            amends_sha256=self.documents[-1].sha256 if self.documents else None,
            terms=terms,
            bundled=bundled.is_untouched(self._system.folder),
            timestamped=self._workspace.settings.timestamps is not None,
            why=why,
            changes=self.changes(),
            checks_changed=[c for c in before | terms.rules if c not in identical and before],
            checks_identical=identical,
            after_exposure=self._was_exposed(),
            cites=self._citations(),
        )

    def _was_exposed(self) -> bool:
        """Whether the row, or the system under another name, has seen the pool or most of it."""
        history = ExposureHistory(self._workspace, self._ledger, self._system, self._of)
        own = [fact for fact in self._ledger.facts(Exposed) if fact.row == self._system.name]
        facts = own + history.facts
        if self._pool.sha256 in {fact.pool_sha256 for fact in facts}:
            return True
        with suppress(BadInput):  # A smoke attempt needs no pool key.
            exposure = history.summary(facts) if facts else None
            return exposure is not None and 2 * exposure.seen > exposure.sealed_items
        return False

    def _citations(self) -> list[Citation]:
        """The attempts under the terms that are being amended: they show what led to this."""
        if not self.documents:
            return []
        entries, closed = [entry for _, entry in self._ledger.in_order()], self._ledger.closed()
        since = [entry.data.get("sha256") for entry in entries].index(self.documents[-1].sha256)
        opened = [Opened.model_validate(e.data) for e in entries[since:] if e.step == Opened.step]
        return [
            Citation(attempt=fact.attempt, receipt_sha256=closed[fact.key].receipt_sha256)
            for fact in opened
            if fact.row == self._system.name and fact.key in closed
        ]

    def _write(self, registration: Registration) -> Document:
        workspace, stem = self._workspace, registration.stem
        folder = self._free_folder(stem)
        files = {f"{stem}.md": registration.markdown()}
        envelope = workspace.signer.envelope({n: sha256(d) for n, d in files.items()}, registration)
        if registration.timestamped:
            from sealrun.runners.staging.timestamps import timestamp

            if stamped := timestamp(workspace, envelope):
                files[f"{stem}{TOKEN_SUFFIX}"] = stamped[0]
        files[f"{stem}.json"] = envelope
        files[f"{stem}.sha256"] = checksum_listing({n: sha256(data) for n, data in files.items()})
        # The signed file comes last: once it is there, all of them are.
        for name, data in sorted(files.items(), key=lambda file: file[0].endswith(".json")):
            write_file(folder / name, data)
        path, digest = folder / f"{stem}.json", sha256(envelope)
        fact = Registered(row=registration.row, path=workspace.relative(path), sha256=digest)
        self._ledger.add(fact, workspace.signer)
        return Document(path, digest, registration)
