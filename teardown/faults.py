"""Asking the node why an attempt failed. The system must not be blamed for the node's faults."""

from collections.abc import Sequence
from contextlib import suppress

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Outcome, Stream
from sealrun.manifests.evidence.results import ItemResult
from sealrun.runners.agent.parsing import BROKE_OFF, NOT_JSON
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.timing.client import NO_CONNECTION, TIMEOUT
from sealrun.runners.agent.timing.stop_rule import DIED
from sealrun.runners.client.host import Host

OUT_OF_MEMORY = "it ran out of memory, and the kernel killed it or one of its processes"
_MORE_MEMORY = "Raise `memory` under [limits], or use a larger node"
_LOST_GPU = "the node lost its GPU during the attempt"
_DOCKER = "Docker stopped the sandbox, or went down itself"
_KILLED = "the sandbox was killed from outside"
_WHILE_SHUTTING_DOWN = (502, 503)
_DIED_TOGETHER = "the system and the node's agent died together"


def explain(host: Host | None, journal: Journal, outcome: Outcome) -> Outcome:
    """The outcome, with what the node knows. It stands if the node cannot say."""
    stream, again = journal.last(steps.STREAMED), journal.last(steps.REPEATED)
    has_died = stream and stream.stopped_by == DIED
    if stream and stream.driven and not stream.driven.ended:
        # Between a driver's requests, no next one comes to find the system dead.
        has_died = has_died or outcome.fault == "system"
    if has_died and not (host and host.facts.has_sandbox):
        # A node that shuts down may end the system a moment before the agent.
        return node_failed(_DIED_TOGETHER)
    is_complete, loaded = outcome.status == "complete", journal.last(steps.LOADED)
    # Then the node was sound for as long as it mattered, whatever the load did to it afterwards.
    was_sound = (again and again.compared) or (loaded and loaded.requests_per_s)
    if not host or (is_complete and stream and (not stream.items.failed or was_sound)):
        return outcome
    with suppress(SealrunError):
        launched = journal.last(steps.LAUNCHED)
        if launched and launched.gpus and host.agent.call(GpuCalls.lacks_gpus, launched.gpus):
            return node_failed(_LOST_GPU)
        if outcome.fault != "system" and not is_complete:
            return outcome
        if host.agent.call(SandboxCalls.was_disturbed):
            return node_failed(_DOCKER)
        ending = host.agent.call(SandboxCalls.ending)
        if ending.killed_from_outside:
            return node_failed(_KILLED)
        # A build or a start that failed has said so itself.
        if ending.out_of_memory and journal.has(steps.LAUNCHED) and not is_complete:
            said = "" if OUT_OF_MEMORY in outcome.reason else f"; {OUT_OF_MEMORY}. {_MORE_MEMORY}"
            return outcome.replace(reason=outcome.reason + said)
    return outcome


def node_failed(reason: str) -> Outcome:
    return Outcome(status="failed", fault="infrastructure", reason=reason, node_at_fault=True)


def own_results(results: Sequence[ItemResult], stream: Stream, outcome: Outcome) -> int:
    """How many of a sandbox's results are the system's own. The rest came of the node's failure."""
    count = len(results)
    if outcome.reason == _LOST_GPU:
        since = 1 + max((n for n, result in enumerate(results) if result.ok), default=-1)
        return next((n for n in range(since, count) if results[n].outcome == "failed"), count)
    was_ended = outcome.reason in (_DOCKER, _KILLED, _DIED_TOGETHER)
    # A node that vanishes may first drop the request in flight.
    if not (was_ended or (not stream.exact and results and results[-1].status_code is None)):
        return count
    while count and results[count - 1].error == NO_CONNECTION:
        count -= 1
    # The last that was sent may have met a server whose engine had gone first.
    count -= bool(
        count and (last := results[count - 1]).status_code == 500 and last.outcome == "failed"
    )
    # A process that is ending may still take a request or two, and drop those too.
    while count and _may_be_cut_short(results[count - 1]):
        count -= 1
    return count


def _may_be_cut_short(result: ItemResult) -> bool:
    if result.status_code == 200:
        return result.error in (*BROKE_OFF, f"invalid: {NOT_JSON}")
    is_going = result.status_code in (None, *_WHILE_SHUTTING_DOWN)
    return result.outcome == "failed" and is_going and result.error != TIMEOUT
