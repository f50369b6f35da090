"""What the controller and the launcher tell each other."""

from dataclasses import dataclass, field
from typing import Any, Literal

Harness = Literal["inspect", "lm-eval"]

PORT = 8000
SYSTEM_URL, JUDGE_URL = f"http://127.0.0.1:{PORT}/v1", f"http://127.0.0.1:{PORT}/judge/v1"
# Optional, and percent-encoded. They tell equal requests apart, and never leave the controller.
ITEM_HEADER, REPEAT_HEADER = "X-Sealrun-Item", "X-Sealrun-Repeat"
# The random tokens in a grading prompt, with spaces between them.
TOKENS_HEADER = "X-Sealrun-Tokens"
# Sent once the sample has had tools or a sandbox, since any later prompt may quote their output.
OUTPUT_HEADER = "X-Sealrun-After-Output"

# Inspect and dill take a package for an installed one only below a folder of this name.
PACKAGES = "/site-packages"
FOLDER_TAR, ROW_FILES = "/sealrun/task.tar", "/row"
# Of a row's files, the harness gets these beside the tokenizer.json itself.
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
# These are in memory. What the last one holds at the end is the run's log.
FOLDER, HOME, LOGS = "/task", "/home/task", "/logs"
# The dummy model puts this in its text and its tool arguments, so a trial shows where those go.
# It is a name in Python and a word in the shell, and has no digit that a scorer would pick out.
MARKER = "sealrun_dummy_reply"

# Of the pool's packages, a sample's sandbox may see only these. Another may hold a data set's gold.
LIBRARIES = (
    *("numpy", "scipy", "sympy", "mpmath", "networkx", "sortedcontainers", "typing_extensions"),
    *("pandas", "dateutil", "pytz", "tzdata", "six"),
    *("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"),
)
WITH_LIBRARIES = b"libraries"


@dataclass(frozen=True)
class Job:
    harness: Harness
    entry: str
    # The task's own arguments.
    args: dict[str, Any] = field(default_factory=dict)
    # How many requests to keep open. The relay decides how many the system gets.
    at_once: int = 1
    has_judge: bool = False
    # At `seal`, against the dummy model. Then the report describes each sample.
    is_trial: bool = False
    # Goes into every seed that the task does not give. `HarnessProcess` sets it.
    salt: str = ""


class Refused(Exception):
    """The task cannot be run, or its run has no score. The words are for the operator."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.cause, self.hint = cause, hint


@dataclass(frozen=True)
class Figure:
    """One metric, as the harness gave it."""

    # The metric's own name, such as "accuracy"; and its scorer, filter or subtask, if it has any.
    name: str
    of: list[str]
    value: float | None
    stderr: float | None = None
    higher_is_better: bool = True
    # Whether it rests on a number that only the system vouches for, such as a perplexity.
    is_self_reported: bool = False
    # By id, where the metric is the mean of these. Epochs are reduced. Unscored ones are left out.
    samples: dict[str, float] = field(default_factory=dict)
    # How many samples the harness left out of it, for want of a score.
    unscored: int = 0


@dataclass(frozen=True)
class Described:
    """A sample as the task's data has it, without the prompt around it where that can be told."""

    id: str
    texts: list[str]
    choices: list[str] | None
    target: str


@dataclass(frozen=True)
class Report:
    """Of a run in which every sample came to its end without an error."""

    version: str
    # The headline first.
    figures: list[Figure]
    ids: list[str]
    # The rest is given by a trial alone.
    described: list[Described] = field(default_factory=list)
    needs_tokenizer: bool = False
    # What the operator should know, in a sentence each.
    told: list[str] = field(default_factory=list)
