"""sealrun from Python. What this module exports is the whole public API; see docs/api.md."""

from sealrun._api.attempts import measure, plan, smoke, throughput
from sealrun._api.authors import check
from sealrun._api.evidence import audit, reap, verify
from sealrun._api.intake import accept
from sealrun._api.pools import gap, seal
from sealrun._api.publishing import export, report, score
from sealrun._api.queue import campaign
from sealrun._api.result import Result
from sealrun._api.site import site
from sealrun._api.standings import equate, withdraw
from sealrun._api.workspaces import init
from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError

__all__ = [
    "BadEvidence",
    "BadInput",
    "Result",
    "SealrunError",
    "accept",
    "audit",
    "campaign",
    "check",
    "equate",
    "export",
    "gap",
    "init",
    "measure",
    "plan",
    "reap",
    "report",
    "score",
    "seal",
    "site",
    "smoke",
    "throughput",
    "verify",
    "withdraw",
]
