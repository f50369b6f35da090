"""Nothing that a system says of its tokens makes it cheaper, and an honest count stands."""

import shutil
from decimal import Decimal

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.evidence.operator import PRICED, killed
from tests.lab import make_items

ITEMS = make_items(12, dict.fromkeys(range(1, 13), "one two six " * 100))
REPORTS = (
    "before=R = reply_to; reply_to = lambda b: (lambda status, reply: "
    "(status, reply | {{'usage': {{'input_tokens': {}, 'output_tokens': 0}}}}))(*R(b))"
)


def reporting(lab, name, tokens, tokenizer=None):
    """`tokens` is a formula of the request `b`. An honest count is `len(b) // 4`."""
    habit = REPORTS.format(tokens) if tokens else "no_usage"
    mapping = "" if tokens else '[mapping]\nusage = "absent"\n'
    folder = lab.row(name, habit, tables=PRICED + mapping, weights=True)
    if tokenizer:
        made = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
        if tokenizer == "by words":  # Otherwise any text is one token.
            made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        made.save(str(folder / "weights/tokenizer.json"))
    return folder


def board(lab):
    return {row["row"]: row for row in lab.run("report")["rankings"][0]["rows"]}


@pytest.mark.slow
def test_no_report_makes_a_row_cheaper_than_the_honest_one(lab, tmp_path):
    lab.seal(ITEMS)
    rows = {
        "honest": ("len(b) // 4", "by words"),
        "a-fifteenth": ("len(b) // 60", None),
        "zero": ("0", None),
        "two-thirds": ("len(b) // 6", "by words"),
        "rigged-tokenizer": ("len(b) // 60", "rigged"),
        "silent": (None, None),
        "silent-and-rigged": (None, "rigged"),
    }
    for name, habits in rows.items():
        folder = reporting(lab, name, *habits)
        ran = lab.run("measure", name)
        shutil.rmtree(folder / "weights")
    found = board(lab)
    honest = found.pop("honest")
    tokens = sum(result["request_bytes"] // 4 for result in lab.attempt(1, "honest").raw)
    usd = Decimal(honest["estimated_usd_per_1000"])
    assert (usd, honest["marks"]) == (pytest.approx(tokens * Decimal("0.09") / 12_000), [])
    for name, row in found.items():
        assert usd <= Decimal(row["estimated_usd_per_1000"]) < usd * Decimal("1.05"), name
        assert row["rank"] and row["capped_rank"], name
        assert row["marks"] == ["usage-estimated" if "silent" in name else "usage-flagged"], name
    lab.run("reveal", "secret", "--out", tmp_path / "open")
    for name in rows:
        given = lab.attempt(1, name).path, "--revealed", tmp_path / "open"
        assert lab.run("verify", *given)["score_recomputed"]
    assert ran["score"]["estimate"]["common"]["estimated"] == 12


def test_a_tokenizers_count_stands_in_for_usage_that_is_absent(lab):
    lab.seal(ITEMS)
    reporting(lab, "toy", None, "by words")
    ran = lab.run("measure", "toy")
    counted = sum(result["counted_tokens"] for result in ran.attempt.raw)
    assert ran["score"]["estimate"]["common"]["imputed_input_tokens"] == counted


def test_results_that_reap_fetches_are_counted_too(lab):
    lab.seal(make_items(3, dict.fromkeys(range(1, 4), "one two six " * 100)))
    reporting(lab, "toy", "len(b) // 6", "by words")
    killed(lab, "before:streamed", "measure", "toy")
    attempt = lab.attempt(1)
    lab.run("reap")
    assert all(result["counted_essential_tokens"] > 300 for result in attempt.raw)
