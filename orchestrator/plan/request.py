"""What the user asked for."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol, Self

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.receipt import Mode, Receipt
from sealrun.manifests.fields import Duration, Usd, UserModel
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.io.parsing import validate


class _Limits(UserModel):
    sandbox: SandboxKind | None
    lease: Duration | None
    budget_usd: Usd | None


class Terminal(Protocol):
    """The user's end of a shell."""

    # Empty for a shell.
    words: list[str]
    # The value of TERM, if the command is to have a terminal of its own.
    term: str | None
    # The command's exit status, once it has one.
    status: int | None

    def attached(self) -> AbstractContextManager[object]: ...

    def read(self) -> bytes | None:
        """Never waits. None once the input has ended."""

    def write(self, data: bytes, *, is_error: bool) -> None: ...


@dataclass(frozen=True)
class RunRequest:
    row: str
    mode: Mode = "measure"
    pool: str | None = None
    node: str | None = None
    sandbox: SandboxKind | None = None
    lease_s: float | None = None
    budget_usd: Decimal | None = None
    keep_s: float | None = None
    again: str | None = None
    why: str | None = None
    retry_of: Receipt | None = None
    resumes: Receipt | None = None
    # These two are as in the receipt.
    asked_again: tuple[int, ...] = ()
    # The later positions that a resume skips.
    measured_ahead: frozenset[int] = frozenset()
    # How many of a driver's requests a resume replays.
    recorded: int = 0
    replaces: int | None = None
    reproduces: AttemptFolder | None = None
    campaign: str | None = None
    campaign_usd: Decimal | None = None
    unattended: bool = False
    draft: bool = False
    # For the mode "shell".
    terminal: Terminal | None = None

    @property
    def freezes_terms(self) -> bool:
        return not self.draft and self.mode not in ("shell", "throughput")

    def within(self, sandbox: object, lease: object, budget_usd: object) -> Self:
        """With these values from a program, once they are checked."""
        given = {"sandbox": sandbox, "lease": lease, "budget_usd": budget_usd}
        got = validate(given, _Limits, place="the arguments", hint="See docs/api.md.")
        return replace(self, sandbox=got.sandbox, lease_s=got.lease, budget_usd=got.budget_usd)
