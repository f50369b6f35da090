"""What is checked on the node before any weights move: the driver's CUDA, and the Python."""

import re

from sealrun.manifests.evidence.rentals import Needs
from sealrun.manifests.progress import Warned
from sealrun.orchestrator.attempt.rent import ReadyNode
from sealrun.orchestrator.attempt.target import Attempt
from sealrun.orchestrator.plan.needs import check_cuda, check_python, needs_of, python_of
from sealrun.runners.staging.registry import variables_of


def preflight(attempt: Attempt, node: ReadyNode) -> None:
    row, machine = attempt.plan.system.row, node.host.facts.hardware
    # A registry is asked about the image for x86-64 only.
    known = attempt.plan.placement.image_variables if machine.architecture == "x86_64" else None
    needs = needs_of(row, known)
    check_cuda(row, needs, machine.cuda)
    if row.image is None:
        check_python(row, machine.system_python, machine.pythons)
    elif python_of(row) or (needs.gpus and known is None):
        needs = _check_image(attempt, node, row.image)
    if needs.cuda and machine.cuda is None:
        attempt.on_progress(
            Warned(f"The driver does not say whether it supports CUDA {needs.cuda}.")
        )


def _check_image(attempt: Attempt, node: ReadyNode, image: str) -> Needs:
    """Only the image can tell, so it comes first, and not beside the weights."""
    from sealrun.runners.sandboxes.docker_images import programs_in

    row, host = attempt.plan.system.row, node.host
    node.sandbox.stage_image(row)
    needs = needs_of(row, variables_of(host.images[image][0].get("Config")))
    check_cuda(row, needs, host.facts.hardware.cuda)
    if wanted := python_of(row):
        program, library = f"python{wanted}", f"../lib/python{wanted}"
        found = programs_in(host, attempt.plan.node.settings, image, ["python3", program, library])
        default = None
        if link := re.search(r"python(3\.\d+)$", found.get("python3", "")):
            default = link[1]
        elif "python3" in found:
            # It is a copy or a script, so its name says nothing.
            default = wanted if found.keys() & {program, library} else "another version"
        check_python(row, default, [wanted] if program in found else [])
    return needs
