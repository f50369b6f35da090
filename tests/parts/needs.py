"""Real parts that a test needs: missing ones skip on a user's machine, and fail in CI."""

import os
import shutil

import pytest

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must have every real part: {reason}", pytrace=False)
    pytest.skip(reason)


def need_program(name):
    path = shutil.which(name, path=SYSTEM_PATH) or shutil.which(name)
    if path is None:
        lacking(f"{name} is not installed")
    return path


def need_root(why):
    if os.geteuid() != 0:
        lacking(f"only root can {why}")
