"""What a task is written with. The tasks that come with sealrun are the packages below."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealrun.manifests.evidence.scores import Metric
    from sealrun.manifests.inputs.items import Item
    from sealrun.orchestrator.contracts.board import BoardExtras
    from sealrun.orchestrator.contracts.grader import Grader
    from sealrun.orchestrator.contracts.pages import Pages, Picture
    from sealrun.orchestrator.contracts.task import Task

__all__ = ["BoardExtras", "Grader", "Item", "Metric", "Pages", "Picture", "Task"]

# On first use, so that importing one module of a task does not load all the contracts.
_MODULES = {
    "BoardExtras": "sealrun.orchestrator.contracts.board",
    "Grader": "sealrun.orchestrator.contracts.grader",
    "Item": "sealrun.manifests.inputs.items",
    "Metric": "sealrun.manifests.evidence.scores",
    "Pages": "sealrun.orchestrator.contracts.pages",
    "Picture": "sealrun.orchestrator.contracts.pages",
    "Task": "sealrun.orchestrator.contracts.task",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
