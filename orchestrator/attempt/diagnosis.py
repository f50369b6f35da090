"""What was seen of a build or a start that failed, and its likely fix."""

import re
import signal
from contextlib import suppress

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.gates.checks import log_may_explain
from sealrun.orchestrator.redaction import redacted
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.wire.node import Ending
from sealrun.runners.client.host import Host
from sealrun.runners.client.log_copy import BUILD_LOG
from sealrun.teardown.faults import OUT_OF_MEMORY

_TAIL_LINES = 20
_TAIL_BYTES = 2**14
_MEMORY = "It ran out of memory. Raise `memory` under [limits], or use a larger node."
_ALWAYS = {
    r"CUDA (error: )?out of memory|No available memory for the cache": (
        "It ran out of GPU memory. Ask for more under [hardware], or shorten its context."
    ),
    r"no kernel image is available|is not compatible with the current PyTorch": (
        "Its build has no code for this card. Set `compute_capability` or `gpu` under [hardware]."
    ),
    r"\bMemoryError\b|Cannot allocate memory|std::bad_alloc|killed by signal 9|status 137": _MEMORY,
    r"No space left on device": "Its scratch space is full. Raise `tmp` or `shm` under [limits].",
}
_AT_START = {
    r"Read-only file system": (
        "It writes to a read-only path. Point it at /tmp with a flag, or with `env` under [serve]."
    ),
    r"name resolution|Network is unreachable|Name or service not known|offline mode"
    r"|LocalEntryNotFound|couldn't connect to|outgoing traffic has been disabled": (
        "It tries to download at start-up, and has no network. Pin those files under [[weights]]; "
        "if it loads them by repo id, add hub_cache = true."
    ),
    r"execvp [^\n]*: |can't open file": "Check `command` under [serve]. Its `code` is at /code.",
    r"No module named": "A module is in neither the row's `code` nor its [environment] or [build].",
}
_IN_A_BUILD = {
    r"there is no Python": "Give the row an image with that Python, or use a node that has it.",
    r"Refused by sealrun": (
        "It asked for an address that is private or does not resolve. If that is your mirror, "
        "list it under the node's `mirrors` in sealrun.toml."
    ),
    r"CERTIFICATE_VERIFY_FAILED|certificate verif|UnknownIssuer|SSL certificate problem": (
        "It does not trust a server's certificate. If your index has a private certificate "
        "authority, name its PEM file as the node's `package_index_ca` in sealrun.toml."
    ),
    r"user requested \(constraint\)": (
        "The install lines no longer fit the row's PACKAGES.txt. Delete it, and use `retry --why`."
    ),
    r"Read-only file system": "It writes outside /env and /tmp, which a build may not.",
}


def likely_hint(log: bytes, *, killed: bool, building: bool = False) -> str | None:
    tail = log[-_TAIL_BYTES:].decode(errors="replace")
    causes = _ALWAYS | (_IN_A_BUILD if building else _AT_START)
    # The last complaint is the one that it died of.
    found = [(m.end(), hint) for sign, hint in causes.items() for m in re.finditer(sign, tail)]
    return _MEMORY if killed else max(found)[1] if found else None


def ending_words(ending: Ending) -> list[str]:
    words = []
    if ending.status is not None:
        names = {128 + number: f" ({number.name})" for number in signal.Signals}
        words.append(f"it exited with status {ending.status}{names.get(ending.status, '')}")
    if ending.out_of_memory:
        words.append(OUT_OF_MEMORY)
    return words


def _last_lines(text: str) -> list[str]:
    return [line[:300] for line in text.strip().splitlines()[-_TAIL_LINES:]]


def log_tail(log: bytes, whose: str) -> str:
    shown = [f"  | {line}" for line in _last_lines(log.decode(errors="replace"))]
    return "\n".join([f"The end of the {whose}'s log:", *(shown or ["  (it printed nothing)"])])


def record_diagnosis(attempt: Attempt, host: Host, failure: SealrunError | None) -> None:
    """It is published, so it is only of a sandbox that no item has reached."""
    journal, request = attempt.journal, attempt.plan.request
    if journal.has(steps.STREAM) or request.resumes or request.mode == "shell":
        return
    is_its_own = failure is not None and failure.fault in ("system", "user")
    if not (is_its_own or any(map(log_may_explain, journal.all(steps.GATE)))):
        return
    log = None
    with suppress(SealrunError, OSError):
        if journal.has(steps.LAUNCH):
            log = host.agent.call(SandboxCalls.log)
        elif not journal.has(steps.BUILT):
            log = (attempt.folder.private / BUILD_LOG).read_bytes()

    def public(text: str) -> str:
        # With the canary in it, the journal would be a trace.
        private = [journal.node_folder or "", journal.config.rental.account]
        return redacted(text.replace(attempt.canary, "..."), attempt.workspace, private)

    # A build's hint begins with the log.
    hint = failure.mend.rpartition("\n")[2] if failure else ""
    if log is not None:
        text = public(log[-_TAIL_BYTES:].decode(errors="replace"))
        hint = hint or likely_hint(log, killed=False) or ""
    tail = None if log is None else "\n".join(_last_lines(text))
    journal.record(steps.DIAGNOSED, steps.Diagnosis(hint=public(hint), log=tail))
