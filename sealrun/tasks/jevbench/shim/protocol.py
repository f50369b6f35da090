"""System One for a row that is served by our shim, in front of a stock engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.evidence.receipt import Check, Findings
from sealrun.manifests.evidence.results import read_results
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import pretty_json
from sealrun.orchestrator.contracts.protocol import Ask, Call, Serving
from sealrun.orchestrator.gates.checks import Rules
from sealrun.protocols.systemone.protocol import SERVER_HELPERS, SystemOne, SystemOneGates
from sealrun.protocols.systemone.tables import SystemOneTables
from sealrun.runners.agent.common import Json
from sealrun.runners.sources import program
from sealrun.tasks.jevbench.shim import checks, counts
from sealrun.tasks.jevbench.shim.settings import Shim
from sealrun.tasks.jevbench.shim.words import resolved_words
from sealrun.tasks.jevbench.tables import DecisionTables

SETTINGS_FILE = "shim.json"
AUDIT_FILE = "shim-audit.jsonl"


class ShimServing(Serving):
    @property
    def shim(self) -> Shim:
        shim = DecisionTables.of(self.row).shim
        assert shim
        return shim

    def services(self) -> list[StartedService]:
        settings, audit = f"/sealrun/{SETTINGS_FILE}", f"/out/{AUDIT_FILE}"
        command = ["python3", "/sealrun", "--settings", settings, "--audit", audit]
        shim = StartedService(name="shim", command=command, port=self.shim.port, ready="/health")
        return [*super().services(), shim]

    def files(self, row_folder: Path) -> dict[str, bytes]:
        files = program("tasks/jevbench/shim/server", "tasks/jevbench/prompts.py", *SERVER_HELPERS)
        return files | {SETTINGS_FILE: pretty_json(self.settings(row_folder))}

    def settings(self, folder: Path) -> Json:
        """With every default spelled out, and the author's words in place."""
        row, shim, names = self.row, self.shim, [weights.name for weights in self.row.weights]
        if shim.tokenizer not in names:
            raise BadInput(
                f"shim.tokenizer: no [[weights]] are named {shim.tokenizer!r}",
                place=folder / ROW_FILE,
                hint=f"Name those with tokenizer.json. The row has: {', '.join(names) or 'none'}.",
            )
        if departures := SystemOneTables.of(row).mapping.model_dump(exclude_defaults=True):
            cause = f"mapping.{min(departures)}: the shim keeps to the protocol, and needs none"
            raise BadInput(cause, place=folder / ROW_FILE, hint="Remove [mapping].")
        return shim.model_dump(exclude={"base_model", "tokenizer", "sources", "tolerances"}) | {
            "words": resolved_words(shim, folder),
            "tokenizer_folder": f"/models/{shim.tokenizer}",
            "engine_port": row.server.port,
            "timeout_s": row.limits.request_timeout,
        }

    def deviations(self) -> list[str]:
        return [
            f"The prompt's wording is not the author's: {len(source.words)} strings stand in for "
            f"those of {source.origin}, so the answers can differ. To use the author's, save that "
            f"file as {source.file} beside row.toml, and give its sha256 under [[shim.sources]]."
            for source in self.shim.sources
            if source.sha256 is None
        ]

    @contextmanager
    def around_scored_pass(
        self, call: Call | None, journal: Journal, raw_file: Path
    ) -> Iterator[None]:
        assert call
        ports = self.shim.port, self.row.server.port
        before = counts.read_counters(call, *ports)
        yield
        after = counts.read_counters(call, *ports)
        found = counts.reconcile(before, after, read_results(raw_file))
        journal.record(steps.RECONCILED, Findings.of(found))


class ShimGates(SystemOneGates):
    def smoke_rules(self) -> Rules:
        return super().smoke_rules() | checks.rules(ShimServing(self.row).shim)

    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]:
        assert call  # A shim runs only in a sandbox.
        found, shim = super().smoke_checks(ask, call), ShimServing(self.row).shim
        # If nothing was answered, each probe would fail for that same cause.
        return found + checks.checks(call, self.row, shim) if len(found) > 1 else found


class ShimmedSystemOne(SystemOne):
    @property
    def gates(self) -> ShimGates:
        return ShimGates(self)

    @property
    def serving(self) -> ShimServing:
        return ShimServing(self.row)
