"""The controller's side of a node's `cache_dir`. Without one, it does nothing."""

from collections.abc import Callable

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.settings import CacheSettings, NodeSettings
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.client.agent import AgentClient


class NodeCache:
    def __init__(self, agent: AgentClient, settings: NodeSettings) -> None:
        ours = settings if isinstance(settings, CacheSettings) else CacheSettings()
        self._agent, self._folder = agent, ours.cache_dir
        self.most_bytes = int(ours.cache_gb * 10**9)
        if self._folder:
            try:
                agent.call(StagedFiles.open_cache, self._folder, self.most_bytes)
            except NodeFailed as error:
                hint = f"Check {self._folder} on the node, or change `cache_dir` in sealrun.toml."
                raise NodeFailed(error.cause, hint=error.mend or hint) from error

    def hashes(self) -> set[str]:
        return set(self._agent.call(StagedFiles.cached, self._folder)) if self._folder else set()

    def take(self, name: str, digest: str) -> bool:
        if not self._folder:
            return False
        return self._agent.call(StagedFiles.take_cached, self._folder, name, digest)

    def add(self, name: str, digest: str, is_public: Callable[[], bool]) -> None:
        if self._folder and is_public():
            self._agent.call(StagedFiles.add_to_cache, self._folder, name, digest, self.most_bytes)
