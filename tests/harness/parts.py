"""The real harnesses, installed once for all tests, in this machine's own cache."""

import functools
import os
import tempfile
from pathlib import Path

import pytest

from sealrun.manifests.errors import NotFetched
from sealrun.tasks.harness import environment
from tests.parts.needs import lacking, need_program

# For the environment of a command whose HOME a test changes.
SHARED_CACHE = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")}


@functools.cache
def packages(harness, also=()):
    """Whatever writes in this folder, even bytecode, costs the next test an install."""
    need_program("bwrap")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as empty:
        patch.setenv("XDG_CACHE_HOME", SHARED_CACHE["XDG_CACHE_HOME"])
        try:
            return environment.installed(environment.lock(harness, Path(empty), also))
        except NotFetched as error:
            return lacking(f"no package index gives {harness}: {error} {error.mend}")


def gsm8k():
    """A folder with gsm8k-test.jsonl, and the solutions that OpenAI published beside it."""
    if not (folder := os.environ.get("GSM8K_DIR")):
        lacking("GSM8K_DIR names no folder with GSM8K and its published solutions")
    return Path(folder)
