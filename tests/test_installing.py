"""What an installed sealrun takes from its surroundings: one name, declared packages, no Linux."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab import CHECKOUT

FOLDERS = ("manifests", "orchestrator", "runners", "teardown")
# They run in a sandbox, on the row's own packages.
SERVERS = CHECKOUT / "runners" / "servers"
WITHOUT_LINUX = """
import fcntl, os, select, signal, socket, sys, time
for module, names in {
    time: "CLOCK_BOOTTIME",
    os: "memfd_create pidfd_open posix_fallocate sched_getaffinity fdatasync O_PATH",
    fcntl: "F_SETPIPE_SZ",
    select: "epoll",
    signal: "pidfd_send_signal",
    socket: "AF_NETLINK NETLINK_ROUTE TCP_QUICKACK",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
import sealrun
assert "typer" not in sys.modules
assert sealrun.verify(sys.argv[1]) and sealrun.score(sys.argv[1]) and sealrun.report()
assert not [name for name in sys.modules if name.startswith(("typer", "sealrun.cli"))]
"""


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    sources = [p for f in FOLDERS for p in (CHECKOUT / f).rglob("*.py") if SERVERS not in p.parents]
    sources = [path for path in sources if "bundled" not in path.parts]
    names = {name for path in sources for name in imported_names(path)}
    distributions = packages_distributions()
    for name in names - sys.stdlib_module_names - {"sealrun"}:
        assert declared & set(map(canonicalize_name, distributions[name])), name


def test_the_agent_imports_only_itself_and_the_standard_library():
    for path in (CHECKOUT / "runners" / "agent").rglob("*.py"):
        assert set(imported_names(path)) <= sys.stdlib_module_names | {"sealrun"}, path


def test_verify_score_and_report_need_nothing_of_linux(lab):
    lab.row()
    folder = lab.run("measure", "toy")["dir"]
    for name in FOLDERS:
        (lab.root / f"{name}.py").write_text("raise SystemExit('a file of the user was run')")
    subprocess.run([sys.executable, "-c", WITHOUT_LINUX, folder], cwd=lab.root, check=True)
