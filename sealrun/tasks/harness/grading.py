"""From a harness's own figures to a score."""

from collections.abc import Mapping
from typing import Any

from sealrun.orchestrator.contracts.grader import Grader, Reply


class HarnessGrader(Grader):
    metrics = ()

    def grade(self, item: Any, reply: Reply) -> Mapping[str, float]:
        raise TypeError("a harness grades its own samples")
