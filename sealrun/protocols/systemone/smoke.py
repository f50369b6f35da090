"""The smoke gate: does the system speak the protocol? Synthetic requests only."""

import json
from collections.abc import Callable
from functools import partial

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.item_format import LARGEST_REQUEST
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import Ask, Protocol, Sample, sample
from sealrun.orchestrator.gates.checks import Fix, Rules, check, how_to_waive, rule, toml
from sealrun.protocols import gates
from sealrun.protocols.systemone import synthetic
from sealrun.protocols.systemone.parsing import parser as answers
from sealrun.protocols.systemone.prompts import Decision, Question
from sealrun.protocols.systemone.tables import Probe, SystemOneTables
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import (
    LOOSE_SUM,
    STRICT_SUM,
    Invalid,
    ResponseParser,
    parse_reply,
    total_of,
)
from sealrun.runners.client.requests import Synthetic

_MOST_OPTION_COUNTS = 12
# Each departure that a mapping can meet. One is suggested only if it would pass the check.
_DEPARTURES = (
    {"score_keys": "one-based", "score_probabilities": "object"},
    {"score_keys": "zero-based", "score_probabilities": "object"},
    {"score_keys": "zero-based", "score_probabilities": "list"},
    {"noul_field": "p_yes"},
    {"noul_field": "noul"},
    {"usage": "absent"},
    {"usage": "reported"},
)
_THEIRS = "No mapping meets this; the server must change."


def reply_of(sample: Sample) -> Json:
    if sample.exchange.status != 200:
        raise Invalid(sample.exchange.error or f"status {sample.exchange.status}")
    return parse_reply(sample.exchange.body)


def answer_of(sample: Sample) -> Json:
    return answers.answer_of(reply_of(sample), sample.request.shape["kind"])


def _keys(sample: Sample, mapping: dict[str, str]) -> object:
    return answers.by_label(answer_of(sample), mapping=mapping, **sample.request.shape)


def _sum(sample: Sample, _: object) -> object:
    """Whatever the keys are, so that one fault fails one check."""
    given = answer_of(sample).get("probabilities")
    if not isinstance(given, dict | list):
        raise Invalid("the answer has no `probabilities`")
    return total_of(list(given.values() if isinstance(given, dict) else given))


_ALL, _ANSWERS = ("noul", "choice", "score"), "answers-every-type"
# For each check: the types of request that it looks at, and what must not raise Invalid.
_TESTS: dict[str, tuple[tuple[str, ...], Callable[[Sample, dict[str, str]], object]]] = {
    _ANSWERS: (_ALL, lambda sample, _: answer_of(sample)),
    "noul-in-range": (
        ("noul",),
        lambda sample, mapping: answers.noul_of(answer_of(sample), mapping),
    ),
    "choice-is-a-label": (
        ("choice",),
        lambda sample, _: answers.check_choice(answer_of(sample), sample.request.shape["labels"]),
    ),
    "choice-keys-are-labels": (("choice",), _keys),
    "score-keys-are-indices": (("score",), _keys),
    "probabilities-sum-to-one": (("choice", "score"), _sum),
    "usage-is-reported": (
        _ALL,
        lambda sample, mapping: answers.usage_of(reply_of(sample), mapping),
    ),
}


def rules(row: Row) -> Rules:
    """Each check as the row's mapping leaves it."""
    tables = SystemOneTables.of(row)
    mapping = tables.mapping
    score_keys = {"zero-based": '"0" to "n-1"', "one-based": '"1" to "n"'}[mapping.score_keys]
    refusals = "".join(f", or {r.status} with {r.text!r}" for r in row.refusals)
    # Version 1 asked for every type and size, whatever the pool held.
    fitted = partial(rule, version=2)
    rules = {
        "answers-every-type": fitted(
            f"POST {mapping.route} gives each type in the pool a 200 and its type of answer"
            + "".join(f", but for the form {form}" for form in tables.refused_forms),
            route=mapping.route,
            refused_forms=list(tables.refused_forms),
        ),
        "noul-in-range": fitted(
            f"{mapping.noul_field} is a number in [0, 1]", field=mapping.noul_field
        ),
        "choice-is-a-label": fitted("choice is one of the options"),
        "choice-keys-are-labels": fitted("the keys are exactly the options, as the pool has them"),
        "score-keys-are-indices": fitted(
            "the probabilities are a list of n"
            if mapping.score_probabilities == "list"
            else f"the keys are exactly {score_keys}",
            keys=mapping.score_keys,
            probabilities=mapping.score_probabilities,
        ),
        "probabilities-sum-to-one": fitted(
            f"each is in [0, 1], and their sum within {LOOSE_SUM} of 1; beyond "
            f"{STRICT_SUM} they are rescaled",
            loose=LOOSE_SUM,
            strict=STRICT_SUM,
        ),
        "usage-is-reported": fitted(
            "there is no usage"
            if mapping.usage == "absent"
            else "both counts are whole numbers from 0 to a billion",
            usage=mapping.usage,
        ),
        "survives-long-input": fitted(
            "an input as long as the pool's longest is answered or refused "
            f"(422{refusals}), and the next request is answered",
            refusals=[refusal.model_dump() for refusal in row.refusals],
        ),
    }
    if row.function and mapping.usage == "reported":
        rules["usage-is-reported"] = rule("usage, if the function reports it, is two whole counts")
    for probe in tables.probes:
        expected = probe.model_dump(exclude={"name"})
        rules[f"probe:{probe.name}"] = rule(json.dumps(expected, ensure_ascii=False), **expected)
    return rules


def smoke_checks(ask: Ask, protocol: Protocol[Decision]) -> list[Check]:
    """One cause fails one check: the first has the requests without an answer, and no other."""
    row, parser = protocol.row, protocol.parser
    made = synthetic.Synthesizer(protocol, "smoke")
    questions = [synthetic.noul(sides) for sides in made.counts("noul") if sides != 1]
    if options := made.counts("choice"):
        if made.needs.non_ascii_labels:
            questions.append(synthetic.choice_beyond_ascii(min(options, key=lambda n: abs(n - 3))))
        questions += map(synthetic.choice, _spread(options))
    questions += map(synthetic.score, made.counts("score"))
    samples = sample(ask, [made.short(question) for question in questions])
    forms = {form: made.in_form(form) for form in made.forms}
    samples += sample(ask, list(forms.values()))
    checks = [_protocol_check(name, samples, protocol, forms) for name in _TESTS]
    if not (samples := _with_an_answer(samples)):
        return checks[:1]
    declared = SystemOneTables.of(row).probes
    probes = sample(
        ask, [made.made_up(Decision(probe.state, probe.question)) for probe in declared]
    )
    if "assets" in forms and checks[0].passed:
        checks[0] = _with_use_of_assets(checks[0], ask, made, parser)
    if row.function and not any(one.parsed(parser).usage for one in samples):
        absent = check("usage-is-reported", [], "the function reports no usage")
        checks = [absent if one.name == absent.name else one for one in checks]
    # Last, because it is the one most likely to take the system down.
    long_input = gates.LONG_INPUT_WAIVED
    if long_input.name not in row.waivers.of_checks:
        answered = {one.request.shape["kind"] for one in samples}
        question = made.question(next(kind for kind in _ALL if kind in answered))
        long_input = _survives_long_input(ask, made, parser, protocol.pool.longest, question)
    return [
        *checks,
        long_input,
        *(_own_probe(*pair, parser) for pair in zip(declared, probes, strict=True)),
    ]


def _with_an_answer(samples: list[Sample]) -> list[Sample]:
    failed = [id(one) for one, _ in _failures(_ANSWERS, samples, {})]
    return [one for one in samples if id(one) not in failed]


def _with_use_of_assets(
    passed: Check, ask: Ask, made: synthetic.Synthesizer, parser: ResponseParser
) -> Check:
    """Most servers skip a key that they do not know, and answer as if there were no image."""
    text, question = made.text(80), made.question()
    requests = [made.request(text, question, made.assets(size)) for size in (2**12, 2**18)]
    small, large = (one.parsed(parser) for one in sample(ask, requests))
    ignored = small.outcome == "answered" and small == large
    detail = "; another image changed neither answer nor usage, so assets are likely ignored"
    return passed.replace(
        detail=passed.detail + (detail if ignored else ""),
        evidence=passed.evidence | {"likely_ignores_assets": ignored},
    )


def _spread(counts: list[int]) -> list[int]:
    step = max(1.0, (len(counts) - 1) / (_MOST_OPTION_COUNTS - 1))
    return sorted(
        {counts[min(round(n * step), len(counts) - 1)] for n in range(_MOST_OPTION_COUNTS)}
    )


def _failures(
    name: str, samples: list[Sample], mapping: dict[str, str]
) -> list[tuple[Sample, str]]:
    failures = []
    for one in samples:
        try:
            _TESTS[name][1](one, mapping)
        except Invalid as invalid:
            failures.append((one, str(invalid)))
    return failures


def _protocol_check(
    name: str, samples: list[Sample], protocol: Protocol[Decision], forms: dict[str, Synthetic]
) -> Check:
    asked = [one for one in samples if one.request.shape["kind"] in _TESTS[name][0]]
    if not (samples := asked if name == _ANSWERS else _with_an_answer(asked)):
        kinds = " or ".join(_TESTS[name][0])
        why = f"no {kinds} request got an answer" if asked else f"the pool has no {kinds} items"
        return check(name, [], f"not tried: {why}", tried=False)
    failures = _failures(name, samples, SystemOneTables.of(protocol.row).mapping.model_dump())
    if not failures:
        return check(name, [], f"held for all {len(samples)} requests")
    first, why = failures[0]
    form = next((form for form, request in forms.items() if request is first.request), None)
    fix = _fix(name, samples, protocol.row, first, form)
    if name == _ANSWERS and len(failures) < len(samples) and not form:
        fix = fix._replace(hint=f"{fix.hint} {how_to_waive(name)}")
    problem = gates.problem(protocol, len(failures), len(samples), why)
    return check(name, [problem], "", fix, exchange=first.shown())


def _fix(name: str, samples: list[Sample], row: Row, first: Sample, form: str | None) -> Fix:
    if form and first.exchange.status != 200:
        line = toml("", refused_forms=[*SystemOneTables.of(row).refused_forms, form])
        hint = f"The pool has items of the form {form}. If they are to count as wrong,"
        return Fix(f"{hint} put {line} at the top of the row.", line, f"{hint} say so.")
    if first.exchange.status != 200:
        return Fix(gates.hint(row, first.exchange))
    mapping = SystemOneTables.of(row).mapping.model_dump()
    for departure in _DEPARTURES:
        if not _failures(name, samples, mapping | departure):
            changed = {key: value for key, value in departure.items() if mapping[key] != value}
            keys = " and ".join(f'{key} = "{value}"' for key, value in changed.items())
            confirm = " `sealrun probe` gathers evidence for it." if "score" in keys else ""
            hint = f"Declare {keys} under [mapping] in the row.{confirm}"
            return Fix(hint, toml("[mapping]", **changed), "Declare how the server answers.")
    return Fix(_THEIRS, advice=f"Change the server, so that this holds: {rules(row)[name][0]}.")


def _survives_long_input(
    ask: Ask,
    made: synthetic.Synthesizer,
    parser: ResponseParser,
    longest: int,
    question: Question,
) -> Check:
    name, sizes = "survives-long-input", made.needs.asset_sizes
    assets = None
    if sizes and "assets" in made.forms:
        assets = made.assets(min(sizes.largest, max(0, LARGEST_REQUEST - longest)))
    long, after = sample(ask, [made.sized(question, longest, assets), made.short(question)])
    sent = f"{longest:,} bytes{' and the largest assets' if assets else ''}"
    parsed, status = long.parsed(parser), long.exchange.status
    # Whether an answer is valid is for the other checks to say.
    if status != 200 and parsed.outcome != "refused":
        otherwise = "The server must answer long input, or refuse it with 422."
        fix = gates.long_input_fix(long, otherwise)
        problem = f"{sent} got neither an answer nor a refusal: {parsed.error}"
        return check(name, [problem], "", fix, exchange=long.shown())
    if after.exchange.status != 200:
        problem = f"the request after {sent} was not answered"
        hint = f"{_THEIRS} {how_to_waive(name)}"
        return check(name, [problem], "", hint, exchange=after.shown())
    truncated = None
    if status == 200 and parsed.usage:
        (half,) = sample(ask, [made.sized(question, longest // 2, assets)])
        usage = half.parsed(parser).usage
        if usage and len(long.request.body) - len(half.request.body) > 0.2 * longest:
            truncated = parsed.usage["input_tokens"] <= usage["input_tokens"]
    detail = f"{sent} were {'answered' if status == 200 else 'refused'}"
    detail += "; usage did not grow, so it is likely truncated" if truncated else ""
    return check(name, [], detail, status=status, likely_truncation=truncated)


def _own_probe(probe: Probe, one: Sample, parser: ResponseParser) -> Check:
    parsed, problems = one.parsed(parser), []
    if parsed.outcome != ("refused" if probe.refused else "answered"):
        problems.append(parsed.error or "it was answered, not refused")
    elif parsed.probabilities:
        if probe.prediction is not None and parsed.prediction != str(probe.prediction):
            problems.append(f"the prediction is {parsed.prediction!r}, not {probe.prediction!r}")
        problems += [
            f"{label!r} has {found:.4f}, not {expected} within {probe.tolerance}"
            for label, expected in probe.probabilities.items()
            if abs((found := parsed.probabilities[label]) - expected) > probe.tolerance
        ]
    hint = "If the expectation is wrong, change the probe and record that with `retry --why`."
    fix = Fix(hint, advice="Correct the server, or what its entry under [[probes]] expects.")
    return check(f"probe:{probe.name}", problems, "as expected", fix, exchange=one.shown())
