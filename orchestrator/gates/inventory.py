"""The inventory gate: the files on the node are the pinned ones, no more and no fewer."""

from collections.abc import Mapping, Sequence

from manifests.receipt import Check
from manifests.trees import PinnedFile
from orchestrator.gates.passage import check
from runners.host import Host

_MOST_NAMED = 10
_CHECKS = {
    "models": (
        "weights-match-manifest",
        "Restore the pinned files. If the change is meant, run `sealrun pin`, then `amend`.",
    ),
    "code": ("code-matches-pin", "The code changed on its way to the node; try again."),
    "wheels": ("environment-matches-lock", "Delete ~/.cache/sealrun/wheels, and try again."),
}
RULES = {
    "weights-match-manifest": "no weight file on the node is missing, changed or extra",
    "code-matches-pin": "no file of the row's code is missing, changed or extra",
    "environment-matches-lock": "every wheel has a hash that the lock lists",
}


def inventory_checks(host: Host, trees: Mapping[str, Sequence[PinnedFile]]) -> list[Check]:
    pins = {tree: {f.path: [f.size, f.sha256] for f in files} for tree, files in trees.items()}
    report = host.agent.call("inventory", trees=pins)
    checks = []
    for area, (name, mend) in _CHECKS.items():
        found = {tree: report[tree] for tree in trees if tree.split("/")[0] == area}
        problems = [
            f"{difference} in {tree}: {_some(seen[difference])}"
            for tree, seen in found.items()
            for difference in ("missing", "changed", "extra")
            if seen[difference]
        ]
        files, size = (sum(seen[key] for seen in found.values()) for key in ("files", "bytes"))
        detail = f"{files:,} files, {size:,} bytes, hashed by {host.facts['hasher']} on the node"
        checks.append(check(name, problems, detail if found else "the row has none", mend, **found))
    return checks


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more
