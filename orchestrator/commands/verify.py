"""`sealrun verify`: choosing whom to trust, and checking one attempt or bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence import verify as evidence
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.evidence.timestamps import load_certificates
from sealrun.manifests.io.zipped import unzipped
from sealrun.manifests.workspace import Workspace

if TYPE_CHECKING:
    from sealrun.orchestrator.results.recompute import Recomputation


@dataclass(frozen=True)
class Verification:
    verified: evidence.Verified
    authority_checked: bool
    recomputed: "Recomputation | None"

    @property
    def checked(self) -> list[str]:
        found = list(self.verified.checked)
        if self.recomputed:
            found.append(
                f"The revealed pool and replies are as signed, and {self.recomputed.figures:,}"
                " counts, latencies and scores follow from them to 1e-9."
            )
            if self.verified.receipt.driven:
                unused = self.verified.receipt.unused_replies
                asked = f"all but {unused:,}, as the receipt says," if unused else "each of them"
                found.append(
                    f"The pinned harness ran here on those replies. It asked for {asked} and "
                    "for no other, and graded every sample as was stored."
                )
            estimate = self.recomputed.estimate
            if estimate.gpu_time and (basis := estimate.priced_by):
                found.append(f"By its profile, the row is priced by {basis.replace('-', ' ')}.")
        return found

    @property
    def signers_word(self) -> list[str]:
        verified, receipt, said = self.verified, self.verified.receipt, []
        if receipt.hosted:
            said.append("That this address was asked, and what it cost.")
        else:
            if receipt.launch:
                said.append(
                    "That the pinned files are what ran, on that hardware, cut off as the gates "
                    "recorded."
                )
            said.append("What became of the node, and what it cost.")
        if receipt.stream:
            said.append("That the replies and their latencies are the system's own.")
            said += ["That the judge's replies are its own."] if receipt.judge else []
        if receipt.driven:
            said.append("That the task's code grades fairly. A revealed pool has it, to be read.")
        said.append("What the system had seen before, and that no other attempt is left out.")
        # A timestamp shows that a document existed by then, and not when the attempt began.
        is_vouched = verified.timestamped_at and self.authority_checked
        times = "When the attempt began" if is_vouched else "Every time"
        frozen = ", and so that the terms were frozen beforehand" if verified.registrations else ""
        said.append(f"{times}{frozen}.")
        if self.recomputed is None:
            how = "--revealed with --run-task" if receipt.driven else "--revealed"
            said.append(f"Every count and score. With a revealed pool, {how} recomputes them.")
        elif cut := self.recomputed.cut_replies:
            said.append(f"The answers read from {cut:,} replies that were too long to keep.")
        gpu_time = self.recomputed.estimate.gpu_time if self.recomputed else None
        if gpu_time and gpu_time.configs:
            said.append("What the pinned config.json says of the model. The score has its hash.")
        return said


def verify(
    folder: Path,
    workspace: Path | None,
    key: Path | None,
    authority: Path | None,
    revealed: Path | None,
    scorers: Sequence[Path] = (),
    *,
    run_task: bool = False,
) -> Verification:
    """With `key`, no workspace is looked for."""
    if run_task and not revealed:
        hint = "Give the folder that `sealrun reveal` wrote with --revealed DIR."
        raise BadInput("--run-task has no task to run", hint=hint)
    if key:
        trusted, roots = PublicKey.load(key), []
    else:
        found = _own_workspace(workspace)
        trusted, roots = found.public_key, found.timestamp_roots()
    roots = load_certificates(authority) if authority else roots
    with unzipped(folder) as found_in:
        try:
            verified, recomputed = evidence.verify(found_in, trusted, roots), None
            if revealed:
                from sealrun.orchestrator.results.recompute import recompute

                recomputed = recompute(
                    found_in, verified, trusted, revealed, scorers, run_task=run_task
                )
        except BadEvidence as error:
            problems = error.problems if isinstance(error, evidence.NotVerified) else [str(error)]
            raise evidence.NotVerified(folder, problems, trusted.id) from error
    if recomputed and recomputed.differences:
        raise evidence.NotVerified(folder, recomputed.differences, trusted.id)
    return Verification(verified, bool(roots), recomputed)


def _own_workspace(folder: Path | None) -> Workspace:
    try:
        return Workspace.find(folder)
    except BadInput as error:
        hint = "Give the signer's public key with --key, or run this in your workspace."
        raise BadInput(error.cause, place=error.place, hint=hint) from error
