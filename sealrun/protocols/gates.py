"""What the protocols' gates share: made-up text, and what to say when a server rejects it."""

import random
import re
import secrets
import struct
import zlib

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import AnyProtocol, Call, Sample
from sealrun.orchestrator.gates.checks import (
    READ_THE_LOG,
    Fix,
    as_refusal,
    check,
    how_to_waive,
    toml,
)
from sealrun.runners.agent.timing.client import Exchange

WORDS = """
    the a parcel ticket garden winter market window river morning letter station bridge
    kitchen harbour was is left near under after before opens closed waits carries small quiet
    late bright heavy and but then while with from friend driver teacher coffee paper road
""".split()  # noqa: SIM905
_UNKNOWN = rb"(not[ _]?found|not exist|unknown|invalid|not a valid|no such|not (served|supported))"
_NO_SUCH_MODEL = re.compile(
    rb"\b(model|deployment)[^\n]{0,80}%b|%b[ _](model|deployment)" % (_UNKNOWN, _UNKNOWN), re.I
)
_NO_SUCH_ROUTE = (404, 405)
# It might take the system down, and then nothing could be measured.
LONG_INPUT_WAIVED = check("survives-long-input", [], "not tried: it is waived", tried=False)


class Filler:
    """No two texts are alike, so a cache cannot help a system."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)

    def text(self, size: int) -> str:
        return " ".join(self._random.choices(WORDS, k=size // 2 + 1))[:size]


def png(side: int, source: random.Random) -> bytes:
    """Noise, which keeps its size when it is compressed."""
    rows = b"".join(b"\0" + source.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def nonce() -> str:
    """To begin a text with, so that no cache of prefixes knows it."""
    return secrets.token_hex(5)


def problem(protocol: AnyProtocol, failed: int, sent: int, why: str | None) -> str:
    return f"{failed} of {sent} requests to POST {protocol.path} failed; the first: {why}"


def hint(row: Row, exchange: Exchange) -> str:
    table = "[api]" if row.api else "[serve]"
    if _NO_SUCH_MODEL.search(exchange.body):
        return f"The server has no model {row.model!r}. Correct `model` under {table}."
    if exchange.status in _NO_SUCH_ROUTE:
        first = f"Check {'`url` and ' if row.api else ''}`model` under {table}."
        return f'{first} If the server has another route, declare route = "/..." under [mapping].'
    return "Correct the row as the reply says." if row.api else READ_THE_LOG


def long_input_fix(long: Sample, otherwise: str) -> Fix:
    status = long.exchange.status
    hint, lines = otherwise, as_refusal(status, long.request.body, long.exchange.body)
    if lines:
        hint = f'If that is its refusal, add [[refusals]] with status = {status} and text = "...".'
    advice = f"{otherwise} If that is its refusal, declare it." if lines else ""
    return Fix(f"{hint} {how_to_waive('survives-long-input')}", lines, advice)


def with_what_it_serves(
    checks: list[Check], protocol: AnyProtocol, call: Call | None
) -> list[Check]:
    """Where a server knows no such model or route, the fix names one that it does know."""
    first, row = checks[0], protocol.row
    if first.passed or not (call and (exchange := first.evidence.get("exchange"))) or row.services:
        return checks
    lines = ""
    if exchange["status"] in range(400, 500) and _NO_SUCH_MODEL.search(exchange["reply"].encode()):
        listed = call(row.port, "GET", f"{protocol.route.partition('/v1/')[0]}/v1/models", b"")
        for name in re.findall(rb'"id": ?"([\w./:@+-]{1,200})"', listed.body)[:1]:
            lines = toml("[serve]", model=name.decode()) if name.decode() != row.model else ""
    elif exchange["status"] in _NO_SUCH_ROUTE:
        own = rb'"(/[\w./-]{1,200})": ?\{\s*"post"'
        posts = re.findall(own, call(row.port, "GET", "/openapi.json", b"").body)
        request, usual = protocol.gates.synthetic("Is this the route?"), protocol.route
        for route in [usual.removeprefix("/v1"), f"/api{usual}", *map(bytes.decode, posts[:5])]:
            reply = call(row.port, "POST", route, request.body)
            if request.parsed(protocol.parser, reply).outcome == "answered":
                lines = toml("[mapping]", route=route)
                break
    if not lines:
        return checks
    table, line = lines.split("\n")
    advice = f"The server has another {line.split()[0]}."
    evidence = first.evidence | {"toml": lines, "advice": advice}
    return [
        first.replace(mend=f"{advice} Set {line} under {table}.", evidence=evidence),
        *checks[1:],
    ]
