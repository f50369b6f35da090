"""The groups by which scores are broken down. Their names are published, so they are guarded."""

from collections import Counter
from collections.abc import Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import folded
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.progress import counted

Groups = tuple[tuple[str, str], ...]

OTHER = "(other)"
FEWEST_ITEMS = 3
LONGEST_NAME = 64
_ALWAYS = ("family", "type", "tier", "split")


def groups_of(items: Sequence[Item], breakdowns: Sequence[str]) -> list[Groups]:
    """For each item of a whole pool. A key puts every item in a group, or none."""
    texts, given = set[str](), {key: list[str]() for key in ("family", *breakdowns)}
    if items and "family" in items[0].secret_keys:
        del given["family"]
    for item in counted("grouping items", items):
        texts.update(folded(text) for text in item.texts if len(text) <= 2 * LONGEST_NAME)
        for key, names in given.items():
            names.append(_name(item, key))
    columns = {}
    for key, names in given.items():
        safe = {
            name
            for name, count in Counter(names).items()
            if name and count >= FEWEST_ITEMS and folded(name) not in texts
        }
        if safe:
            columns[key] = [name if name in safe else OTHER for name in names]
    return [tuple((key, names[n]) for key, names in columns.items()) for n in range(len(items))]


def checked_breakdowns(items: Sequence[Item], keys: Sequence[str]) -> list[str]:
    if "type" in keys and any("type" in (item.model_extra or ()) for item in items):
        cause = "--by type: that is sealrun's name for the type of question"
        raise BadInput(cause, hint="Rename yours, as in --field family=type.")
    breakdowns = [key for key in dict.fromkeys(keys) if key not in _ALWAYS]
    for key in breakdowns:
        cause = f"--by {key[:80]}: "
        if key.partition(".")[0] in items[0].secret_keys:
            hint = "Name a key of your own bookkeeping, such as language."
            raise BadInput(f"{cause}group names are published, and that is secret", hint=hint)
        if all(_value(item, key) is None for item in items):
            known = {name for item in items for name in _keys(item)}
            inner = [name for name in sorted(known) if name.endswith(f".{key}")]
            hint = f" Did you mean {inner[0]!r}?" if inner else did_you_mean(key, known)
            raise BadInput(f"{cause}no item has that key.{hint}", hint="Correct it, or drop it.")
        if key not in dict(groups_of(items, [key])[0]):
            hint = (
                f"A group needs {FEWEST_ITEMS} items, and a name of up to {LONGEST_NAME} "
                "characters that is no item's text. Give a coarser key."
            )
            raise BadInput(f"{cause}none of its values can name a group", hint=hint)
    return breakdowns


def _keys(item: Item) -> list[str]:
    own = {key: value for key, value in item if key not in item.secret_keys}
    return [*own, *(f"{key}.{k}" for key, v in own.items() if isinstance(v, dict) for k in v)]


def _value(item: Item, key: str) -> object:
    value: object = item.values_by_key()
    for part in [key] if key in (item.model_extra or ()) else key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _name(item: Item, key: str) -> str:
    value = _value(item, key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    name = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    return name if len(name) <= LONGEST_NAME and name.isprintable() else ""
