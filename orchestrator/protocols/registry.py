"""From a row to its protocol."""

from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import Protocol
from sealrun.protocols.openai.protocol import ChatProtocol
from sealrun.protocols.systemone.protocol import SystemOne
from sealrun.tasks.jevbench.decisions import ChatDecisions
from sealrun.tasks.jevbench.shim.protocol import ShimmedSystemOne


def protocol_of(row: Row) -> Protocol:
    if row.protocol == "chat":
        return ChatDecisions(row, row.decisions) if row.decisions else ChatProtocol(row)
    return ShimmedSystemOne(row, row.shim) if row.shim else SystemOne(row)
