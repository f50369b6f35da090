"""What the timer adds to the time to the first token."""

import shutil
import statistics

from benchmarks.rig import HERE, Figure, peers_of
from benchmarks.timer import RAW
from tests.conformance.parts import packages, weights_of

PEERS, COUNT = ("aiperf", "openai"), 500


def first_token(bench):
    items = [{"input": f"Go on, {n}."} for n in range(COUNT)]
    bench.seal(items, "items", "--public", "--scorer=none", "--max-tokens=16")
    sources = {"clients": packages(HERE / "chat-clients.txt"), "base": "tokenizer"}
    tables = "".join(f'[[weights]]\nname = "{n}"\npath = "{path}"\n' for n, path in sources.items())
    row = bench.chat_system("stream", "chat_server.py", 0.02, COUNT, *PEERS, RAW, tables=tables)
    # aiperf makes its prompts with a tokenizer.
    (row / "tokenizer").mkdir()
    for name, file in weights_of("demo-chat").items():
        if name.endswith(".json"):
            shutil.copy(file, row / "tokenizer" / name.rpartition("/")[2])
    attempt = bench.timed("measure", "stream").attempt
    peers = peers_of(attempt)
    ours = statistics.median(line["first_token_s"] for line in attempt.raw) * 1e3
    raw, *others = (statistics.median(peers[name]) / 1e6 for name in (RAW, *PEERS))
    beside = ", ".join(f"{name} {ms:.3f}" for name, ms in zip(PEERS, others, strict=True))
    yield Figure(
        "p50 to a first token that takes 20 ms",
        f"{ours:.3f} ms",
        f"raw socket {raw:.3f} ms; {beside}",
        ours / raw,
        "within 1%, and nearer than every peer",
        abs(ours / raw - 1) < 0.01 and all(abs(ours - raw) < abs(ms - raw) for ms in others),
    )
