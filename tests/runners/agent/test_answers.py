"""What counts as a valid answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealrun.protocols.systemone.parsing.parser import SystemOneParser
from sealrun.protocols.systemone.tables import Mapping

LABELS = {"noul": ["no", "yes"], "choice": ["b", "a"], "score": ["0", "1"]}


def parsed(kind, fields, usage="null", **mapping):
    body = f'{{"answers": {{"decision": {{"type": "{kind}", {fields}}}}}, "usage": {usage}}}'
    return SystemOneParser(Mapping(**mapping).model_dump(), []).parse(
        200, body.encode(), {"kind": kind, "labels": LABELS[kind]}
    )


def choice(b, a):
    return parsed("choice", f'"choice": "b", "probabilities": {{"b": {b}, "a": {a}}}')


@pytest.mark.parametrize(
    ("a", "outcome", "rescaled"),
    [
        (0.401, "answered", False),
        (0.4011, "answered", True),
        (0.42, "answered", True),
        (0.38, "answered", True),
        (0.4201, "failed", False),
        (0.379, "failed", False),
    ],
)
def test_the_tolerances_of_the_sum(a, outcome, rescaled):
    found = choice(0.6, a)
    assert (found.outcome, found.rescaled, found.as_returned) == (
        outcome,
        rescaled,
        {"b": 0.6, "a": a},
    )
    assert not rescaled or sum(found.probabilities.values()) == pytest.approx(1)


def test_the_prediction_is_the_largest_and_a_tie_goes_to_the_label_that_sorts_first():
    assert [choice(*pair).prediction for pair in ((0.6, 0.4), (0.4, 0.6), (0.5, 0.5))] == [
        "b",
        "a",
        "a",
    ]


@pytest.mark.parametrize(
    "value", ["true", '"1"', "NaN", "1e999", "-0.1", "null", "9" * 5000, "[1]"]
)
def test_a_probability_is_a_finite_number_in_range(value):
    assert {choice(value, 0).outcome, parsed("noul", f'"noul": {value}').outcome} == {"failed"}


@pytest.mark.parametrize(
    ("kind", "fields", "mapping"),
    [
        ("noul", '"noul": 0, "noul": 1', {}),
        ("noul", '"noul": 1', {"noul_field": "p_yes"}),
        ("noul", '"noul": 1, "p_yes": 0', {"noul_field": "p_yes"}),
        ("choice", '"choice": "c", "probabilities": {"a": 1, "b": 0}', {}),
        ("choice", '"choice": "a", "probabilities": {"a": 1}', {}),
        ("choice", '"choice": "a", "probabilities": {"a": 1, "b": 0, "c": 0}', {}),
        ("score", '"probabilities": {"0": 1, "1": 0}', {"score_keys": "one-based"}),
        ("score", '"probabilities": {"0": 1, "1": 0}', {"score_probabilities": "list"}),
        ("score", '"probabilities": [1, 0, 0]', {"score_probabilities": "list"}),
    ],
)
def test_what_does_not_fit_is_invalid_and_never_guessed_at(kind, fields, mapping):
    assert parsed(kind, fields, **mapping).error.startswith("invalid")


@pytest.mark.parametrize("count", ["-1", "1.5", "true", '"3"'])
def test_bad_usage_is_dropped_and_the_answer_stands(count):
    found = parsed("noul", '"noul": 1', f'{{"input_tokens": {count}, "output_tokens": 0}}')
    assert (found.outcome, found.usage) == ("answered", None)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["a", "b", "zq"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab01"), inner),
)


@given(kind=st.sampled_from(list(LABELS)), value=ANYTHING, picked=ANYTHING)
def test_any_reply_gets_a_verdict_that_does_not_quote_it(kind, value, picked):
    fields = json.dumps({"noul": value, "probabilities": value, "choice": picked})[1:-1]
    found = parsed(kind, fields)
    assert "zq" not in (found.error or "")
    assert found.outcome == "failed" or list(found.probabilities) == LABELS[kind]
