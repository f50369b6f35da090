"""Synthetic requests ask for what the pool holds and no more, and assets are sent."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pyrage
import pytest
from typesafe_sdk._schemas.models import SystemOneRequest

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.groups import groups_of
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.grader import Grading, Reply
from sealrun.orchestrator.prompting import protocol_of
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.servers import _systemone
from sealrun.runners.agent.timing.client import Client
from sealrun.tasks.jevbench.grading import JevBenchGrader
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.reading import require_described
from tests.orchestrator.results.made import PROFILE, result
from tests.pools import decision_pool

ROW = Row.model_validate({"serve": {"command": ["x"], "port": 8000}})
PROTOCOL = protocol_of(ROW)
PHOTO = {"photo": {"type": "image", "format": "png", "data_base64": "AAAA" * 20_000}}
ADDED = {"level_counts", "noul_sides", "non_ascii_labels", "forms_of_every_item", "asset_sizes"}


class Even(BaseHTTPRequestHandler):
    """Finds every label as likely, and looks at no image."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(request)
        question = request["questions"]["decision"]
        answer, criteria = _systemone.noul_answer(0.5), list(question.get("criteria", ()))
        if question["type"] != "noul":
            make = getattr(_systemone, f"{question['type']}_answer")
            answer = make(criteria, [1 / len(criteria)] * len(criteria))
        usage = {"input_tokens": len(str(request["state"])), "output_tokens": 0}
        body = json.dumps({"answers": {"decision": answer}, "usage": usage}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + body)


@pytest.fixture
def asked():
    """The checks, and every request of the smoke gate, the time gate, the hold and `probe`."""

    def asked(pool):
        client = Client(lambda: socket.create_connection(server.server_address), 1, "c")

        def ask(requests):
            return [client.request("POST", "/v1/systemone", r.body, 30) for r in requests]

        protocol = protocol_of(ROW, pool)
        checks = protocol.gates.smoke_checks(ask, None) + protocol.gates.probe(ask, Mock())
        ask([*protocol.gates.warm_up(), protocol.gates.synthetic("Ticket")])
        ask(protocol.gates.timed_requests(pool.sizes[0], 500, 4))
        assert [check.name for check in checks if not check.passed] == []
        return {check.name: check for check in checks}, server.seen

    with ThreadingHTTPServer(("127.0.0.1", 0), Even) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def items_of(*questions, **more):
    more = {"state": ["s"], "assets": None} | more
    return [
        DecisionItem(id=str(n), question=q, labels=q.labels, **more)
        for n, q in enumerate(questions)
    ]


@pytest.fixture
def seal(tmp_path):
    (key := tmp_path / "key").write_text(str(pyrage.x25519.Identity.generate().to_public()))
    return lambda items, **more: decision_pool(tmp_path / "pool", items, key, **more)


def shape(question):
    labels = question.get("criteria") or ()
    return question["type"], len(labels), all(map(str.isascii, labels))


@pytest.mark.parametrize(
    "questions",
    [
        [synthetic.score(3), synthetic.score(6)],
        [synthetic.choice(5), synthetic.choice(40)],
        [synthetic.choice(2), synthetic.choice_beyond_ascii(2), synthetic.noul()],
        [synthetic.noul(2)],
    ],
)
def test_all_that_the_pool_holds_is_asked_and_nothing_else(asked, seal, questions):
    _, seen = asked(seal(items_of(*questions)).record)
    assert {shape(r["questions"]["decision"]) for r in seen} == {shape(q.wire()) for q in questions}
    assert {type(request["state"]) for request in seen} == {list}


def test_a_record_of_version_1_gets_every_level(asked, seal):
    record = seal(items_of(synthetic.score(3))).record
    old = record.model_dump(exclude={"version", "task", "description"})
    old |= {key: value for key, value in record.description.items() if key not in ADDED}
    checks, seen = asked(PoolRecord.model_validate(old))
    assert {len(r["questions"]["decision"]["criteria"]) for r in seen} == set(range(2, 11))
    assert checks["noul-in-range"].detail == "not tried: the pool has no noul items"


def test_assets_are_sent_and_tried(asked, seal):
    items = items_of(synthetic.noul(), assets=PHOTO)
    assert json.loads(PROTOCOL.request(items[0].prompt).body)["assets"] == PHOTO
    pool = seal(items).record
    checks, seen = asked(pool)
    images = [SystemOneRequest.model_validate(r).assets["photo"].data_base64 for r in seen]
    assert all(base64.b64decode(image).startswith(b"\x89PNG") for image in images)
    assert any(78_000 < len(image) < 82_000 for image in images)
    assert checks["answers-every-type"].evidence["likely_ignores_assets"]
    assert pool.long_positions == []


def test_a_pool_whose_record_lacks_its_assets_is_not_sent(seal):
    pool = seal(items := items_of(synthetic.noul(), assets=PHOTO))
    old = pool.record.replace(version=1)
    require_described(pool.folder, old, items)
    with pytest.raises(BadInput, match="have assets"):
        require_described(
            pool.folder, old.replace(description=old.description | {"forms": []}), items
        )


def test_excluded_items_keep_their_groups_and_get_no_grade(seal):
    more = {"expected": "yes", "family": "tax", "language": "de"}
    items = items_of(*[synthetic.noul()] * 2, provenance={"exclude_reason": None}, **more)
    items += items_of(synthetic.noul(), provenance={"exclude_reason": "unclear"}, **more)
    results = [result(n, {"no": 0.0, "yes": 1.0}, 0.1) for n in (1, 2, 3)]
    pool = seal(items, by=["language"]).record
    replies = [Reply(True, one, PROTOCOL) for one in results]
    grader = JevBenchGrader(Grading(pool, PROTOCOL, PROFILE))
    grades = grader.grade_all(zip(items, replies, strict=True))
    assert [grade and grade["valid"] for grade in grades] == [True, True, None]
    assert set(groups_of(items, pool.breakdowns)) == {(("family", "tax"), ("language", "de"))}
