"""What gates are made of: rules, which are frozen beforehand, and checks, which apply them."""

from pydantic import JsonValue

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.evidence.registration import Rule

READ_THE_LOG = "Read the system's log, in private/system.log of the attempt."

# By a check's name: its description, and what a pre-registration freezes of it.
Rules = dict[str, tuple[str, Rule]]


def rule(description: str, *, version: int = 1, **parameters: JsonValue) -> tuple[str, Rule]:
    return description, Rule(version=version, parameters=parameters)


def check(name: str, problems: list[str], detail: str, hint: str = "", **evidence: object) -> Check:
    """Passes, with `detail`, exactly when there are no problems."""
    return Check(
        name=name,
        passed=not problems,
        detail="; ".join(problems) or detail,
        mend=hint if problems else "",
        evidence=evidence,
    )


def waived(found: Check, why: str | None) -> Check:
    """It lets the gate pass, and still says what was seen."""
    if found.passed or why is None:
        return found
    evidence = found.evidence | {"waived": why}
    return found.replace(passed=True, detail=f"waived: {found.detail}", mend="", evidence=evidence)
