"""Each fault of `jevcompat mock` is caught by the smoke gate, or cannot change a score."""

import socket
from contextlib import contextmanager

import pyrage
import pytest
from jevcompat import mock

from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.prompting import protocol_of
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.prompts import Question
from sealrun.runners.agent.timing.client import Client
from sealrun.tasks.jevbench.items import DecisionItem
from tests.lab import CHECKOUT, make_items
from tests.pools import decision_pool

SERVE = {"command": ["mock"], "port": 8000, "model": "jev-latest"}
ROW = Row.model_validate({"serve": SERVE})
CAUGHT = """wrong-route xssi-200 reject-jev-latest boolean-type nan noul-range no-usage float-usage
nfd-keys choice-key-case choice-sum score-sum score-keys-1-based cap-64 cap-5-levels
reject-array-state string-only-text noul-two-sided no-null-description"""
# These salt the answers with something that is the same in every request of ours.
CONSTANT = ("id-leaks", "batch-leaks", "order-leaks")


@pytest.fixture(scope="module")
def items():
    asked = [
        (["One", "Two"], synthetic.noul(1)),
        ({"day": 3}, synthetic.choice_beyond_ascii(3)),
        ("Bare", Question(type="choice", instructions={"do": "it"}, criteria={"a": None, "b": []})),
        ("Many", synthetic.choice(77)),
        ("Fine", synthetic.score(10)),
    ]
    unusual = [
        DecisionItem(id=str(n), state=s, question=q, labels=q.labels)
        for n, (s, q) in enumerate(asked)
    ]
    return [*map(DecisionItem.model_validate, make_items(6)), *unusual]


@pytest.fixture(scope="module")
def pool(items, tmp_path_factory):
    key = tmp_path_factory.mktemp("pool") / "key"
    key.write_text(str(pyrage.x25519.Identity.generate().to_public()))
    return decision_pool(key.with_name("pool"), items, key).record


@contextmanager
def asking(*faults):
    with mock.Running(mock.MockConfig(faults=frozenset(faults))) as running:
        client = Client(lambda: socket.create_connection(running.server.server_address), 1, "c")
        yield lambda requests: [
            client.request("POST", "/v1/systemone", r.body, 30) for r in requests
        ]
        # Wakes its loop, which otherwise looks for the end twice a second.
        running.server.socket.shutdown(socket.SHUT_RDWR)


def replies(ask, items):
    requests = [protocol_of(ROW).request(item.prompt) for item in items]
    return [
        r.parsed(protocol_of(ROW).parser, e) for r, e in zip(requests, ask(requests), strict=True)
    ]


@pytest.mark.parametrize("fault", mock.FAULTS)
def test_a_fault_is_caught_or_changes_nothing(fault, items, pool):
    assert f"`{fault}`" in (CHECKOUT / "docs" / "systemone.md").read_text()
    with asking(fault) as ask, asking() as ask_clean:
        failed = [
            check.name
            for check in protocol_of(ROW, pool).gates.smoke_checks(ask, None)
            if not check.passed
        ]
        assert bool(failed) == (fault in CAUGHT.split()), failed
        if not failed:
            found = replies(ask, items)
            assert {parsed.outcome for parsed in found} == {"answered"}
            expected = (
                replies(ask, items[::-1])[::-1] if fault in CONSTANT else replies(ask_clean, items)
            )
            if fault == "extra-answer":  # It truly makes more output, and says so.
                found, expected = ([v.probabilities for v in each] for each in (found, expected))
            assert found == expected


def test_a_row_can_declare_a_form_that_it_refuses(pool):
    with asking("reject-array-state") as ask:
        (failed, *_) = [
            check
            for check in protocol_of(ROW, pool).gates.smoke_checks(ask, None)
            if not check.passed
        ]
        assert 'refused_forms = ["array-state"]' in failed.mend
        declared = Row.model_validate({"serve": SERVE, "refused_forms": ["array-state"]})
        assert all(
            check.passed for check in protocol_of(declared, pool).gates.smoke_checks(ask, None)
        )
