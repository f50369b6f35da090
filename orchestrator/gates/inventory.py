"""The inventory gate: the files on the node are the pinned ones, no more and no fewer."""

from collections.abc import Mapping
from dataclasses import asdict

from sealrun.manifests.evidence.node import Built, Triage
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.gates.checks import Fix, Rules, check, rule
from sealrun.runners.agent.wire.staging import TreeReport

_MOST_NAMED = 10
_CHECKS = {
    "models": (
        "weights-match-manifest",
        "Restore the pinned files. If the change is meant, run `sealrun pin`, then `amend`.",
    ),
    "code": ("code-matches-pin", "The code changed on its way to the node; try again."),
    "wheels": ("environment-matches-lock", "Delete ~/.cache/sealrun/wheels, and try again."),
}


def rules(row: Row) -> Rules:
    rules = {
        "weights-match-manifest": rule("no weight file on the node is missing, changed or extra"),
        "code-matches-pin": rule(
            "no file of the row's code, or of ours, is missing, changed or extra"
        ),
        "environment-matches-lock": rule("every wheel has a hash that the lock lists"),
    }
    if not row.author_code:
        but = ", but for an auto_map that the row calls unused" if _unused_maps(row) else ""
        rules["no-author-code"] = rule(
            f"no snapshot holds a Python file, an auto_map or a pickle{but}"
        )
    if row.build:
        rules["packages-match-pin"] = rule(
            "the build gave the pinned package list, once there is one"
        )
    return rules


def inventory_checks(reports: Mapping[str, TreeReport], hasher: str) -> list[Check]:
    checks = []
    for area, (name, hint) in _CHECKS.items():
        found = {tree: report for tree, report in reports.items() if _area(tree) == area}
        problems = [
            f"{difference} in {tree}: {_some(paths)}"
            for tree, seen in found.items()
            for difference, paths in (
                ("missing", seen.missing),
                ("changed", seen.changed),
                ("extra", seen.extra),
            )
            if paths
        ]
        files, size = sum(r.files for r in found.values()), sum(r.bytes for r in found.values())
        detail = f"{files:,} files, {size:,} bytes, hashed by {hasher} on the node"
        evidence = {tree: asdict(report) for tree, report in found.items()}
        checks.append(
            check(name, problems, detail if found else "the row has none", hint, **evidence)
        )
    return checks


def _area(tree: str) -> str:
    return {"sealrun": "code", "build": "code"}.get(tree, tree.split("/")[0])


def _unused_maps(row: Row) -> list[str]:
    """It is safe to take the row's word: without a Python file, an auto_map can load nothing."""
    return [weights.name for weights in row.weights if weights.unused_auto_map]


def triage_checks(row: Row, triage: Mapping[str, Triage]) -> list[Check]:
    if row.author_code:
        return []
    unused = _unused_maps(row)
    problems = [
        f"{kind} in models/{name}: {_some(paths)}"
        for name, found in triage.items()
        for kind, paths in found
        if paths and not (kind == "auto_map" and name in unused)
    ]
    hint = "Leave those files out with `exclude`, or drop author_code = false from the row."
    detail = "no Python file or pickle" if unused else "no Python file, auto_map or pickle"
    return [check("no-author-code", problems, detail, Fix(hint, "author_code = true"))]


def package_checks(pinned: list[str] | None, built: Built | None) -> list[Check]:
    if built is None:
        return []
    packages = built.packages
    drift = {
        "new": set(packages) - set(pinned or packages),
        "gone": set(pinned or ()) - set(packages),
    }
    problems = [f"{how}: {_some(sorted(names))}" for how, names in drift.items() if names]
    standing = "as pinned" if pinned else "which become the pin if every gate passes"
    detail = f"{len(packages)} packages, {standing}"
    hint = (
        f"If the drift is meant, edit or delete the row's {PACKAGES_FILE}, and use `retry --why`."
    )
    return [check("packages-match-pin", problems, detail, hint)]


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more
