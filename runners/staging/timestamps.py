"""Asking the workspace's timestamp authority."""

from datetime import datetime

import httpx

from sealrun.manifests.errors import BadEvidence, ProviderFailed
from sealrun.manifests.evidence.timestamps import check_timestamp, timestamp_request
from sealrun.manifests.workspace import Workspace


def timestamp(workspace: Workspace, document: bytes) -> tuple[bytes, datetime] | None:
    """A checked token and its time, or None if the workspace has no authority."""
    authority, roots = workspace.settings.timestamps, workspace.timestamp_roots()
    if authority is None:
        return None
    hint = "Try again, or check [timestamps] in sealrun.toml."
    try:
        reply = httpx.post(
            authority.url,
            content=timestamp_request(document),
            headers={"Content-Type": "application/timestamp-query"},
            timeout=20,
        ).raise_for_status()
        return reply.content, check_timestamp(reply.content, document, roots, "its reply")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"the timestamp authority did not answer ({type(error).__name__})"
        raise ProviderFailed(cause, hint=hint) from error
    except BadEvidence as error:
        raise ProviderFailed(f"the timestamp authority: {error}", hint=hint) from error
