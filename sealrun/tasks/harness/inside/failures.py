"""Why a task failed. Inspect's log has only the text of a traceback, so that is what is read."""

import re

from .messages import FOLDER, PACKAGES, Refused

_OWN_FRAME = re.compile(
    rf'File "(?:{FOLDER}/|{PACKAGES}/(?=inspect_evals/|lm_eval/tasks/\w+/))([^"]+)", line (\d+)'
)
_NO_NETWORK = re.compile(
    r"gaierror|name resolution|Name or service not known|Network is unreachable"
    r"|OfflineModeIsEnabled|LocalEntryNotFoundError|Offline mode is enabled|find cache for"
)
_DOWNLOAD_HINT = (
    "Put the data in the task's folder. Its .cache is the harness's ~/.cache, so run the task once "
    "yourself with XDG_CACHE_HOME=FOLDER/.cache TIKTOKEN_CACHE_DIR=FOLDER/.cache/tiktoken."
)
_LONGEST = 600


def place(traceback: str) -> str:
    """The innermost line of the task's own code, to end a cause with."""
    frames = _OWN_FRAME.findall(traceback)
    return " ({}, line {})".format(*frames[-1]) if frames else ""


def failure(what: str, message: str, traceback: str) -> Refused:
    message = " ".join(message.split())
    if len(message) > _LONGEST:
        # Inspect quotes a refused request before the server's words.
        message = f"{message[: _LONGEST // 3]} ... {message[-_LONGEST * 2 // 3 :]}"
    if _NO_NETWORK.search(traceback):
        cause = f"the task tries to download, and has no network{place(traceback)}: {message}"
        return Refused(cause, _DOWNLOAD_HINT)
    hint = "Name the package in the folder's requirements.txt." * ("ModuleNotFound" in traceback)
    return Refused(f"{what}{place(traceback)}: {message}", hint)
