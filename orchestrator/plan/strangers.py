"""What holds for an accepted submission wherever it is pinned and planned.

`accept` has no network, so it cannot tell a private source from a public one. This can.
"""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.workspace import Workspace
from sealrun.runners.staging.addresses import leads_to_public
from sealrun.runners.staging.registry import repository_url

# The grant by which a submission may name what only the operator can reach.
CREDENTIALS = "credentials"


def is_limited(row: Row, key: str) -> bool:
    """Whether what this key names must be open to anybody. Only `accept` writes the hash."""
    sent = row.submission
    return bool(sent and sent.sha256) and not (sent and {key, CREDENTIALS} & {*sent.granted})


def _not_public(name: str, key: str, value: object, why: str) -> BadInput:
    hint = (
        "A submission gets none of the operator's logins. The author can make it public, or the "
        f"operator accepts the folder of {name} again with --grant {CREDENTIALS}."
    )
    return BadInput(f"{key} names {value}, {why}", place=f"rows/{name}", hint=hint)


def require_public_host(name: str, row: Row, key: str, host: str) -> None:
    if is_limited(row, key) and not leads_to_public(host):
        raise _not_public(name, key, host, "which is on the controller's own machine or network")


def require_public_sources(workspace: Workspace, name: str, row: Row) -> None:
    """Before pinning. What is pinned then is fetched by its hash, whoever asks."""
    closed = "which does not exist, or is private or gated"
    if row.build and row.build.git:
        require_public_host(name, row, "build.git", urlsplit(row.build.git).hostname or "")
    if row.image and is_limited(row, "serve.image"):
        from sealrun.runners.staging import images

        require_public_host(name, row, "serve.image", repository_url(row.image).host)
        if not images.is_public(row.image):
            raise _not_public(name, "serve.image", row.image, closed)
    if not is_limited(row, CREDENTIALS):
        return
    intake, total = workspace.settings.intake, 0
    for weights in row.weights:
        if weights.repo and not any(fnmatchcase(weights.repo, one) for one in intake.repos):
            from sealrun.runners.staging import hub

            if (size := hub.public_size(weights)) is None:
                raise _not_public(name, "weights.repo", weights.repo, closed)
            total += size
    if total > (most := max(intake.disk_gb, row.hardware.disk_gb)) * 10**9:
        cause = f"its weights take {total / 10**9:,.0f} GB, and the limit is {most:,} GB"
        hint = "Choose among the files with `include`, or raise `disk_gb` under [intake]."
        raise BadInput(cause, place=f"rows/{name}", hint=hint)
