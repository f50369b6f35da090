"""What runs in a row's sandbox: one server, or several under our supervisor."""

from pathlib import Path

from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.files import pretty_json
from sealrun.orchestrator.prompting import protocol_of
from sealrun.runners.servers import tools


def services_of(row: Row) -> list[StartedService]:
    """In the order in which they start."""
    if row.serve is None:
        return []
    own = [StartedService(**dict(service)) for service in row.services]
    return [*own, *protocol_of(row).serving.services()]


def first_party_files(row: Row, folder: Path) -> dict[str, bytes]:
    """They are mounted read-only at /sealrun."""
    files = protocol_of(row).serving.files(folder)
    if len(services := services_of(row)) > 1:
        files |= {
            "supervisor.py": tools.source("supervisor.py"),
            "services.json": pretty_json([service.model_dump() for service in services]),
        }
    return files


def command_of(row: Row) -> list[str]:
    if len(services := services_of(row)) == 1:
        return services[0].command
    return ["python3", "-I", "-S", "/sealrun/supervisor.py", "/sealrun/services.json"]


def deviations_of(row: Row) -> list[str]:
    return row.deviations + protocol_of(row).serving.deviations()
