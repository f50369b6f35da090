"""What makes one run's requests those of another."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

from sealrun.protocols.openai.relayed import CHAT
from sealrun.tasks.harness import inside
from sealrun.tasks.harness.inside.messages import ITEM_HEADER, OUTPUT_HEADER, TOKENS_HEADER
from sealrun.tasks.harness.relay import query_of

DRAWS = """
import json, random, secrets, sys
import numpy as np
from inside.seeding import Scope, make_repeatable

now = None
make_repeatable(sys.argv[2], lambda: now)
found = {"loading": [random.random(), random.Random().random(), np.random.default_rng().random()]}
found["secret"] = secrets.token_hex()
shared = [random, random.Random(), np.random, np.random.default_rng()]
seeded = [random.Random(5), np.random.default_rng(5)]
scopes = {name: Scope(name) for name in "abc"}
for name, now in scopes.items():
    found[f"start {name}"] = [one.random() for one in seeded]
    now.has_waited = True
for name in sys.argv[1]:
    now = scopes[name]
    drawn = [one.random() for one in (*shared, *seeded, random.Random(), np.random.default_rng())]
    found.setdefault(name, []).extend([*drawn, random.gauss(), *random.sample(range(10**9), 2)])
for now in scopes.values():
    random.seed(7), np.random.seed(7)
for now in scopes.values():
    found.setdefault("own seeds", []).append([random.random(), np.random.rand()])
print(json.dumps(found))
"""


def draws(order, salt="one"):
    command = [sys.executable, "-c", DRAWS, order, salt]
    return json.loads(subprocess.check_output(command, cwd=Path(inside.__file__).parents[1]))


def test_chance_is_the_same_in_any_order_of_replies_and_given_seeds_hold():
    one, other = draws("aabbcc"), draws("cbabca")
    assert one.pop("secret") != other.pop("secret")
    assert one == other
    drawn = one["loading"] + one["a"] + one["b"] + one["c"]
    assert len(set(drawn)) == len(drawn)
    python, numpy = random.Random(5), np.random.default_rng(5)
    assert [one[f"start {name}"] for name in "abc"] == [
        [python.random(), numpy.random()] for _ in "abc"
    ]
    assert one["own seeds"] == [[random.Random(7).random(), np.random.RandomState(7).rand()]] * 3


def test_only_the_seeds_that_a_task_gives_can_be_known_without_the_salt():
    one, other = draws("abc"), draws("abc", "other")
    for name in ("loading", *"abc"):
        assert set(one[name]).isdisjoint(other[name])
    assert (one["start a"], one["own seeds"]) == (other["start a"], other["own seeds"])


def test_only_what_may_quote_a_tool_is_left_out_of_the_loose_key():
    def loose(party, *texts, headers=(ITEM_HEADER, OUTPUT_HEADER)):
        turns = zip(("user", "assistant", "user"), texts, strict=False)
        body = {"messages": [{"role": role, "content": text} for role, text in turns]}
        return query_of(party, CHAT, dict.fromkeys(headers, "1"), body).loose_key

    assert loose("judge", "0.1 s") == loose("judge", "0.2 s")
    assert loose("system", "Q", "A", "0.1 s") == loose("system", "Q", "A", "0.2 s")
    others = [("Q",), ("R",), ("Q", "A", "0.1 s"), ("Q", "B", "0.1 s")]
    assert len({loose("system", *texts) for texts in others}) == 4
    assert len({loose("judge", text, headers=[ITEM_HEADER]) for text in "AB"}) == 2


def query(party, token, answer="4"):
    text = f"[BEGIN SUBMISSION ({token})]\n{answer}\n[END SUBMISSION ({token})]"
    body = {"messages": [{"role": "user", "content": text}]}
    return query_of(party, CHAT, {TOKENS_HEADER: token}, body)


def test_a_judges_key_is_blind_to_the_prompts_token_alone():
    one, other = query("judge", "0123abcd"), query("judge", "4567cdef")
    assert (one.key, one.loose_key) == (other.key, other.loose_key)
    assert "0123abcd" in json.dumps(one.prompt.body)
    forged = {query("judge", "0123abcd", f"({token})").key for token in ("aaaa1111", "bbbb2222")}
    assert len(forged) == 2
    assert query("system", "0123abcd").key != query("system", "4567cdef").key
