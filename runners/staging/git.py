"""An author's repository, fetched on the controller as data. Nothing in it is checked out here."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.manifests.errors import BadInput
from sealrun.runners.staging.addresses import leads_to_public

_HINT = "Check `git` and `ref` under [build], and that this machine can reach the repository."
_FOR_STRANGERS = (
    "A submission's repository is fetched without a login, and no redirect is followed: give its "
    "present address, ending in .git. The operator can lift that with --grant credentials."
)
_FOR_THE_NETWORK = re.compile(
    r"PATH|TMPDIR|GIT_EXEC_PATH|GIT_SSL_CA(INFO|PATH)|SSL_CERT_(FILE|DIR)|(?i:(https|all|no)_proxy)"
)
_prefetched: dict[tuple[str, str, bool], tempfile.TemporaryDirectory[str]] = {}


def _environment(url: str, anonymous: bool) -> dict[str, str]:
    careful = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    if not anonymous:
        return os.environ | careful
    if not leads_to_public(urlsplit(url).hostname or ""):
        raise BadInput("is on the controller's own machine or network", place=url, hint=_HINT)
    # Logins lie in ~/.netrc, in git's settings and variables, and in the repository around us.
    kept = {name: value for name, value in os.environ.items() if _FOR_THE_NETWORK.fullmatch(name)}
    nowhere = {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "https"}
    # A redirect could lead to a host that only this machine reaches.
    return kept | careful | nowhere | {"GIT_CONFIG_PARAMETERS": "'http.followRedirects=false'"}


def _git(url: str, anonymous: bool, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments],
            env=_environment(url, anonymous),
            cwd="/" if anonymous else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=600,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = f"git did not run to its end ({type(error).__name__})"
        raise BadInput(cause, place=url, hint="Install git, and check the network.") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:400]
        hint = _FOR_STRANGERS if anonymous else _HINT
        raise BadInput("cannot be fetched", place=url, hint=f"{hint} git said: {said}")
    return done.stdout.decode(errors="replace")


def resolve(url: str, ref: str, *, anonymous: bool = False) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    # An annotated tag is an object of its own; `^{}` names the commit behind it.
    wanted = (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref)
    printed = _git(url, anonymous, "ls-remote", url, *wanted)
    listed = dict(line.split()[::-1] for line in printed.splitlines())
    for name in wanted:
        if name in listed:
            return listed[name]
    raise BadInput(f"has no tag or branch {ref!r}", place=url, hint=_HINT)


def prefetch(url: str, commit: str, *, anonymous: bool = False) -> None:
    """For the next `archive` of this commit."""
    folder = tempfile.TemporaryDirectory()
    archive(url, commit, Path(folder.name, "tar"), anonymous=anonymous)
    _prefetched[url, commit, anonymous] = folder


def archive(url: str, commit: str, path: Path, *, anonymous: bool = False) -> None:
    if folder := _prefetched.pop((url, commit, anonymous), None):
        with folder:
            shutil.move(Path(folder.name, "tar"), path)
        return
    with tempfile.TemporaryDirectory() as bare:
        _git(url, anonymous, "init", "--quiet", "--bare", bare)
        try:
            _git(url, anonymous, "-C", bare, "fetch", "--quiet", "--depth=1", url, commit)
        except BadInput:
            # Some servers hand out only what a tag or branch points at.
            _git(url, anonymous, "-C", bare, "fetch", "--quiet", url, "+refs/*:refs/all/*")
        # This machine's git settings must not change what the commit's files hold.
        as_committed = ("core.autocrlf=false", "core.eol=lf", f"core.attributesFile={os.devnull}")
        options = [word for setting in as_committed for word in ("-c", setting)]
        as_tar = ["archive", "--format=tar", f"--output={path}", commit]
        _git(url, anonymous, "-C", bare, *options, *as_tar)
