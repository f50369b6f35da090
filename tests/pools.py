"""Items and pools without a workspace."""

from sealrun.manifests.inputs.item_format import Assumed
from sealrun.manifests.inputs.items import Items
from sealrun.orchestrator import pools
from sealrun.orchestrator.tasks import installed_pin
from sealrun.tasks.jevbench.reading import SystemOneFormat


def read_items(files, gold=(), fields=None, **more):
    return pools.SourceReader(pools.Source(files, gold, fields, **more)).read().items


def questions_of(plaintext):
    return pools.items_of(plaintext, installed_pin("questions"))


def decision_pool(folder, items, recipient, **more):
    read = pools.ReadItems(installed_pin("jevbench"), SystemOneFormat(), Items.of(items), Assumed())
    return pools.write_pool(folder, read, recipient, public=True, **more)
