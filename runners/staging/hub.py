"""The Hugging Face Hub, as the controller uses it. Its token never leaves the controller."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import disable_progress_bars

from sealrun.manifests.errors import BadInput, ProviderFailed, SealrunError
from sealrun.manifests.inputs.model_manifest import Snapshot
from sealrun.manifests.inputs.row import WeightSource
from sealrun.manifests.inputs.weight_files import INDEX_SUFFIX, LARGEST_HEADER
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.parsing import validate
from sealrun.manifests.io.trees import PinnedFile, is_selected
from sealrun.runners.agent.staging.connections import stated_wait_s
from sealrun.runners.agent.staging.downloads import USUAL_WAIT_S

if TYPE_CHECKING:
    from huggingface_hub.hf_api import RepoFile


class RateLimited(ProviderFailed):
    def __init__(self, repo: str, wait_s: int) -> None:
        hint = f"Try again in {wait_s:,} s. With HF_TOKEN set, the Hub allows more calls."
        super().__init__("the Hub could not be asked (429)", place=repo, hint=hint)
        self.wait_s = wait_s


@contextmanager
def _asking_about(repo: str) -> Iterator[None]:
    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except SealrunError:
        raise
    except Exception as error:
        # The client raises the errors of whichever HTTP library it uses at present.
        refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
        reply = getattr(refusal, "response", None)
        status = getattr(reply, "status_code", None)
        if reply is not None and status == 429:
            raise RateLimited(repo, stated_wait_s(reply.headers.get) or USUAL_WAIT_S) from error
        if status in (401, 403, 404):
            raise BadInput(
                f"the Hub has no such repository, revision or file for you (status {status})",
                place=repo,
                hint="Check `repo` and `revision`. For gated weights, set HF_TOKEN.",
            ) from error
        cause = f"the Hub could not be asked ({status or type(error).__name__})"
        raise ProviderFailed(cause, place=repo, hint="Check the network, and try again.") from error


def fetch(repo: str, commit: str, path: str) -> Path:
    """Downloads a file into the user's own Hub cache."""
    with _asking_about(repo):
        return Path(hub.hf_hub_download(repo, path, revision=commit)).resolve()


def is_fetched(snapshot: Snapshot, path: str) -> bool:
    found = hub.try_to_load_from_cache(str(snapshot.repo), path, revision=snapshot.commit)
    return isinstance(found, str)


def listing(weights: WeightSource) -> "tuple[str, list[RepoFile]]":
    """The commit that the revision names, and all its files."""
    assert weights.repo
    from huggingface_hub.hf_api import RepoFile  # Slow to load, and only pinning needs it.

    api = hub.HfApi()
    with _asking_about(weights.repo):
        commit = str(api.model_info(weights.repo, revision=weights.revision).sha)
        tree = api.list_repo_tree(weights.repo, revision=commit, recursive=True)
        return commit, [entry for entry in tree if isinstance(entry, RepoFile)]


def pin(weights: WeightSource) -> tuple[str, list[PinnedFile], dict[str, Path]]:
    """The commit, the files, and those that were downloaded.

    LFS files are pinned by the Hub's own hashes. The others are downloaded and hashed.
    """
    assert weights.repo
    commit, entries = listing(weights)
    files, at_hand = [], {}
    for entry in entries:
        if is_selected(entry.path, weights.include, weights.exclude):
            listed = {"path": entry.path, "size": entry.size, "sha256": "0" * 64}
            file = validate(listed, PinnedFile, place=weights.repo, hint="Exclude that file.")
            if not entry.lfs or (file.path.endswith(INDEX_SUFFIX) and file.size <= LARGEST_HEADER):
                at_hand[file.path] = fetch(weights.repo, commit, file.path)
            digest = entry.lfs.sha256 if entry.lfs else sha256_file(at_hand[file.path])
            files.append(file.model_copy(update={"sha256": digest}))
    return commit, files, at_hand


def public_size(weights: WeightSource) -> int | None:
    """The bytes of its selected files, or None unless anybody can download them."""
    try:
        commit, entries = listing(weights)
        chosen = [e for e in entries if is_selected(e.path, weights.include, weights.exclude)]
        # Not any file: a gated repository may show its README.md to anyone.
        largest = max(chosen or entries, key=lambda entry: entry.size)
        url = hub.hf_hub_url(str(weights.repo), largest.path, revision=commit)
        with _asking_about(str(weights.repo)):
            hub.get_hf_file_metadata(url, token=False)
    except (BadInput, ValueError):
        return None
    return sum(entry.size for entry in chosen)


def needs_token(snapshot: Snapshot) -> bool:
    return hub.get_token() is not None and not is_public(snapshot)


def is_public(snapshot: Snapshot) -> bool:
    assert snapshot.repo
    # Not the first file: a gated repository may show its README.md to anyone.
    largest = max(snapshot.files, key=lambda file: file.size)
    url = public_address(snapshot, largest.path, None)
    try:
        with _asking_about(snapshot.repo):
            hub.get_hf_file_metadata(url, token=False)
    except BadInput:
        return False
    return True


def public_address(snapshot: Snapshot, path: str, hub_url: str | None) -> str:
    assert snapshot.repo
    endpoint = hub_url.rstrip("/") if hub_url else None
    return hub.hf_hub_url(snapshot.repo, path, revision=snapshot.commit, endpoint=endpoint)


def signed_address(snapshot: Snapshot, path: str) -> str | None:
    """The short-lived URL that the Hub redirects a gated file to. It needs no token.

    None if the Hub serves the file itself, as it does with those that are not in LFS or Xet.
    """
    url = public_address(snapshot, path, None)
    with _asking_about(str(snapshot.repo)):
        # By default, recent clients ask for Xet's metadata, which comes without a redirect.
        metadata = hub.get_hf_file_metadata(url, headers={"Accept": "*/*"})
    location = urljoin(url, metadata.location)
    return location if urlsplit(location).netloc != urlsplit(url).netloc else None
