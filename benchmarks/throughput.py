"""`sealrun throughput`, beside a plateau that is known, and beside aiperf on a real server."""

import json

from benchmarks.at_once import TOKEN_S, TOKENS
from benchmarks.rig import HERE, Figure
from sealrun.orchestrator.rows import read_row
from tests.conformance.chat import ROW, on_llama
from tests.conformance.parts import packages, run_cut_off, weights_of

_PROMPT = "The parcel came late again, and its box was wet. Tell the sender about parcel {}."


def _seal(bench, most_tokens):
    """The requests of a throughput pass are sized like a pool's."""
    items = [{"input": _PROMPT.format(number)} for number in range(24)]
    bench.seal(items, "items", "--public", "--scorer=none", f"--max-tokens={most_tokens}")


def _throughput(bench, row):
    ran = bench.timed("throughput", row, "--pool=items", "--sandbox=bubblewrap")
    return json.loads(ran.output)["throughput"]


def _beside(measure, found, peer, requests_per_s, tokens_per_s):
    ratios = found["requests_per_s"] / requests_per_s, found["tokens_per_s"] / tokens_per_s
    worst = max(ratios, key=lambda ratio: abs(ratio - 1))
    no_plateau = "" if found["plateau"] else f"; no plateau ({found['stopped_by']})"
    return Figure(
        measure,
        f"{found['requests_per_s']:.4g} requests/s and {found['tokens_per_s']:,.0f} tokens/s, "
        f"with {found['at_once']} at once{no_plateau}",
        f"{peer} {requests_per_s:.4g} and {tokens_per_s:,.0f}",
        worst,
        "within 5%",
        found["plateau"] and abs(worst - 1) <= 0.05,
    )


def plateau(bench):
    """Two of the plateaus begin between two steps of a doubling load."""
    _seal(bench, 4 * TOKENS)
    for slots, lengths in ((6, "even"), (48, "uneven"), (128, "even")):
        bench.chat_system(row := f"slots-{slots}", "slot_server.py", slots, TOKEN_S, lengths)
        found, known = _throughput(bench, row), slots / (TOKENS * TOKEN_S)
        tokens = known * (found["request"]["reported_input_tokens"] + TOKENS)
        measure = f"The plateau of a server with {slots} slots and replies of {lengths} length"
        yield _beside(measure, found, "by its schedule", known, tokens)


def plateau_llama(bench):
    _seal(bench, 16)
    row, out = bench.root / "rows/llama", bench.root.parent / "out"
    mounts, _ = on_llama(row, slots=4)
    found, serve = _throughput(bench, "llama"), read_row(row / "row.toml").serve
    sizes = [found["request"][f"reported_{side}_tokens"] for side in ("input", "output")]
    mounts |= {"/clients": packages(HERE / "chat-clients.txt")} | weights_of(ROW)
    arguments = map(str, [found["at_once"], *map(round, sizes), *serve.command])
    out.mkdir()
    run_cut_off(HERE / "system/load_peer.py", arguments, mounts, out, serve.env)
    peer = json.loads((out / "aiperf/profile_export_aiperf.json").read_text())
    theirs = [peer[f"{side}_sequence_length"]["avg"] for side in ("input", "output")]
    rate, of = peer["request_throughput"]["avg"], "with {:.0f} tokens in and {:.0f} out".format
    measure = f"The plateau of `llama-server --parallel 4`, {of(*sizes)}"
    yield _beside(measure, found, f"aiperf, {of(*theirs)}:", rate, rate * sum(theirs))
