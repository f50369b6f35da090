"""Why a trial failed, as its author needs it: the place in the folder, the cause and the fix."""

import re
import shlex
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.tasks.harness.inside.failures import DOWNLOAD
from sealrun.tasks.harness.inside.messages import FOLDER
from sealrun.tasks.harness.process import Outcome

_LONGEST_CAUSE = 1500
_OWN_FRAME = re.compile(rf'File "{FOLDER}/([^"]+)", line (\d+)')
_NO_MODULE = re.compile(r"No module named '([\w-]+)")


def _hint(outcome: Outcome, root: Path) -> str:
    if DOWNLOAD.search(outcome.cause) or (not outcome.hint and DOWNLOAD.search(outcome.printed)):
        cache = shlex.quote(str(root.resolve() / ".cache"))
        return (
            "A sealed task has no network. Put its data into the folder, and read it from there. "
            "Or run it once yourself, on one sample, with "
            f"XDG_CACHE_HOME={cache} HF_HOME={cache}/huggingface "
            f"TIKTOKEN_CACHE_DIR={cache}/tiktoken, and seal it again: "
            "what is in .cache is sealed along, and is the task's ~/.cache."
        )
    if outcome.hint:
        return outcome.hint
    if module := _NO_MODULE.search(outcome.cause):
        return (
            f"Add the package that has {module[1]} to {root / 'requirements.txt'}. "
            "If it is your own code, move it into the folder."
        )
    if re.search("FileNotFoundError|No such file|Read-only file system", outcome.cause):
        return "The task sees only its own folder. Put the file there, and name it from there."
    return "Correct the task. It must come to a score whatever a model replies, even nonsense."


def explained(outcome: Outcome, root: Path) -> BadInput:
    is_placed = re.search(r"\.(py|ya?ml), line \d", outcome.cause)
    frames = [] if is_placed else _OWN_FRAME.findall(f"{outcome.printed}\n{outcome.cause}")
    place = f"{root / frames[-1][0]}, line {frames[-1][1]}" if frames else root
    cause = re.sub(rf"(?<![\w.-]){FOLDER}/", "", outcome.cause)[:_LONGEST_CAUSE]
    return BadInput(cause, place=place, hint=_hint(outcome, root))
