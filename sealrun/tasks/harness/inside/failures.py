"""Why a task failed. Inspect's log has only the text of a traceback, so that is what is read."""

import re

from .messages import FOLDER, PACKAGES, Refused

_OWN_FRAME = re.compile(
    rf'File "(?:{FOLDER}/|{PACKAGES}/(?=inspect_evals/|lm_eval/tasks/\w+/))([^"]+)", line (\d+)'
)
DOWNLOAD = re.compile(
    r"gaierror|name ?resolution|Name or service not known|Network is unreachable|Couldn't reach"
    r"|offline ?mode|LocalEntryNotFound|find cache for|tries to download",
    re.IGNORECASE,
)
_LONGEST = 600


def place(traceback: str) -> str:
    """The innermost line of the task's own code, to end a cause with."""
    frames = _OWN_FRAME.findall(traceback)
    return " ({}, line {})".format(*frames[-1]) if frames else ""


def failure(what: str, message: str, traceback: str) -> Refused:
    """Without a hint: `seal` words that, since it knows where the folder is."""
    message = " ".join(message.split())
    if len(message) > _LONGEST:
        # Inspect quotes a refused request before the server's words.
        message = f"{message[: _LONGEST // 3]} ... {message[-_LONGEST * 2 // 3 :]}"
    if DOWNLOAD.search(traceback):
        what = "the task tries to download, and has no network"
    return Refused(f"{what}{place(traceback)}: {message}")
