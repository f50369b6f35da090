"""No type checker sees a template, so every branch of each is rendered here, and read.

The runs are those of the stored sample, changed in memory into what would be slow to bring about.
"""

import base64
import copy
import json
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path

import jinja2
import pytest
from jinja2 import nodes

from sealrun._api.text.attempt import attempt_summary
from sealrun._api.text.scores import score_text
from sealrun.manifests.evidence.facts import Exposed, Withdrawn
from sealrun.manifests.evidence.hosted import NOT_PROMISED_OF_A_JUDGE, not_promised
from sealrun.manifests.evidence.receipt import Confirmation
from sealrun.manifests.evidence.scores import Metric
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.attempt.run import Finished
from sealrun.orchestrator.contracts.board import Equated
from sealrun.orchestrator.contracts.task import Task
from sealrun.orchestrator.render import claims, marks, templating
from sealrun.orchestrator.render import report as reports
from sealrun.orchestrator.render.board import entry_for
from sealrun.orchestrator.render.board_table import legend
from sealrun.orchestrator.render.disclosure import MOST_WORDS, disclosure
from sealrun.orchestrator.render.files import Pages
from sealrun.orchestrator.render.links import Links
from sealrun.orchestrator.render.marks import marks_of
from sealrun.orchestrator.render.ranking import Ranking
from sealrun.orchestrator.render.report import filled_in, outline
from sealrun.orchestrator.render.view import RunView
from sealrun.orchestrator.results.amendments import Document
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.throughput.ladder import Ladder
from sealrun.orchestrator.throughput.record import record_of
from sealrun.tasks.jevbench.profile import JevBenchProfile
from tests.formats.test_samples import SAMPLES, unpacked
from tests.orchestrator.throughput.simulated import Server, climb


@pytest.fixture(scope="module")
def samples(tmp_path_factory, branches):
    found = {}
    for name, place, number in (
        ("refused", "workspace", 1),
        ("decisions", "workspace", 2),
        ("resumed", "retired", 2),
        ("chat", "chat", 1),
        ("lost", "team", 2),
    ):
        lab = unpacked(SAMPLES[-1], tmp_path_factory.mktemp(name), place)
        ledger, run = lab.workspace.read_ledger(), Run.open(lab.workspace, lab.attempt(number).path)
        found[name] = filled_in(outline(run, Rules(), ledger, sign=False), ledger)
    return found


@pytest.fixture(scope="module")
def branches():
    """Those that have not been taken yet, of each template of a run that was loaded."""
    untaken, parse = set(), jinja2.Environment._parse

    def probe(value, place):
        untaken.discard((*place, bool(value)))
        return value

    def probed(environment, source, name, filename):
        environment.filters["probe"] = probe
        tree = parse(environment, source, name, filename)
        for number, node in enumerate([*tree.find_all((nodes.If, nodes.CondExpr, nodes.For))]):
            place = ("/".join(Path(filename).parts[-2:]), node.lineno, number)
            if isinstance(node, nodes.For):
                taken = nodes.Filter(
                    nodes.Name("w", "load"), "probe", [nodes.Const(place)], [], None, None
                )
                node.body.insert(0, nodes.ExprStmt(taken))
            else:
                node.test = nodes.Filter(node.test, "probe", [nodes.Const(place)], [], None, None)
                if getattr(node, "else_", None) or getattr(node, "expr2", None):
                    untaken.add((*place, False))
            untaken.add((*place, True))
        return tree.set_environment(environment)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jinja2.Environment, "_parse", probed)
        patch.setattr(templating, "_COMPILED", None)
        templating._environment.cache_clear()
        yield untaken
    templating._environment.cache_clear()


def changed(model, values):
    """A dict changes only the keys that it has of a part that is there."""
    assert values.keys() <= dict(model).keys()
    parts = {
        key: changed(old, new)
        if isinstance(new, dict) and isinstance(old := getattr(model, key), StoredModel)
        else new
        for key, new in values.items()
    }
    return type(model).model_validate(dict(model) | parts)


def altered(report, *, receipt=None, score=None, row=None, now=None, then=None, **fields):
    """`row` is as it ran, `now` as it was amended later, and `then` changes the verified record."""
    last = report.run.attempts[-1]
    verified = copy.copy(last.verified)
    verified.receipt = changed(last.receipt, receipt or {})
    verified.__dict__.update(then(verified) if then else {})
    link = replace(last, verified=verified)
    run = replace(report.run, attempts=[*report.run.attempts[:-1], link])
    ran = run.__dict__["row"] = type(report.run.row).model_validate(
        report.run.row.model_dump(exclude_unset=True) | (row or {})
    )
    amended = replace(report.amended, row=ran)
    if now:
        registration = verified.registrations[-1].replace(amendment=7, why="Late.")
        by = Document(
            next(run.workspace.root.glob("registrations/*/*/*.json")), "7" * 64, registration
        )
        later = type(ran).model_validate(ran.model_dump(exclude_unset=True) | now)
        amended = type(amended)(later, [by], dict.fromkeys(now, by), [(by, "author_code")])
    scored = report.scored and replace(report.scored, score=changed(report.score, score or {}))
    attempts = {**report.attempts, link.receipt.attempt: link}
    report = replace(report, run=run, amended=amended, attempts=attempts, scored=scored)
    report = replace(report, **fields)
    return replace(
        report, sections=claims.sections_of(RunView(report)), marks=marks_of(RunView(report))
    )


def outputs(report):
    files = Pages(report).files(lambda attempt, file: file, Links().from_a_row)
    texts = {name: files[name].decode() for name in ("disclosure.md", "report.md", "report.html")}
    finished = Finished(report.run.folder, report.run.receipt, "", report.score)
    terminal = [attempt_summary(finished), score_text(report.score) if report.score else ""]
    return texts | {"terminal": "\n".join(terminal), "json": json.loads(files["report.json"])}


def gate(name, check, passed=True, **evidence):
    found = {
        "name": check,
        "passed": passed,
        "detail": "seen",
        "mend": "Do so.",
        "evidence": evidence,
    }
    return {"name": name, "checks": [found]}


def confirmed_later(verified):
    parts = {"tag": "t", "node": "n", "account": "a", "further_usd": Decimal("0.5")}
    record = Confirmation(shred=verified.receipt.shred, teardown=verified.receipt.teardown, **parts)
    file = next(iter(verified.later))
    return {"later": {file: record}}


def amended_after_exposure(verified):
    first, last = verified.registrations
    return {"registrations": [first, last.replace(after_exposure=True, why="Too late.")]}


def scored_twice(verified):
    score = next(record for record in verified.later.values() if hasattr(record, "metrics"))
    return {"later": verified.later | {"receipt.json": score}}


RATES = {"input": "1.5", "output": "3"}
OFFER = {"instance_type": "1X", "location": "FIN", "gpu": "RTX", "gpus": 1, "usd_per_hour": "2.549"}
CARD = {"index": 0, "name": "RTX", "uuid": "u", "memory_mib": 9000, "used_mib": 0, "driver": "580"}
HOSTED = {
    "url": "https://api.example.org",
    "model": "m-1",
    "provider": "Example",
    "timed_from": "Helsinki",
    "requests_per_minute": 30,
    "tariff": RATES,
    "not_promised": not_promised(1),
    "through_proxy": True,
}
BUILD = {
    **dict.fromkeys(("python", "ref", "traffic")),
    "install": ["pip install ."],
    "git": "https://example.org/m",
    "commit": "c0ffee",
    "packages": [],
    "packages_sha256": "0",
    "reused": False,
    "network_fenced": True,
    "inventory": {"files": 1, "bytes": 1, "sha256": "0"},
}
COUNTS = {"differing": [], "unread": [], "requests": {"shim": 12}, "engine_calls": {}} | {
    "input_tokens": {},
    "discarded_output_tokens": None,
    "audit_lines_lost": None,
}
CONVENTION = {"score_keys": None, "declare": None, "score_is_mean_from": None, "rubrics": []}
SMOKE = {"mode": "smoke", "status": "passed", "fault": None, "reason": "", "gates": []}
BIN = {"items": 60, "stated": 0.9, "observed": 0.8}
CALIBRATION = dict.fromkeys(("part", "nrps", "late_share")) | {
    "answers": 60,
    "ece": 0.125,
    "reliability": [BIN],
}
SPAN = {"p50_s": 0.25, "p95_s": 0.5}


def cases(samples):
    """Each is a report, and by output, what that must say."""
    refused, plain, resumed, chat, lost = samples.values()
    receipt = plain.run.receipt
    pool, at = receipt.pins.pool, receipt.ended_at
    yield (
        plain,
        {
            "disclosure.md": [
                "had not seen this pool",
                "Amendment 1 came before any item",
                "(1 refused)",
            ],
            "report.md": ["Attempt 3 replaces attempt 2", "Higher is better.", "| Composite A |"],
            "report.html": ['"tag">assumption'],
            "terminal": ["toy on sample, by jevbench", "per 1,000 decisions", "Adjusted: x"],
        },
    )
    yield (
        refused,
        {
            "report.md": ["None of the 12 has a result.", "FAILED:"],
            "terminal": ["  Sent: ", "  Fix: Declare score_keys", "After changing the row"],
        },
    )
    yield (
        resumed,
        {
            "disclosure.md": ["The controller died"],
            "report.md": ["Attempt 1: Its controller died", "[attempt 1, receipt.json]"],
            "terminal": ["from attempt 1, at item", "Whole run"],
        },
    )
    yield (
        chat,
        {
            "disclosure.md": ["Scored by number, which replaced", "output tokens a second"],
            "report.md": ["scored by a later scorer: number", "An answer may have"],
            "terminal": ["0 unreadable", "To the first token"],
        },
    )
    yield lost, {"disclosure.md": ["cannot be shown: 1."], "report.md": ["on record as lost"]}

    yield altered(resumed, receipt={"hardware": None}), {"disclosure.md": ["; then a node that"]}
    yield altered(chat, scored=None), {"report.md": ["None of the 8 has a result."]}

    rented = {
        "rental": {"kind": "verda", "offer": OFFER},
        "cost": {"usd_per_hour": "2.549", "seconds": 1074, "usd": "0.76", "row_usd": "1"},
        "hardware": {
            "gpus": [CARD | {"power_limit_w": 1, "compute_capability": "12.0"}],
            "cuda": "13.0",
        },
        "launch": {
            "gpus": ["u"],
            "gpu_use": [{"uuid": "u", "used": True, "memory_mib": 70}],
            "limits": {
                n: {"asked": 1, "found": 1, "enforced": n == "pids"} for n in ("pids", "cpu")
            },
        },
        "teardown": {
            "status": "unconfirmed",
            "charged_usd": "0.8",
            "resources": [{"kind": "instance", "id": "i-1", "state": "present", "seen": "running"}],
        },
        "shred": {"traces": {"found": {"/var": 1}}},
        "pins": {"image": "ghcr.io/a/b"},
        "staging": {"image": {"platform": "linux/arm64", "layers": ["a"], "driver_files": ["b"]}},
        "build": BUILD,
        "author_code_ran": False,
        "ended_at": at + timedelta(days=1),
    }
    yield (
        altered(plain, receipt=rented, then=confirmed_later),
        {
            "disclosure.md": [
                "on 1 x RTX (driver 580), rented from verda (1X: 1 x RTX, FIN, USD 2.549 an hour)",
                "The rental cost about USD 0.76.",
                "teardown is unconfirmed",
                "A trace of the items was found",
                "The image is ghcr.io/a/b.",
                "without Docker: its layers for linux/arm64 were checked by hash on the node",
                "NVIDIA driver was mounted into it.",
                "at c0ffee.",
                "going by the row's word",
            ],
            "report.md": [
                "driver 580, CUDA 13.0.",
                "About USD 0.76, as 17.9 min held at USD 2.549 an hour; USD 1.00 with earlier",
                "About USD 0.50 more until",
                "The provider charged USD 0.80.",
                "instance i-1: present (running).",
                "Limits enforced: pids\n- Limits not enforced: cpu",
            ],
            "terminal": [
                "70 MiB of memory taken",
                "USD 1.00 for the row so far",
                "at USD 2.55 an hour",
            ],
        },
    )

    disturbed = {
        "again": "To be sure.",
        "exposure": {"seen": 2, "revealed": 3, "unknown": 1, "seen_by_siblings": 4}
        | {"siblings": {"twin": ["prompt"]}},
        "expected_refusals": [1, 2],
        "items": {"refused": 3, "failed": 1},
        "stream": {
            "refusals": {"actual": [1], "unexpected": [], "missing": [2]},
            "unnamed_refusals": 2,
            "rescaled": 5,
            "received_sha256": "other",
            "conditions": {"warnings": {"node-busy": "it was busy"}, "others_cpu_share": 0.5}
            | {"steal_share": 0.25, "timer_floor_ns": "40000"},
        },
        "determinism": {"flipped": 1},
        "waivers": {"gpu_used": "It is small."},
        "gates": [
            gate("smoke", "reads-long-input", likely_truncation=True, waived="why"),
            gate("smoke", "images", likely_ignores_assets=True),
        ],
    }
    elsewhere = [
        Exposed.model_construct(row="copy", attempt=4, pool="other", pool_sha256=digest)
        for digest in (pool, "0")
    ]
    yield (
        altered(
            plain,
            receipt=disturbed,
            row={"variant_of": "twin"},
            then=amended_after_exposure,
            duplicate_runs=elsewhere,
            siblings={"twin": 1},
            doubts=[Doubt("timing-disturbed", "timing: node-busy", ("latency",))],
        ),
        {
            "disclosure.md": [
                "- The system was shown the pool again, for this reason: To be sure.",
                "showed it this pool too: attempt 4 of copy.",
                "showed it other, which may share items",
                "It had been sent 2 of these",
                "siblings (twin) had been sent 4 of these",
                "3 of the items had been revealed",
                "in 1 earlier run is unknown",
                "no place by composite or on a frontier",
                "Long inputs are likely truncated",
                "Images are likely ignored",
                "1 item failed",
                "It refused 2 items beyond",
                "it changed 1 of",
                "The timing may be disturbed: it was busy.",
                "the waiver gpu_used: It is small.",
                "had seen items: Too late.",
                "It differs from twin in: prompt.",
            ],
            "report.md": [
                "Actual: 3. Pre-registered or very long: 1, at 1.",
                "Unexpected: none, and 2 withheld. Expected and not refused: 1, at 2.",
                "5 answers did not sum to 1",
                "did NOT receive",
                "Other work took 50.0%",
                "CPU steal was 25.0%",
                "floor on this node: 40 µs",
                "but for the waived reads-long-input",
            ],
            "report.html": ['href="../../twin/001/report.html"'],
            "terminal": ["2 unexpected; 1 expected ones missing", "reads-long-input: seen"],
        },
    )

    over = {
        "latency": {"times_cap": 1.5, "over_limit": 2},
        "estimate": {
            "times_cap": 2.0,
            "flags": ["A flag."],
            "common": {"counted_input_tokens": 7000},
        },
        "terms": {"basis": {"long_items": 1}},
        "items": {"refused": 1},
        "generation": chat.score.generation.replace(first_token=SPAN),
        "calibration_by_type": {"choice": CALIBRATION},
        "sent_again": 2,
        "notes": ["A caveat."],
        "preregistered": False,
        "field_gaps": {"a": 1, "b": 2},
    }
    foreseen = {"refusals": {"actual": [1], "unexpected": [], "missing": []}, "sent_sha256": None}
    yield (
        altered(
            plain,
            receipt={"expected_refusals": [1], "stream": foreseen, "exposure": None},
            score=over,
            then=scored_twice,
            standing={"capability": (2, 3), "composite": (1, 3)},
        ),
        {
            "disclosure.md": [
                "Its cost is 2.000 times the cap",
                "Its median latency is 1.500 times the cap",
                "- 2 decisions over 10 s",
                "- A caveat.",
                ", rank 2 of 3 overall.",
                "2 items without a result went out again",
                "It refused 1, exactly as pre-registered",
                "leaves out 1 very long item",
                "the median gap of 2 rows",
                "does not say what the system had seen",
            ],
            "report.md": [
                "ranked all the same",
                "counts 7,000 input tokens",
                "NOT all as pre-registered",
                "Every signed score",
                "| choice | 60 | 0.1250 |",
                "pictures/reliability-choice.svg",
                "| To the first token | 250 ms | 500 ms | \N{EN DASH} | \N{EN DASH} |",
                "lost before the two hashes",
            ],
        },
    )

    ran = {"author": "Ann", "notes": ["Kept", "Gone"], "deviations": ["Old"]}
    late = {
        "title": "New",
        "licence": "MIT",
        "links": {"repo": "https://example.org/r"},
        "notes": ["Kept", "Added"],
        "deviations": list("ABCD"),
        "variant_of": "twin",
        "author": None,
        "pricing": {"base_model": "org/x", "rates": RATES, "reason": "A guess"},
    }
    price = {"outcome": "unlisted", "priced_as": None, "rates": RATES, "reason": "A guess"}
    yield (
        altered(
            plain,
            receipt={"deviations": ["Old", "2", "3", "4"], "pool_is_public": True},
            score={"estimate": {"price": price}, "later_pricing": late["pricing"]},
            row=ran,
            now=late,
        ),
        {
            "disclosure.md": [
                "- The pool is public.",
                "Licence: MIT (amended later, on ",
                "The title was amended later",
                "The pricing was amended later",
                "is declared unlisted, and priced at the row's own rates: USD 1.5 in and USD 3 out",
                "Reason: A guess.",
                "a variant of twin (amended later",
                "Deviation 1 (withdrawn or reworded after the run): Old.",
                "by amendment 7: D.",
                "amendment 7 changed author_code.",
                "Note, not verified: Kept. Later note, not verified: Added.",
                "reworded after the run: 1.",
            ],
            "report.md": [
                "Author, as of amendment 7 (later).** Taken out.",
                "but for its title, lic",
            ],
        },
    )

    stated = {"first_token": SPAN, "cut_off": 2, "cached_tokens": 9, "cached_items": 1}
    tariff = {"price": {"outcome": "tariff", "rates": RATES}, "usd_per_1000": "0.5"}
    api = {"hosted": HOSTED, "launch": None, "hardware": None, "cost": {"usd": "0.004"}}
    yield (
        altered(
            chat,
            receipt=api | {"habits": {"shares_context": True, "reasoning": "marked"}},
            score={
                "hosted": HOSTED,
                "estimate": tariff,
                "later_scorer": {"scorer_sha256": "a" * 64},
            }
            | {"generation": stated | {"tokens_per_s_after_first": 12}},
            standing={"accuracy": (1, 1)},
        ),
        {
            "disclosure.md": [
                *not_promised(1),
                "Hosted APIs rank apart",
                "from Helsinki, network included",
                "for USD 0.004000 by the tariff",
                "cut off at the token limit: 2.",
                "The first token came after 250 ms (p50) and 500 ms (p95).",
                "After the first token: 12.0.",
                "9 cached prompt tokens, in 1 item.",
                "(sha256 aaaa",
            ],
            "report.md": ["At most 30 requests a minute", "through a proxy", "less what its input"],
            "terminal": ["by Example, timed from Helsinki", "USD 0.0040 by the tariff"],
        },
    )
    unmetered = {"usd_per_1000": None, "times_cap": None, "common": {"estimated": 1}}
    silent = chat.score.generation.replace(tokens_per_s=None, cached_tokens=None)
    yield (
        altered(
            plain,
            receipt=api | {"hosted": HOSTED | {"tariff": None}},
            score={"hosted": HOSTED, "estimate": unmetered, "generation": silent},
        ),
        {
            "disclosure.md": [
                "no credible token usage",
                "Without token counts",
                "did not say whether",
            ],
            "report.md": ["The row gave no tariff."],
            "terminal": ["Latency: unadjusted, timed from Helsinki"],
        },
    )

    judge = {"row": "grader", "identities": [], "waiver": None, "at_once": 8, "booked_usd": "1"}
    for tariff, whose in ((RATES, "its"), (None, "an assumed")):
        hosted = HOSTED | {"tariff": tariff, "not_promised": NOT_PROMISED_OF_A_JUDGE}
        judged = {
            "judge": judge | {"hosted": hosted},
            "stream": {"driven": {"ended": "graded", "judged": 8}},
            "cost": {"usd": "0.5", "judge_usd": "0.5"},
        }
        said = f"grader (m-1 at Example), which answered 8 requests for USD 0.500000 by {whose} "
        said += "tariff; its provider saw items, gold and answers"
        yield (
            altered(chat, receipt=judged),
            {"disclosure.md": [said], "terminal": [said], "report.md": [said, "may keep them"]},
        )

    unanswered = judged | {"stream": {"driven": {"ended": None}}}
    yield altered(chat, receipt=unanswered), {"disclosure.md": ["provider may have seen items"]}

    shim = {"model": "m", "tokenizer": "base", "context_limit": 2000}
    counts = {"reconciliation": COUNTS | {"agrees": True}}
    with_shim = altered(plain, receipt=counts, row={"shim": shim})
    yield (
        with_shim,
        {
            "disclosure.md": ["and its counts agree with the engine's."],
            "report.md": ["Layouts: plain. Context limit: 2,000 tokens.", "requests: shim: 12"],
        },
    )
    function = {"serve": {"function": "model:answer"}, "mapping": {}}
    shared = {
        "weights": [weights.model_dump() | {"shared": True} for weights in plain.run.row.weights]
    }
    published = [pin.replace(repo="org/m", commit="abc") for pin in receipt.pins.weights]
    yield (
        altered(
            plain,
            receipt={"reconciliation": COUNTS | {"agrees": False}, "pins": {"weights": published}}
            | {"stream": {"refusals": {"actual": [3]}}, "reaped": True, "version": 1},
            row=function | shared,
        ),
        {
            "disclosure.md": [
                "counts do not agree",
                "called the function",
                "a base that others share",
            ],
            "report.md": [
                "org/m at abc",
                "pre-registered no expectation",
                "nothing bound its results",
            ],
        },
    )

    yield from unfinished(refused, plain)
    yield from under_load(refused, plain)


def under_load(refused, plain):
    ladder, _ = climb(Server(4, watts=400, has_queue=False))
    found = record_of(ladder, "plateau", "sample", ["RTX"]).replace(standard_error=0.012)
    said = "8.00 requests and 880 tokens a second (80.0 in, 800 out, estimated from sizes), with 4"
    yield (
        altered(plain, receipt={"throughput": found}),
        {
            "disclosure.md": [said, "used 50,000 joules for 1,000", "standard error is about 1.2%"],
            "report.md": [
                said,
                "| At once | Requests/s |",
                "pictures/throughput-tokens.svg",
                "throughput-latency.svg",
            ],
            "report.html": ["Tokens a second, estimated", "<polyline"],
            "terminal": [said, "This is the plateau", "At once  Requests/s  Tokens/s"],
        },
    )
    alone = SMOKE | {"mode": "throughput", "preregistration": []}
    cut = record_of(ladder, "lease", "sample", []).replace(token_basis="reported")
    yield (
        altered(refused, receipt=alone | {"throughput": cut}, then=lambda _: {"registrations": []}),
        {
            "disclosure.md": ["measured throughput alone", "At least 8.00", "energy is unknown"],
            "terminal": ["reported them, unchecked", "No plateau was reached: the lease"],
        },
    )
    nothing = record_of(Ladder(1), "broke-off", "sample", [])
    yield altered(plain, receipt={"throughput": nothing}), {"report.md": ["the pass broke off."]}


def unfinished(refused, plain):
    one_based = CONVENTION | {"declare": "it", "score_is_mean_from": 1}
    followed = one_based | {"reversed_rubric": {"moved the mass": 2, "says nothing": 1}}
    kept = {"status": "kept", "kept_until": plain.run.receipt.ended_at}
    unreached = {"hardware": None, "launch": None, "author_code_ran": False}
    cut = {"status": "interrupted", "items": {"answered": 5}}
    cut["stream"] = {"items": {"answered": 5}, "unmeasured": 1}
    rented = {"rental": {"offer": OFFER}}
    for base, receipt, output, said in (
        (refused, {"convention": followed}, "terminal", "answers followed it (2 of 0), unclear"),
        (refused, {"convention": one_based | {"reversed_rubric": {}}}, "terminal", "Declare it"),
        (refused, {"convention": CONVENTION | {"reversed_rubric": {}}}, "terminal", "not the mean"),
        (refused, {"mode": "smoke", "preregistration": []}, "terminal", "smoke toy --draft"),
        (refused, SMOKE | {"teardown": kept}, "terminal", "measure toy --pool sample --node"),
        (refused, unreached | rented, "disclosure.md", "on a node that was not reached."),
        (refused, {"fault": "evidence"}, "disclosure.md", "was tampered with"),
        (refused, {"links": {"retry_of": 1, "changed": ["x"]}}, "terminal", "1; 1 changes"),
        (refused, {"links": {"reproduces": 1}}, "terminal", "Reproduces"),
        (plain, cut | {"fault": "infrastructure"}, "terminal", "To go on at item 6"),
        (plain, cut | {"fault": "user", "concurrency": 4}, "terminal", "on with the remaining"),
        (plain, cut | {"fault": "system"}, "terminal", "1 in flight"),
        (plain, {"determinism": {"asked": 2}}, "report.md", "from the start of the pool were"),
        (plain, {"determinism": {"asked": 0}}, "terminal", "none, since no answer"),
        (plain, {"determinism": {"asked": 0}}, "report.md", "Determinism is unknown"),
        (
            plain,
            {"determinism": {"asked": 1}},
            "report.md",
            "1 item from the start of the pool was",
        ),
        (plain, {"status": "failed", "fault": "system"}, "terminal", "attempt's private folder"),
    ):
        is_draft = receipt.get("preregistration") == []
        then = (lambda verified: {"registrations": []}) if is_draft else None
        yield altered(base, receipt=receipt, then=then), {output: [said]}


def of_a_third_task(report):
    error = Metric(
        name="mean_error", value=-1234.6, interval=(-2e4, 0.00012), unit="ms", better="lower"
    )
    error = error.replace(ranks=True)
    metrics = [
        error,
        error.replace(name="worst", value=3),
        Metric(name="hits", value=0.5, better="higher"),
    ]
    pin = {"name": "estimates", "version": 2, "package": "estimates 1.0", "sha256": "e" * 64}
    score = {"task": pin, "metrics": metrics, "group_metrics": [], "generation": None}
    yield (
        altered(report, score=score, standing={"mean_error": (1, 2)}),
        {
            "disclosure.md": [
                "Mean error -1,235 ms (95% interval -20,000 ms to 0.00012 ms; lower is better), r",
                "Worst (secondary; lower is better) 3 ms.",
                "Hits 0.5.",
                "by the task estimates, version 2, of the package estimates 1.0, sha256 eeee",
            ],
            "report.md": ["Lower is better for mean error, worst, and higher for the rest."],
            "report.html": ['"tag">lower is better'],
            "terminal": ["mean error -1,235 ms (lower is better), worst 3 ms", "estimates 1.0"],
        },
    )
    yield altered(report, score=score | {"metrics": [error]}), {"terminal": ["Lower is better."]}


def many_at_once(samples):
    for report in (samples["decisions"], samples["chat"]):
        receipt = {"concurrency": 64, "stream": {"at_once": 8, "most_at_once": 7}}
        timing = dict.fromkeys(("adjusted", "adjusted_answered", "over_limit", "times_cap"))
        score = {"terms": {"basis": {"concurrency": 64}}, "latency": timing}
        words = ["under load, with up to 8 requests at once", "and this one had up to 7 in flight"]
        yield (
            altered(report, receipt=receipt, score=score, standing={"capped": (1, 1)}),
            {
                "disclosure.md": words,
                "report.html": [*words, "Latency distribution under load"],
                "terminal": ["up to 7 items, of the 64", "; under load", "Latency under load"],
            },
        )


def by_gpu_time(plain):
    profile = JevBenchProfile.load(JevBenchProfile.editions()[1]).published()
    none = dict.fromkeys(("shape", "model", "tokens_per_s", "rates")) | {
        "configs": {},
        "passes": {},
    }
    shape = {"type": "qwen3", "experts": False, "active_b": 3.63}
    priced = {"shape": shape, "model": "Qwen3 4B", "tokens_per_s": 61525, "usd_per_1000": "0.005"}
    lower = priced | {"applies": True, "list_usd_per_1000": "0.015"}
    passes = {1: "other-card", 2: None, 3: "not-the-first"}
    for found, words in (
        ({}, "The list price applies, since it has no price by GPU time: no class"),
        ({"configs": {"a/config.json": {"sha256": "0" * 64}}}, "config.json was not at hand"),
        (priced, "The list price applies, since GPU time would be USD 0.005"),
        (lower, "61,525 tokens a second, assumed for the class of Qwen3 4B. By list price"),
        (lower | {"list_usd_per_1000": None}, "It has no list price."),
        (lower | {"list_set_aside": "own-estimate"}, "does not count: it is the row's own"),
        (lower | {"passes": passes, "tokens_per_s": 100_000}, "measured in attempt 2 and capped"),
        (lower | {"passes": passes}, "attempt 1 does not count: it was not measured on"),
    ):
        score = {"profile": profile, "estimate": {"gpu_time": none | found}}
        yield altered(plain, score=score), {"disclosure.md": [words], "report.md": ["GPU time"]}
    estimate = {"gpu_time": none | {"tokens_per_s": 5.0}, "usd_per_1000": None, "times_cap": None}
    unpriced = altered(plain, score={"profile": profile, "estimate": estimate})
    yield unpriced, {"report.md": ["It has no price by GPU time: its tokens are not known."]}


def driven(chat):
    """tests/harness/test_scores.py reads the pages of whole runs."""
    name = chat.score.headline.name
    counts = {"total": 30, "released": 30, "answered": 27, "refused": 2, "failed": 1}
    record = {"requests": counts, "unattributed": 1, "unscored": {name: 2}, "self_reported": [name]}
    receipt = {"driven": {"requests": 30}, "stream": {"unnamed_refusals": 2}}
    score = {"driven": record, "sent_again": 1, "items": {"answered": 1}}
    score |= {"generation": {"first_token": None}}
    score |= {"estimate": {"usd_per_1000": "0.5", "common": {"counted_input_tokens": 9}}}
    yield (
        altered(chat, receipt=receipt, score=score),
        {
            "disclosure.md": ["leaves out 2 samples", "that nothing checks", "rests on the task"],
            "report.md": ["in 30 requests: 2 refused, 1 failed", "each counted as one: 1"],
            "terminal": ["Samples: 1 of", "No text was streamed"],
        },
    )
    habits = {"habits": {"shares_context": True}}
    yield altered(chat, receipt=receipt | habits, score=score), {"report.md": ["harness gets each"]}
    valueless = {"metrics": [chat.score.headline.replace(value=None)]}
    yield (
        altered(chat, receipt=receipt, score=score | valueless),
        {"report.md": ["no value that is finite"]},
    )
    failed = receipt | {"status": "failed", "fault": "system"}
    yield altered(chat, receipt=failed, scored=None), {"terminal": ["toy --again REASON"]}
    cut = receipt | {"status": "interrupted", "fault": "user"}
    yield (
        altered(chat, receipt=cut, scored=None),
        {
            "disclosure.md": ["has a score only once"],
            "report.md": ["No sample has a score."],
            "terminal": ["has a score only once", "by replaying"],
        },
    )


SENT = {"url": "https://example.org/pull/7", "by": "author-1", "at": "2026-10-06"}
DECLARED = {
    "training_data": "Public_sets only",
    "self_reported": {"open_split": 61.5, "mmlu": "70%"},
    "review": "Read the code",
    "submission": SENT | {"granted": ["pricing"]},
}
SERVE = {"command": ["uvicorn", "the_server.app:app"], "port": 8000}


def submitted(plain):
    said = [
        'Training data, by the author\'s word: "Public_sets only"',
        'Self-reported by the author, and not measured here: "open_split: 61.5; mmlu: 70%"',
        "The evaluator's review: Read the code.",
        "It was submitted by author-1 on 2026-10-06 at https://example.org/pull/7.",
        "cannot set for itself: pricing.",
    ]
    yield altered(plain, row=DECLARED), {"disclosure.md": said, "report.md": said}
    later = {"disclosure.md": [*said, "The review was amended later"], "report.md": said}
    yield altered(plain, now=DECLARED), later
    for now in (None, SENT):
        lapsed = altered(plain, row=DECLARED, now={"submission": now, "review": None})
        yield lapsed, {"disclosure.md": ["had been granted: pricing."], "report.md": ["Taken out."]}

    for successor, words in ((None, "withdrew this row on"), ("next", "superseded by next on")):
        note = Withdrawn(
            row="toy", why="Old", at=plain.run.receipt.ended_at, superseded_by=successor
        )
        gone = altered(plain, withdrawn=note)
        yield gone, {"disclosure.md": [words, "no rank: Old."], "report.md": ["was withdrawn"]}
    metric = plain.score.headline.replace(value=61.2, interval=None)
    moved = Equated(reference="first", metrics=[metric])
    said = [
        "pool first, where it is ranked: Capability 61.2, rank 3 of 9 overall. All that follows"
    ]
    yield altered(plain, equated=moved, standing={metric.name: (3, 9)}), {"disclosure.md": said}

    services = [{"name": "engine", "command": ["run", "a b"], "port": 9000, "ready": None}]
    two = altered(plain, receipt={"launch": {"services": services}})
    yield two, {"disclosure.md": ["Command of engine: `run 'a b'`."]}
    lines = ["pip install 'the.server[gpu]==1.2'", "true", "true", "true"]
    packages = ["m-core==3", "numpy==2", "the-server==1.2"]
    env = {"BASE": "/models/base", "X_MODEL": "a b", "THREADS": "2"}
    row = {
        "serve": SERVE | {"env": env},
        "build": {"install": lines, "git": BUILD["git"], "ref": "v1"},
    }
    said = [
        "Install line: `pip install 'the.server[gpu]==1.2'`.",
        "That installed 3 packages, among them m-core==3, the-server==1.2.",
        "BASE=/models/base X_MODEL='a b'",
        "THREADS=2",
    ]
    built = altered(
        plain, row=row, receipt={"build": BUILD | {"install": lines, "packages": packages}}
    )
    yield built, {"disclosure.md": said, "report.md": said}
    wheels = dict.fromkeys(("the_server-1.2-py3-none-any.whl", "idna-3-py3-none-any.whl"), "0")
    locked = altered(
        plain,
        row={"serve": SERVE, "environment": {"lock": "a"}},
        receipt={"staging": {"wheels": wheels}},
    )
    yield (
        locked,
        {
            "disclosure.md": [
                "--require-hashes",
                "installed 2 packages, among them the_server==1.2.",
            ]
        },
    )


def test_what_a_row_declares_is_marked_so_and_no_flood_of_it_hides_a_grant(samples):
    plain, flood = samples["decisions"], "word " * 5000
    found = outputs(altered(plain, row=DECLARED))
    assert {found["json"]["claims"][key]["kind"] for key in DECLARED} == {"declared"}
    assert found["json"]["score"] == outputs(plain)["json"]["score"]
    assert "61.5" not in found["disclosure.md"].partition("## Model and serving")[0]
    assert "\\" not in found["disclosure.md"] + found["report.md"]
    wordy = dict.fromkeys(("author", "licence", "training_data", "review"), flood)
    row = DECLARED | wordy | {"notes": [flood] * 9, "self_reported": {"a": flood}}
    build = {"build": BUILD | {"install": [flood] * 9}}
    text = outputs(altered(plain, row=row, receipt=build))["disclosure.md"]
    assert len(text.split()) <= MOST_WORDS and "for itself: pricing." in text


def test_a_command_that_is_cut_stays_code(samples):
    services = [{"name": "serve", "command": ["run", *["--x"] * 99], "port": 8000, "ready": None}]
    report = altered(samples["decisions"], receipt={"launch": {"services": services}})
    assert (
        "serve: `run" + " --x" * 66 + "\N{HORIZONTAL ELLIPSIS}`" in outputs(report)["disclosure.md"]
    )


def test_only_a_warning_that_casts_doubt_is_an_alarm(samples):
    receipt = {"reaped": True, "waivers": {"swap": "Known."}}
    found = disclosure(altered(samples["decisions"], receipt=receipt))
    assert any("controller died" in text for text in found.warnings)
    assert found.alarms == ["The evaluator used the waiver swap: Known."]


def require(report, expected):
    found = outputs(report)
    for output, phrases in expected.items():
        assert [phrase for phrase in phrases if phrase not in found[output]] == [], found[output]
    return found


def require_page_in_a_site(report):
    note = Withdrawn(
        row="toy", why="A lone `.", at=report.run.receipt.ended_at, superseded_by="new"
    )
    equated = Equated(reference="first", metrics=report.score.metrics)
    row = {"author": "author-1", "licence": "MIT"}
    pages = Pages(altered(report, row=row, withdrawn=note, equated=equated))
    more = {"bundle": "b.zip", "downloads": {"Record": "r.json"}, "other_runs": {1: "first"}}
    site = Links(root="../../", is_public=True)
    page = pages.page("report.html", lambda *_: "", site, **more).decode()
    assert b'"#changes"' in pages.page("page.html", str, site, here=site["board"])
    phrases = "superseded by new", "on the scale of first", "b.zip", "r.json", "Its run on first"
    assert [phrase for phrase in (*phrases, "index.html#row-toy") if phrase not in page] == []
    assert "no rank: A lone `.</li>" in page and "<code>python3 " in page


def test_every_branch_is_rendered_and_says_what_it_should(samples, branches, monkeypatch):
    for case in (*cases(samples), *by_gpu_time(samples["decisions"]), *many_at_once(samples)):
        require(*case)
    for case in (*driven(samples["chat"]), *submitted(samples["decisions"])):
        require(*case)
    require_page_in_a_site(samples["decisions"])
    wordy = altered(samples["decisions"], row={"notes": ["word " * 70] * 12})
    require(wordy, {"report.html": ["For want of room"]})
    with_g = altered(samples["decisions"], score={"field_gaps": {"a": 1}})
    assert "median gap of 1 row" in " ".join(legend(Ranking([entry_for(with_g)])))
    for module in (templating, marks, reports):
        monkeypatch.setattr(module, "load_task", lambda name: Task)
    for case in of_a_third_task(samples["chat"]):
        found = require(*case)
        assert "ccuracy" not in found["terminal"] + found["disclosure.md"] + found["report.md"]
    assert sorted(one for one in branches if "board" not in one[0]) == []


def test_nobodys_words_pass_for_a_line_a_cell_or_a_priority_of_ours(samples):
    forged = "x\nRESULT\t9: measure\ton sample, complete"
    report = altered(samples["decisions"], receipt={"reason": forged}, row={"notes": [forged]})
    found = outputs(report)
    attempts = found["json"]["claims"]["attempts"]
    assert (len(attempts["lines"]), attempts["table"]) == (4, [])
    assert "Note, not verified: x RESULT 9: measure on sample, complete." in found["disclosure.md"]
    assert found["json"]["claims"]["notes"]["lines"] == [forged]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_claim_cites_only_what_the_stored_file_has(sample, tmp_path):
    lab = unpacked(sample, tmp_path, "workspace")
    report = lab.run("report", lab.attempt(3).path)
    (file,) = {cited["file"] for cited in report["claims"]["scores"]["evidence"]}
    envelope = json.loads((lab.attempt(3).path / file).read_text())
    signed = json.loads(base64.b64decode(envelope["payload"]))["predicate"]
    cited = [
        e for claim in report["claims"].values() for e in claim["evidence"] if e["file"] == file
    ]
    assert {"accuracy", "latency.times_cap", "profile.cost.cap_usd"} <= {e["at"] for e in cited}
    for one in cited:
        assert reduce(dict.__getitem__, one["at"].split("."), signed) == one["value"]
