"""The core names no benchmark. import-linter sees to it that the core imports none."""

import re

from tests.lab import CHECKOUT

CORE = "manifests", "orchestrator", "runners", "teardown"
# The bundled rows and pools are a user's kind of file, for the demos.
EXEMPT = "manifests/upgrade.py", "manifests/bundled/rows", "manifests/bundled/pools"


def test_only_the_upgrade_names_a_benchmarks_figures():
    found = {}
    for path in (path for folder in CORE for path in (CHECKOUT / folder).rglob("*")):
        name = path.relative_to(CHECKOUT).as_posix()
        if path.is_file() and "__pycache__" not in name:
            words = rb"calibration|has_axes" + rb"|noul|intelligence" * (
                not name.startswith(EXEMPT)
            )
            if named := re.findall(words, path.read_bytes(), re.I):
                found[name] = named
    assert list(found) == ["manifests/upgrade.py"]
