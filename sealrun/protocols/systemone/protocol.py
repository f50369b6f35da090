"""System One: a state and a question go in, and probabilities come out."""

from functools import cached_property
from pathlib import Path

from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.evidence.receipt import Check, Findings
from sealrun.orchestrator.contracts.protocol import Ask, Call, Protocol, Serving
from sealrun.orchestrator.gates.checks import Rules
from sealrun.protocols.gates import with_what_it_serves
from sealrun.protocols.systemone import smoke, synthetic
from sealrun.protocols.systemone.convention import find_convention
from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from sealrun.protocols.systemone.prompts import Decision
from sealrun.protocols.systemone.tables import SystemOneTables
from sealrun.runners.agent.parsing import ResponseParser
from sealrun.runners.client.requests import Request
from sealrun.runners.sources import program

SERVER_HELPERS = ("runners/servers/_http.py", "protocols/systemone/servers/_systemone.py")


class SystemOne(Protocol[Decision]):
    title, takes, tables = "System One", Decision, SystemOneTables
    usual_seconds = 0.25
    how_to_speak = "Choose a chat pool, or say under [decisions] how to ask these (docs/shim.md)."

    @property
    def route(self) -> str:
        return SystemOneTables.of(self.row).mapping.route

    @cached_property
    def parser(self) -> ResponseParser:
        settings = self.row.model_dump(include={"refusals"})
        settings["mapping"] = SystemOneTables.of(self.row).mapping.model_dump()
        return SystemOneParser(**settings, hosted=self.row.api is not None)

    def request(self, prompt: Decision) -> Request:
        return Request(prompt.body(self.row.model), prompt.shape)

    @property
    def gates(self) -> "SystemOneGates":
        return SystemOneGates(self)

    @property
    def serving(self) -> Serving:
        return (FunctionServing if self.row.function else Serving)(self.row)


class SystemOneGates(synthetic.DecisionGates[SystemOne]):
    def smoke_rules(self) -> Rules:
        return smoke.rules(self.row)

    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]:
        return with_what_it_serves(smoke.smoke_checks(ask, self.protocol), self.protocol, call)

    def probe(self, ask: Ask, journal: Journal) -> list[Check]:
        convention, check = find_convention(ask, synthetic.Synthesizer(self.protocol, "probe"))
        journal.record(steps.PROBED, Findings.of(convention))
        return [check]


class FunctionServing(Serving):
    def services(self) -> list[StartedService]:
        row = self.row
        command = ["python3", "/sealrun", str(row.function), str(row.port)]
        return [StartedService(name="serve", command=command, port=row.port, ready=row.ready)]

    def files(self, row_folder: Path) -> dict[str, bytes]:
        return program("protocols/systemone/servers/function", *SERVER_HELPERS)
