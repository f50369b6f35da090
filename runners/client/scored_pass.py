"""Accounting for the scored pass, however it ended."""

import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sealrun.manifests import upgrade
from sealrun.manifests.errors import Fault, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Counts, DriverEnd, Outcome, RunConfig, Stream
from sealrun.manifests.evidence.result_log import ResultLog
from sealrun.manifests.evidence.results import (
    ItemResult,
    Note,
    charge_for,
    generation_of,
    latency_of,
    refusals_of,
)
from sealrun.manifests.io.digests import sha256
from sealrun.runners.agent.serving.pass_calls import PassCalls
from sealrun.runners.agent.timing.client import TIMEOUT
from sealrun.runners.agent.wire.passes import PassAccount
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.client.conditions import conditions_of
from sealrun.runners.client.passes import collect
from sealrun.runners.client.result_writer import ResultWriter

SCORED = "scored"


def settle(
    folder: AttemptFolder,
    journal: Journal,
    agent: AgentClient | None,
    writer: ResultWriter | None,
    *,
    sent: int | None = None,
) -> Stream:
    """Close the pass and fetch what is left.

    Without the agent, assume that the most got out, unless the caller knows how many it `sent`.
    """
    config, opened, log = journal.config, journal.all(steps.STREAM)[-1], ResultLog(folder, journal)
    account = _close(log, agent, writer) if agent else None
    results = log.results
    most = min(log.most_sent, config.items_to_ask) if sent is None else sent
    if config.driven and sent is None:
        # One that has its grades was waiting for no reply.
        is_graded = log.ended and log.ended.grades is not None
        most = len(results) if is_graded else max(log.most_sent, len(results))
    released, started = (account.received, account.started) if account else (most, most)
    if hosted := config.hosted:
        spent = steps.Spent(on="items", usd=charge_for(results, hosted))
        journal.record_if_possible(steps.SPENT, spent)
    if judge := config.judge:
        spent = steps.Spent(on="judged", usd=charge_for(log.judged, judge.hosted))
        journal.record_if_possible(steps.SPENT, spent)
    hashes = [writer and account and writer.sha256_of_first(released), account and account.sha256]
    if released < config.pool_items or config.driven:
        # The plain hash of a few requests would confirm a guess at them.
        salt = secrets.token_hex(16)
        hashes = [digest and sha256(f"{salt}{digest}".encode()) for digest in hashes]
    # A stop that came of results which never arrived is not known to be the system's.
    stopped_by = account.stopped_by if account and len(results) >= _finished(account) else None
    return Stream(
        **_of_results(folder, journal, results, released),
        at_once=opened.at_once,
        most_at_once=account.most_at_once if account else None,
        exact=sent is not None or account is not None,
        stopped_by=stopped_by,
        unmeasured=max(0, started - len(results)),
        sent_sha256=hashes[0],
        received_sha256=hashes[1],
        connections=account.counts.get("connections", 0) if account else None,
        conditions=account and conditions_of(account, results, is_under_load=opened.at_once > 1),
        seconds=account.span_ns / 1e9 if account else None,
        projected_seconds=opened.projected_seconds,
        driven=_driver_end(log.ended).replace(judged=len(log.judged)) if config.driven else None,
    )


def _driver_end(note: Note | None) -> DriverEnd:
    if note is None:
        return DriverEnd(ended=None)
    ended = "failed" if note.grades is None else "graded"
    return DriverEnd(ended=ended, met_a_failure=note.met_a_failure, unused=note.unused)


def with_only(
    folder: AttemptFolder, journal: Journal, stream: Stream, results: Sequence[ItemResult]
) -> Stream:
    """The results after these stay in the file, and count for nothing."""
    unmeasured = stream.unmeasured + stream.items.results - len(results)
    fields = _of_results(folder, journal, results, stream.items.released)
    return stream.replace(**fields, unmeasured=unmeasured, stopped_by=None)


def _of_results(
    folder: AttemptFolder, journal: Journal, results: Sequence[ItemResult], released: int
) -> dict[str, Any]:
    config, outcomes = journal.config, Counter(str(result.outcome) for result in results)
    generates = upgrade.generates(journal.all(steps.STREAM)[-1], folder)
    refusals = refusals_of(results, config.expected_refusals, folder.pool().long_positions)
    total = released if config.driven else config.pool_items
    return {
        "items": Counts(total=total, released=released, **outcomes),
        "next_position": _next_position(config, results, released),
        "lost": sum(result.was_lost for result in results),
        "timeouts": sum(result.error == TIMEOUT for result in results),
        "rescaled": sum(result.rescaled for result in results),
        "latency": latency_of(results),
        "latency_answered": latency_of([result for result in results if result.ok]),
        "refusals": refusals,
        "unnamed_refusals": outcomes["refused"] - len(refusals.actual),
        "generation": generation_of(results) if generates else None,
    }


def _next_position(config: RunConfig, results: Sequence[ItemResult], released: int) -> int:
    """It may be one of those that an earlier attempt measured ahead."""
    if config.driven:
        return max([config.first_position + released, *(r.position + 1 for r in results)])
    end, measured = config.pool_items + 1, {result.position for result in results}
    if len(results) >= config.items_to_ask:
        return end
    return next((p for p in range(config.first_position, end) if p not in measured), end)


def _finished(account: PassAccount) -> int:
    return account.started if account.finished is None else account.finished


def _close(log: ResultLog, agent: AgentClient, writer: ResultWriter | None) -> PassAccount | None:
    account: PassAccount | None = None
    with suppress(SealrunError, OSError):
        account = agent.call(PassCalls.close_pass, SCORED)
        while account and writer and (taken := len(log.results)) < _finished(account):
            if not (exchanges := collect(agent, SCORED, taken)):
                break
            log.append(writer.results(exchanges))
    return account


def outcome_of(config: RunConfig, stream: Stream) -> Outcome | None:
    """What the pass itself says about the attempt. None if something else cut it short."""
    if stream.sent_sha256 not in (None, stream.received_sha256):
        reason = "what the agent received is not what was sent"
        return Outcome(status="failed", fault="infrastructure", reason=reason)
    done, driven = stream.items.results, stream.driven
    if driven.ended == "graded" if driven else done >= config.items_to_ask:
        return Outcome(status="complete")
    if stream.stopped_by:
        is_in_order = config.concurrency == 1 and not driven
        last = f"item {config.positions()[done - 1]}" if is_in_order else f"{done:,} results"
        reason = f"stopped after {last}: {stream.stopped_by}"
        return Outcome(status="failed", fault="system", reason=reason)
    if driven and driven.ended:
        reason = "the harness ended without a result for every sample"
        if driven.met_a_failure:
            reason += ", after the system had failed or refused a request"
        fault: Fault = "system" if driven.met_a_failure else "infrastructure"
        return Outcome(status="failed", fault=fault, reason=reason)
    return None
