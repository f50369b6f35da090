"""From the replies of a run to its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import Bounds, Caps, Interval, LaterScorer, Metric
from sealrun.manifests.inputs.frozen import Profile
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.orchestrator.contracts.grades import Grades, GradeTable, GroupName
from sealrun.orchestrator.contracts.protocol import AnyProtocol

# The numbers of one item, by name. None leaves the item out, as for one without gold.
Grade = Mapping[str, float] | None


@dataclass(frozen=True)
class Reply:
    """What the system made of one item."""

    # False if it refused, failed or timed out, or read only a part of the item.
    answered: bool
    result: ItemResult
    _protocol: AnyProtocol

    @cached_property
    def text(self) -> str:
        """The final answer, without reasoning. Empty if there is none."""
        return self._protocol.answer(self.result) if self.answered else ""

    @property
    def cut_off(self) -> bool:
        """Whether the limit of tokens ended it."""
        return self.result.ending == "cut-off"

    @property
    def probabilities(self) -> Mapping[str, float] | None:
        """By label, from a protocol whose answers have them."""
        return self.result.probs if self.answered else None


@dataclass(frozen=True)
class Grading:
    """What a run is graded under."""

    pool: PoolRecord
    protocol: AnyProtocol
    profile: Profile
    is_complete: bool = True
    is_hosted: bool = False
    # By how much the field does better on the pool's open split than on its sealed one.
    gap: float = 0
    later_scorer: LaterScorer | None = None
    # Gives the code that is sealed with the pool, by its hash.
    scorer_of: Callable[[str], Any] | None = None
    # For recomputing what an older release signed.
    by_first_rules: bool = False
    with_exact_bins: bool = False
    # Those of the driver's `Ending`, in a run that has one.
    grades: Mapping[str, Any] | None = None

    @property
    def is_under_load(self) -> bool:
        """Then a latency is partly the wait behind our other requests, and must grade nothing."""
        return self.pool.concurrency > 1


@dataclass(frozen=True)
class Figures:
    """What `compute` gave for the run itself, less what may not be published."""

    table: GradeTable
    values: Mapping[str, float]
    interval: Callable[[str, Bounds], Interval | None]


class Grader(ABC):
    """Grades one run. Only `metrics` and `grade` must be given."""

    # The headline comes first.
    metrics: ClassVar[Sequence[Metric]]
    # With the constants that the task takes from a scoring profile.
    profile_model: ClassVar[type[Profile]] = Profile
    # Whether `grade` reads a reply's text, and the score has the speed of its generation.
    reads_text: ClassVar[bool] = True
    # Whether a key of `groups` is shown even where all the items are in one group.
    shows_lone_groups: ClassVar[bool] = False

    def __init__(self, grading: Grading) -> None:
        self.grading = grading

    @abstractmethod
    def grade(self, item: Any, reply: Reply) -> Mapping[str, float]:
        """It gets unanswered items too, and must give them the worst that an answer could get."""

    def grade_all(self, replies: Iterable[tuple[Any, Reply]]) -> Iterable[Grade]:
        """In the same order. Items without gold get no grade."""
        for item, reply in replies:
            # A forgotten `return` must be an error, and not leave the item out.
            yield None if item.expected is None else self.grade(item, reply) or {}

    def compute(self, grades: Grades) -> Mapping[str, ArrayLike]:
        """Each metric, for each resample. By default, the mean of the number with its name."""
        return {metric.name: grades.mean(metric.name) for metric in self.metrics}

    # The rest is seldom needed.

    @property
    def group_metrics(self) -> Sequence[Metric]:
        """Those that are also given for each group. `compute` gets that group's grades."""
        return [metric for metric in self.metrics if metric.rests_on == ("answers",)]

    def groups(self, item: Any) -> Mapping[str, str]:
        """By key. Items are resampled among those that share all of these."""
        return {"tier": item.tier or "standard", "split": item.split or "sealed"}

    def withholds(self, table: GradeTable, figure: str, group: GroupName | None) -> bool:
        """Whether it could give away an item, in a way that the sizes of groups do not show."""
        return False

    @property
    def caps(self) -> Caps | None:
        return None

    @property
    def runs_foreign_code(self) -> bool:
        """Such code might grade by chance, so a run's signed figures may not change."""
        return self.grading.pool.task.sha256 is not None

    def details(self, figures: Figures) -> dict[str, Any]:
        """More keys for the score, as JSON. They are published."""
        return {}


@dataclass(frozen=True)
class Given:
    """A metric as a driver's program computed it. Its numbers are finite."""

    metric: Metric
    value: float | None
    stderr: float | None = None
    # By id, where the value is their mean.
    samples: Mapping[str, float] = field(default_factory=dict)
    # How many items it leaves out, for want of a grade.
    unscored: int = 0
    # Whether it rests on a number that only the system vouches for.
    is_self_reported: bool = False
    # How many it left out at `seal`, unless that was all of them.
    unscored_at_seal: int = 0


class DriverGrader(Grader):
    """For a task with a driver, which has graded the run itself. Each pool has its own metrics."""

    metrics = ()

    @property
    @abstractmethod
    def given(self) -> Sequence[Given]:
        """From `grading.grades`. The headline comes first."""

    def grade(self, item: Any, reply: Reply) -> Mapping[str, float]:
        raise TypeError("a driver grades its own items")
