"""What gates are made of: rules, which are frozen beforehand, and checks, which apply them."""

import json
import re
from typing import NamedTuple

from pydantic import JsonValue

from sealrun.manifests.evidence.receipt import Check, Gate
from sealrun.manifests.evidence.registration import Rule
from sealrun.runners.agent.timing.stop_rule import STOP_STATUSES

READ_THE_LOG = "Read the system's log, in private/system.log of the attempt."

# By a check's name: its description, and what a pre-registration freezes of it.
Rules = dict[str, tuple[str, Rule]]


def rule(description: str, *, version: int = 1, **parameters: JsonValue) -> tuple[str, Rule]:
    return description, Rule(version=version, parameters=parameters)


class Fix(NamedTuple):
    hint: str
    # For the author: the row's lines, and words in place of a hint that needs a workspace.
    toml: str = ""
    advice: str = ""


def check(
    name: str, problems: list[str], detail: str, hint: str | Fix = "", **evidence: object
) -> Check:
    """Passes, with `detail`, exactly when there are no problems."""
    fix = hint if isinstance(hint, Fix) else Fix(hint)
    if problems:
        evidence |= {
            key: text for key, text in (("toml", fix.toml), ("advice", fix.advice)) if text
        }
    return Check(
        name=name,
        passed=not problems,
        detail="; ".join(problems) or detail,
        mend=fix.hint if problems else "",
        evidence=evidence,
    )


def toml(table: str, **keys: JsonValue) -> str:
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join([table, *lines]).strip()


def as_refusal(status: int | None, sent: bytes, reply: bytes) -> str:
    """By the error's longest run of words, since its numbers vary and it may echo the request."""
    runs = re.findall(rb"\b[A-Za-z][A-Za-z ]{0,60}[A-Za-z]\b", reply[:4096])
    words = max((run for run in runs if run not in sent), key=len, default=b"").decode()
    may_be_one = status and 400 <= status < 600 and status not in (*STOP_STATUSES, 404, 405)
    # A framework's page for a crash would make a refusal of every crash.
    may_be_one = may_be_one and not re.search(rb"(?i)internal ?(server ?)?error|bad gateway", reply)
    return toml("[[refusals]]", status=status, text=words) if words and may_be_one else ""


def how_to_waive(name: str) -> str:
    return f'To measure it as it is, add {name} = "<why>" under [waivers].'


def log_may_explain(gate: Gate) -> bool:
    """Not where a reply that was served shows what is wrong."""
    return any(
        gate.name == "hold"
        or check.evidence.get("see_log")
        or (
            (status := (check.evidence.get("exchange") or {"status": 200})["status"]) != 200
            and not (check.evidence.get("advice") and status in range(400, 500))
        )
        for check in gate.failed
    )


def waived(found: Check, why: str | None) -> Check:
    """It lets the gate pass, and still says what was seen."""
    if found.passed or why is None:
        return found
    evidence = found.evidence | {"waived": why}
    return found.replace(passed=True, detail=f"waived: {found.detail}", mend="", evidence=evidence)
