"""The pool of the demo-chat row. Like a bundled row, it is set up when it is first named."""

from sealrun.manifests.inputs.item_files import read_items
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.pool_history import enter_pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.bundled import DEMO_ITEMS
from sealrun.tasks.questions.scorers import Scorer

_NAME = "demo-chat"
_SETTINGS = {
    "scorer": Scorer("includes"),
    "system_prompt": "Answer in a few words.",
    "max_tokens": 64,
}


def pool_named(workspace: Workspace, name: str) -> Pool:
    if name == _NAME and not (workspace.pools / name / RECORD_FILE).exists():
        items = read_items([DEMO_ITEMS.with_stem(name)], chat=_SETTINGS)
        with workspace.locked_ledger() as ledger:
            pool = Pool.seal(workspace.pools / name, items, workspace.pool_pub, public=True)
            enter_pool(workspace, ledger, pool, items)
    return workspace.pool(name)
