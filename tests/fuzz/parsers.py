"""Fuzz targets that take bytes as they come. Each asserts what must hold for any input."""

import json
import math
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.listings import check_against
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.model_manifest import ModelManifest
from sealrun.manifests.inputs.prices import PriceTable
from sealrun.manifests.inputs.row import Row, WeightSource
from sealrun.manifests.inputs.settings import Settings
from sealrun.manifests.io.files import pretty_json, read_text
from sealrun.manifests.io.parsing import load_json, load_toml
from sealrun.orchestrator.commands.pin_from import read_listing
from sealrun.orchestrator.rows import read_row
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from sealrun.protocols.systemone.prompts import Decision
from sealrun.protocols.systemone.tables import Mapping
from sealrun.runners.agent.timing.client import Client
from sealrun.runners.agent.wire import frames
from tests.lab import CHECKOUT, make_items
from tests.manifests.test_imports import PINS, bundle, listing, statement
from tests.parts.chat_server import event, events
from tests.pools import read_items

ROWS = CHECKOUT / "manifests" / "bundled" / "rows"
# It stands in the seeds where a system could put an item's text.
MARK = "zq-mark"
LABELS = {"noul": ["no", "yes"], "choice": ["a", "b"], "score": ["0", "1"]}
PARSERS = [
    SystemOneParser(Mapping(**mapping).model_dump(), [{"status": 400, "text": "long"}])
    for mapping in (
        {},
        {"score_keys": "one-based", "usage": "absent"},
        {"score_probabilities": "list", "noul_field": "p_yes"},
    )
]


@dataclass(frozen=True)
class Target:
    run: Callable[[bytes], None]
    seeds: list[bytes]


def reply(data):
    for parser in PARSERS:
        assert (
            parser.parse(400, data, {"kind": "noul", "labels": LABELS["noul"]}).outcome
            != "answered"
        )
        for kind, labels in LABELS.items():
            parsed = parser.parse(200, data, {"kind": kind, "labels": labels})
            assert MARK not in (parsed.error or "")
            # It must be fit to be written to raw.jsonl.
            json.dumps(asdict(parsed), allow_nan=False)
            assert all(type(n) is int and n >= 0 for n in (parsed.usage or {}).values())
            if parsed.outcome == "answered":
                assert list(parsed.probabilities) == labels
                assert all(0 <= p <= 1 for p in parsed.probabilities.values())
                assert math.isclose(sum(parsed.probabilities.values()), 1, abs_tol=0.0011)
            else:
                assert (parsed.outcome, parsed.prediction) == ("failed", None)


def chat_stream(data):
    for source in (None, "json", "logprobs"):
        parser, shape = ChatParser([], source), {"labels": LABELS["choice"]}
        assert parser.parse(400, data, shape).outcome != "answered"
        parsed = parser.parse(200, data, shape)
        stored = replace(parsed, kept=None, first_token_at=None, text="")
        assert MARK not in json.dumps(asdict(stored), allow_nan=False)
        assert 0 <= (parsed.first_token_at or 0) <= len(data)
        if parsed.kept:
            again = replace(parser.parse(200, parsed.kept, shape), pieces=parsed.pieces)
            assert again == replace(parsed, first_token_at=None)
        else:
            assert parsed.outcome != "answered" or parsed.ending == "cut-off"
            assert parsed.ending or parsed.outcome == "refused"
        if parsed.probabilities:
            assert math.isclose(sum(parsed.probabilities.values()), 1, abs_tol=0.0011)


def _chat_seeds():
    top = [{"token": "A", "logprob": -0.5}, {"token": MARK, "logprob": -1}]
    choice = {"delta": {"content": "A"}, "logprobs": {"content": [{"top_logprobs": top}]}}
    return [
        b"".join(events({"max_tokens": 9}, f"{MARK} \u00e9", "thinks", ["cached"])),
        b"".join(events({"max_tokens": 9}, '<think>x</think>{"a": 0.6, "b": 0.4}')),
        event(choices=[choice | {"finish_reason": "length"}]).replace(b"\n", b"\r\n"),
        event(error={"message": f"maximum context length {MARK}"}),
        json.dumps({"choices": [{"message": {"content": MARK}}]}).encode(),
    ]


def _serve_once(listener, data):
    with listener.accept()[0] as connection, suppress(OSError):
        request = b""
        while not request.endswith(b"{}") and (more := connection.recv(2**16)):
            request += more
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def http(listener, data):
    server = threading.Thread(target=_serve_once, args=(listener, data), daemon=True)
    server.start()
    with closing(
        Client(lambda: socket.create_connection(listener.getsockname()), 1, "c")
    ) as client:
        exchange = client.request("POST", "/", b"{}", 20)
    server.join()
    if exchange.error:
        assert exchange.error != "timeout"
        assert MARK not in exchange.error
        assert (exchange.status, exchange.body) == (None, b"")
    else:
        assert 200 <= exchange.status < 600
        assert str(exchange.status).encode() in data
        assert len(exchange.body) < len(data)
        assert exchange.span_ns > 0


def _receive(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        return frames.receive(ours)


def frame(data):
    try:
        header, blob = _receive(data)
    except ConnectionError:
        return
    again, same_blob = _receive(frames.encode(header, blob))
    assert (type(header), json.dumps(again), same_blob) == (dict, json.dumps(header), blob)
    assert blob in data


def items(path):
    """What is taken is sealed in a form that reads the same, and is sent as the file has it."""
    found = read_items([path])
    exact = json.JSONDecoder(parse_float=str, parse_int=str)
    text = read_text(path)
    first = exact.raw_decode(text, text.index("{"))[0] if text.lstrip("[ \n")[0] == "{" else {}
    if first.get("state") is not None and isinstance(first.get("question"), dict):
        request = exact.decode(Decision(found[0].state, found[0].question).body("m").decode())
        assert json.dumps(request["state"]) == json.dumps(first["state"])
    sealed = [item.line() for item in found]
    path.write_bytes(b"".join(sealed))
    assert [item.line() for item in read_items([path])] == sealed


def row(path):
    """An attempt stores its row as JSON, and must be able to read that back."""
    stored = pretty_json(read_row(path).published())
    path.write_bytes(stored)
    try:
        assert pretty_json(load_json(path, Row, hint="-").published()) == stored
    except BadInput as error:
        raise AssertionError("the stored row cannot be read") from error


def settings(path):
    budget = load_toml(path, Settings, hint="-").budget
    assert Decimal(budget.model_dump(mode="json")["total_usd"]) == budget.total_usd >= 0


def prices(path):
    table = PriceTable.load(path)
    assert PriceTable.model_validate(json.loads(table.stored())).sha256 == table.sha256


def manifest(path):
    for snapshot in load_json(path, ModelManifest, hint="-").snapshots:
        for file in snapshot.files:
            assert not {"/", ".."} & set(Path(file.path).parts)


def lock(path):
    for package in Lock.load(path).packages_for("3.11", "aarch64"):
        assert package.requirement.url is None
        assert package.hashes


def checksums(path):
    found = read_listing(path)
    check_against(found, WeightSource(name="base", path="."), PINS)
    assert {pin.sha256 for pin in PINS} <= set(found.hashes.values())


def _from_file(check, path, data):
    path.write_bytes(data)
    try:
        check(path)
    except BadInput as error:
        assert str(path) in error.place
        assert error.mend


def _answer(**fields):
    usage = {"input_tokens": 3, "output_tokens": 0}
    return json.dumps({"model": MARK, "answers": {"decision": fields}, "usage": usage}).encode()


def parser_targets(scratch, listener):
    def of_file(check, *seeds):
        seeds = [seed.read_text() if isinstance(seed, Path) else seed for seed in seeds]
        return Target(partial(_from_file, check, scratch / "input"), [s.encode() for s in seeds])

    ok, mark = b"HTTP/1.1 200 OK\r\n", MARK.encode()
    records = make_items(3, {1: "\u00e9\u2028"})
    records[0]["state"] = {"z": [1.5, None, True], "a": {"b": -1}}
    gold = '\n{"id": "zq-id-1", "expected": true}'
    signed = of_file(checksums, json.dumps(statement()))
    return {
        "reply": Target(
            reply,
            [
                _answer(type="noul", noul=0.25),
                _answer(type="noul", p_yes=MARK),
                _answer(type="choice", choice="a", probabilities={"a": 0.61, "b": 0.4}),
                _answer(type="choice", choice=MARK, probabilities={MARK: 1}),
                _answer(type="score", probabilities={"0": 1, "1": 0}),
                _answer(type="score", probabilities=[0.5, 0.5]),
            ],
        ),
        "chat-stream": Target(chat_stream, _chat_seeds()),
        "http": Target(
            partial(http, listener),
            [
                ok + b"Content-Length: 7\r\nConnection: close\r\n\r\n" + mark,
                ok + b"Transfer-Encoding: chunked\r\n\r\n7;x=y\r\n%b\r\n0\r\nA: 1\r\n\r\n" % mark,
                ok + b"Content-Type: text/event-stream\r\n\r\ndata: %b\n\n" % mark,
                b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 422 %b\r\n\r\n{}" % mark,
            ],
        ),
        "frame": Target(frame, [frames.encode({"n": 1, "sizes": [2, 1.5]}, b"abc")]),
        "items": of_file(items, "\n".join(map(json.dumps, records)) + gold, json.dumps(records)),
        "row": of_file(row, *sorted(ROWS.glob("*/row.toml"))),
        "settings": of_file(
            settings,
            'id = "0123abcd"\n[budget]\ntotal_usd = 2.5\n[nodes.a]\nkind = "verda"\n'
            'api_url = "https://a.invalid"\npoll = "1m3s"\n[nodes.b]\nkind = "ssh"\nhost = "b"\n',
        ),
        "prices": of_file(prices, PriceTable.bundled_file()),
        "manifest": of_file(manifest, ROWS / "demo" / "MODEL_MANIFEST.json"),
        "lock": of_file(lock, ROWS / "demo" / "requirements.lock"),
        "listing": of_file(
            checksums,
            listing(),
            listing(form="SHA256 (a/{path}) = {hash}\n"),
            bundle(signed.seeds[0]),
        ),
        # Changes are made inside the Base64, which few would otherwise get through.
        "model-signature": Target(lambda data: signed.run(bundle(data).encode()), signed.seeds),
    }
