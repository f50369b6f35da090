"""`make fuzz`: runs atheris on each target in turn, or replays an input that it saved."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz import BYTE_TARGETS, EDIT_TARGETS

_KEPT = Path(".fuzz")
_NAMES = (*BYTE_TARGETS, *EDIT_TARGETS)


def _fuzz_here(name, seconds, scratch):
    """Does not return: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(["sealrun"]):
        # The commands would import these later, uninstrumented.
        import sealrun._api.text.evidence
        import sealrun.orchestrator.commands.history
        import sealrun.teardown.reap  # noqa: F401
        from tests.fuzz.targets import all_targets

    with all_targets(scratch) as (targets, _):
        target, corpus = targets[name], _KEPT / name
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target.seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        longest = 12 if name in EDIT_TARGETS else max(4096, *map(len, target.seeds))
        options = f"-max_total_time={seconds} -max_len={longest} -timeout=30 -print_final_stats=1"

        def run(data):
            target.run(data)

        atheris.Setup([name, str(corpus), *options.split(), f"-artifact_prefix={corpus}-"], run)
        atheris.Fuzz()


def _fuzz(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        command = ["-m", "tests.fuzz", name, "--seconds", str(seconds), "--here", scratch]
        ran = subprocess.run(
            [sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    log = ran.stdout.decode(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", log)
    if ran.returncode or not runs:
        print(f"{name:16} FAILED\n{log[-5000:]}", flush=True)
        return False
    edges = re.findall(r"cov: (\d+)", log)[-1]
    print(f"{name:16} {int(runs[1]):>10,} inputs {int(edges):>6,} edges   no fault", flush=True)
    return True


def _replay(name, path):
    from tests.fuzz.targets import all_targets

    with tempfile.TemporaryDirectory() as scratch, all_targets(Path(scratch)) as (targets, _):
        targets[name].run(path.read_bytes())
    print("No fault.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(_NAMES)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run this one input")
    parser.add_argument("--here", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.targets) - set(_NAMES):
        parser.error(f"there is no target {min(unknown)!r}; choose from {', '.join(_NAMES)}")
    if given.replay and len(given.targets) != 1:
        parser.error("--replay needs one target")
    if given.here:
        _fuzz_here(given.targets[0], given.seconds, given.here)
    elif given.replay:
        _replay(given.targets[0], given.replay)
    else:
        passed = [_fuzz(name, given.seconds) for name in given.targets or _NAMES]
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
