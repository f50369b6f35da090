"""The only code that knows the older formats. It brings what they stored up to date, on reading.

Nothing is rewritten on disk, since signatures and hashes cover the bytes as they were stored.
A record that is shown as it was stored gets its `version` from a base class here, with properties
that say what the version means. Being no fields, they cannot be claimed by a stored key.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal

from sealrun.manifests.fields import StoredModel

if TYPE_CHECKING:
    from sealrun.manifests.evidence.attempts import AttemptFolder
    from sealrun.manifests.evidence.facts import Closed, Exposed
    from sealrun.manifests.evidence.node import Traces
    from sealrun.manifests.evidence.receipt import Receipt, RunConfig, Stream
    from sealrun.manifests.evidence.registration import Rule, Terms
    from sealrun.manifests.evidence.results import ItemResult
    from sealrun.manifests.evidence.scores import Score, TaskPin
    from sealrun.manifests.evidence.steps import Streaming
    from sealrun.manifests.inputs.pools import PoolRecord

Json = dict[str, Any]

# Journals

ENTRY_VERSION: Final = 2


class EntryFormat(StoredModel):
    version: Literal[1, 2]

    @property
    def starts_a_signed_journal(self) -> bool:
        """The ledger has the hash of a journal's first line, so none can pose as an older one."""
        return self.version > 1


def receipt_version(config: "RunConfig", *, is_signed: bool) -> int:
    """That of the release which began the attempt, whichever one closes it."""
    return config.version if is_signed else 1


def most_sent(results: Sequence["ItemResult"], largest_window: int) -> int:
    """An unsigned journal has no checkpoint to say it. Its window only grew."""
    heard = sum(not result.was_lost for result in results)
    return heard + min(largest_window, 4 + 3 * heard)


def generates(opened: "Streaming", folder: "AttemptFolder") -> bool:
    """Before the journal said so, that followed from the name of the row's protocol."""
    return folder.row().protocol == "chat" if opened.generates is None else opened.generates


def first_files(config: "RunConfig") -> dict[str, str]:
    """Those with which an attempt's folder was made. Format 1 has the hash of the row alone."""
    return config.files or {"pins/row.json": config.pins.row}


def is_original(private: Path) -> bool:
    """Before format 3 an attempt had no mark of its origin. Only the private folder told."""
    return private.is_dir()


# Receipts and bundles

RECEIPT_VERSION: Final = 3


class ReceiptFormat(StoredModel):
    version: Literal[1, 2, 3] = 2

    @property
    def results_were_bound(self) -> bool:
        """To the journal, as they arrived."""
        return self.version > 1

    @property
    def scores_are_coarsened(self) -> bool:
        """Format 1 published the mean probability of a bin with all its digits."""
        return self.version > 1

    @property
    def bundle_accounts_for_earlier_attempts(self) -> bool:
        """Format 1's bundles have no list of what they cannot show."""
        return self.version > 1


def may_have_unmeasured(receipt: "Receipt") -> bool:
    """Before format 3, an item without a result of the system's own counted as failed."""
    if not (stream := receipt.stream):
        return False
    is_suspect = receipt.hosted or receipt.fault == "infrastructure" or not stream.exact
    return stream.lost > 0 or bool(receipt.version < 3 and stream.items.failed and is_suspect)


def unmeasured_in(
    receipt: "Receipt",
    results: Sequence["ItemResult"],
    own_results: Callable[[Sequence["ItemResult"], "Stream", "Receipt"], int],
    is_providers_failure: Callable[["ItemResult"], bool],
) -> list[int]:
    """Their positions, by the two rules with which such items now get no result."""
    if not (receipt.stream and may_have_unmeasured(receipt)):
        return []
    lost = [result for result in results if result.was_lost]
    heard = [result for result in results if not result.was_lost]
    if receipt.hosted:
        others = [r for r in heard if r.version < 3 and is_providers_failure(r)]
    else:
        others = heard[own_results(heard, receipt.stream, receipt) :]
    return [result.position for result in (*others, *lost) if result.outcome == "failed"]


def search_gaps(traces: "Traces") -> list[str]:
    """Format 1 did not say why a search was incomplete, and had one reason besides the unread."""
    return traces.gaps or ([] if traces.complete or traces.unreadable else ["cut short"])


# Results (raw.jsonl)

# Before format 3, the error of an item that had no result.
LOST = "lost"


class ResultFormat(StoredModel):
    version: Literal[1, 2, 3] = 3

    if TYPE_CHECKING:
        error: str | None

    @property
    def was_lost(self) -> bool:
        return self.error == LOST

    @property
    def keeps_its_outcome(self) -> bool:
        """When its reply is parsed again. Format 3 reads more of providers' words."""
        return self.version < 3

    @property
    def counted_only_the_whole_text(self) -> bool:
        """And not the part of it that any system must read."""
        return self.version < 3


def rescaled_as_then(was_rescaled: bool, parsed: Json) -> Json:
    """A chat reply whose probabilities summed to just 0.999 was once rescaled, and scored so."""
    if not was_rescaled or parsed["rescaled"] or not (given := parsed["probs"]):
        return parsed
    total = math.fsum(given.values())
    return parsed | {"probs": {label: p / total for label, p in given.items()}, "rescaled": True}


# Ledger facts


def has_full_identities(fact: "Exposed") -> bool:
    """Format 1 entered none. Format 2's had no kinds and told less, but for a hosted API."""
    return any(":" in one or fact.provider == "api" for one in fact.identities)


def may_have_left_trace(fact: "Closed") -> bool:
    """Before format 3, only the receipt says."""
    return fact.left_trace is not False


# Registrations


class RegistrationFormat(StoredModel):
    version: Literal[1, 2] = 2


def with_rules(terms: "Terms", known: Callable[[], Mapping[str, "Rule"]]) -> "Terms":
    """Format 1 stored the checks in words alone. Each `known` rule was then at its first."""
    if terms.rules:
        return terms
    now = known()
    return terms.replace(rules={n: now[n].replace(version=1) for n in terms.checks if n in now})


# Reports and boards. Before their files had a mark, only name and wording told them for ours.

_NAMES_ITS_RECEIPT = {
    "report.html": r"<p>The receipt has the hash (\w{64}), and is signed by",
    "report.md": r"Its receipt has the hash `(\w{64})`, and is signed by",
    "disclosure.md": r"the receipt's hash is `(\w{64})`",
}
_REPORT_PICTURE = r"(timeline-\d+|latency(-by-size)?|reliability-(choice|noul|score))\.svg"
_OUR_SVG = '<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img"'
_SITE_KEYS = ["benchmark", "G_med", "headline", "board", "systems"]


def unmarked_page(name: str, text: str) -> tuple[str, bool] | None:
    """The hash of its receipt, and whether it states a rank."""
    found = re.search(_NAMES_ITS_RECEIPT[name], text)
    return (found[1], bool(re.search(r", rank \d+ of \d+", text))) if found else None


def is_report_picture(name: str, text: str) -> bool:
    return bool(re.fullmatch(_REPORT_PICTURE, name)) and text.startswith(_OUR_SVG)


def is_board_file(name: str, text: str, pools: Collection[str]) -> bool:
    """A picture or a site file."""
    stem = rf"({'|'.join(map(re.escape, pools))})(-hosted)?(-\d\d?)?"
    if re.fullmatch(rf"{stem}-results\.json", name):
        with suppress(ValueError, TypeError, RecursionError):
            return list(json.loads(text)) == _SITE_KEYS
    return bool(re.fullmatch(rf"{stem}-(cost|latency)\.svg", name)) and text.startswith(_OUR_SVG)


# Scores


class ScoreFormat(StoredModel):
    version: Literal[1, 3] = 3

    @property
    def by_first_rules(self) -> bool:
        """They priced what the system reported, with no floor, and had other built-in scorers."""
        return self.version == 1


def score_version(*, by_first_rules: bool) -> Literal[1, 3]:
    return 1 if by_first_rules else 3


def is_by_a_replaced_scorer(score: "Score") -> bool:
    return score.by_first_rules and bool(score.with_gold) and score.task.name == "questions"


def went_by_the_price_tables_hash(score: "Score") -> bool:
    """Format 1 did so, and not by the row's own rate, to say whether it was pre-registered."""
    return score.by_first_rules and "capability" not in score.details


def with_later_figures(score: "Score", cut_off: int) -> "Score":
    """Those that an older record lacks, and that follow from it and from its receipts."""
    if not score.by_first_rules:
        return score
    capability = score.headline.value if score.caps else None
    later = {"cut_off": cut_off, "capability": capability}
    return score.model_copy(update=later | {"unreadable": score.details.get("unreadable")})


def task_with_the_profile(pool: "PoolRecord") -> "TaskPin":
    """Before format 3 every pool had JevBench's profile, and its rows were registered under it."""
    return pool.task.replace(name="jevbench") if pool.is_from_before_tasks else pool.task


_ACCURACY = {"name": "accuracy", "unit": "share", "better": "higher", "bounds": (0, 1)}
_POINTS = {"unit": "points", "better": "higher", "bounds": (0, 100)}
_JEVBENCH_METRICS = (
    {"name": "capability", "ranks": True, **_POINTS},
    {"name": "composite", "ranks": True, "rests_on": ("answers", "latency", "cost"), **_POINTS},
    {"name": "intelligence", **_POINTS},
    {"name": "calibration", **_POINTS},
    {"name": "speed", "rests_on": ("latency",), **_POINTS},
    {"name": "cost", "rests_on": ("cost",), **_POINTS},
    _ACCURACY,
)


def score(stored: Json) -> Json:
    """Before there were tasks, a score with `generation` was of questions, and else of JevBench."""
    if "task" in stored:
        return stored
    try:
        return (_of_questions if stored.get("generation") else _of_jevbench)(stored) | stored
    except (KeyError, TypeError, AttributeError):
        raise ValueError("is no score of any release") from None


def _metrics(stored: Json, *described: Json) -> list[Json]:
    spans = stored["intervals"]
    return [m | {"value": stored[m["name"]], "interval": spans.get(m["name"])} for m in described]


def _of_questions(stored: Json) -> Json:
    return {
        "task": {"name": "questions"},
        "metrics": _metrics(stored, _ACCURACY | {"ranks": True}),
        "group_metrics": [_ACCURACY | {"ranks": True}],
        "bootstrap": stored["profile"]["bootstrap"],
        "caps": None,
    }


def _of_jevbench(stored: Json) -> Json:
    profile, speed = stored["profile"], stored["profile"]["speed"]
    capability, parts = stored.get("capability"), (stored["intelligence"], stored["calibration"])
    if "capability" not in stored and stored["complete"] and None not in parts:
        capability = sum(parts) / 2
    is_hosted = bool(stored.get("hosted"))
    return {
        "task": {"name": "jevbench"},
        "metrics": _metrics(stored | {"capability": capability}, *_JEVBENCH_METRICS),
        "group_metrics": [_ACCURACY, {"name": "competence", **_POINTS}],
        "bootstrap": profile["bootstrap"],
        "caps": {
            "time_limit_s": profile["time_limit_s"],
            "latency_factor": 1.0 if is_hosted else speed["latency_factor"],
            "latency_offset_s": 0.0 if is_hosted else speed["latency_offset_s"],
            "latency_s": speed["cap_s"],
            "usd_per_1000": profile["cost"]["cap_usd"],
        },
    }


# Pools


class PoolFormat(StoredModel):
    version: Literal[1, 3] = 3

    @property
    def is_from_before_tasks(self) -> bool:
        return self.version == 1


# What a record of version 1 said of its items, with the values that its hash leaves out.
_DESCRIBED: Json = {
    "types": ...,
    "option_counts": ...,
    "forms": ...,
    "level_counts": list(range(2, 11)),
    "noul_sides": [0, 2],
    "non_ascii_labels": True,
    "forms_of_every_item": [],
    "asset_sizes": None,
    "excluded": None,
    "chat": None,
}
_CHAT_DEFAULTS = {"max_tokens": 1024, "temperature": 0}


def _task_of_pool(description: Json) -> Json:
    return {"name": "questions" if description.get("chat") else "jevbench"}


def pool(stored: Json) -> Json:
    """Before there were tasks, a pool with `chat` was of questions, and else of JevBench."""
    if "task" in stored:
        return stored
    description = {key: stored[key] for key in _DESCRIBED if key in stored}
    with suppress(KeyError, TypeError):  # The record's own check says what is wrong with them.
        description["mean_labels"] = [bucket["labels"] for bucket in stored["sizes"]]
    if isinstance(chat := description.get("chat"), dict):
        description["chat"] = _CHAT_DEFAULTS | chat
    return {"version": 1, **stored, "task": _task_of_pool(description), "description": description}


def pool_as_entered(record: Json) -> Json:
    """From a record without its defaults, what the ledger has the hash of."""
    if record.get("version") != 1:
        return record
    old = {key: value for key, value in record.items() if key not in ("version", "description")}
    description = dict(record.get("description", {}))
    if old["task"] == _task_of_pool(description):
        del old["task"]
    with suppress(KeyError, TypeError, ValueError):  # If it was edited, the hash differs.
        pairs = zip(old["sizes"], description.pop("mean_labels"), strict=True)
        old["sizes"] = [bucket | {"labels": labels} for bucket, labels in pairs]
    if isinstance(chat := description.get("chat"), dict):
        # A tool may have saved 1.0 as 1.
        description["chat"] = {
            key: float(value) if key in ("temperature", "top_p") and type(value) is int else value
            for key, value in chat.items()
            if value != _CHAT_DEFAULTS.get(key)
        }
    said = {key: value for key, value in description.items() if value != _DESCRIBED.get(key, ...)}
    return said | old


# Rows

# These were once the row's own keys, and stood after these. A row's hash covers the order.
_STOOD_AFTER = {
    "serve": ("shim", "chat", "decisions"),
    "limits": ("mapping", "refused_forms"),
    "expected_refusals": ("probes",),
}


def in_row_order(terms: Json, own_keys: list[str]) -> Json:
    keys = (key for own in own_keys for key in (own, *_STOOD_AFTER.get(own, ())))
    return {key: terms[key] for key in keys if key in terms} | terms
