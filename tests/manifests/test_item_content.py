"""An item's content is what the system is shown, however the item was saved."""

import pytest

from sealrun.manifests.io.json_text import STRICT_JSON
from sealrun.tasks.jevbench.items import DecisionItem

SAVED = """{"id": "a", "state": {"t": "caf\u00e9 au lait", "n": [1000, 19.9]}, "labels": ["x", "y"],
"question": {"type": "choice", "instructions": "Which?", "criteria": {"x": "X", "y": null}},
"assets": {"photo": {"format": "png", "data_base64": "AAAABBBB"}}}"""


def content(text):
    return DecisionItem.model_validate(STRICT_JSON.decode(text)).content()


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('"id": "a"', '"id": "b", "expected": "x", "tier": "hard", "note": 1', True),
        ('"x": "X", "y": null', '"y": null, "x": "X"', True),
        ("\u00e9 au lait", "e\u0301  au\\r\\nlait ", True),
        ("1000, 19.9", "1e3, 19.90", True),
        ('"n":', '"padding": null, "n":', True),
        ('AAAABBBB"', 'AAAA\\nBBBB", "type": "image"', True),
        ("1000, 19.9", "19.9, 1000", False),
        ("Which?", "What?", False),
        ('"y"', '"z"', False),
        ("BBBB", "CCCC", False),
    ],
)
def test_only_what_is_shown_counts(old, new, same):
    assert old in SAVED
    assert (content(SAVED.replace(old, new)) == content(SAVED)) == same
