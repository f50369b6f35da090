"""Turning a fuzzer's bytes into edits of a JSON document, so that the result is still JSON."""

import json
from copy import deepcopy

BYTES_AN_EDIT = 3
_MOST_EDITS = 4
AWKWARD = [
    *(None, True, 0, -1, 2, 0.5, 1e308, 10**30, float("nan"), float("inf")),
    *("", "x", "\0", "\ud800", "..", "/", "x" * 5000, "NaN", "1e999999", "999999999999999"),
    *("2020-01-01T00:00:00", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"),
    *("plan", "gate", "create", "created", "offer", "ended", "kept", "unconfirmed", "instance"),
    *([], [None], [[]], {}, {"x": None}, {"..": "x"}, {"\ud800": "\0"}),
]
REMOVE, _REPEAT = len(AWKWARD), len(AWKWARD) + 1
ACTIONS = len(AWKWARD) + 2


def places(document, depth=5):
    """Each container and key. Of a list inside the document, its first entry stands for all."""
    level, found = [document], []
    for _ in range(depth):
        here = [
            (part, key)
            for part in level
            if isinstance(part, dict | list)
            for key in (part if isinstance(part, dict) else range(len(part)))
            if isinstance(part, dict) or part is document or key == 0
        ]
        found += here
        level = [part[key] for part, key in here]
    return found


def edit(place, action):
    return place.to_bytes(2, "big") + bytes([action])


def edited(document, data):
    document = json.loads(json.dumps(document))
    for start in range(0, min(len(data), _MOST_EDITS * BYTES_AN_EDIT) - 2, BYTES_AN_EDIT):
        if not (found := places(document)):
            break
        part, key = found[int.from_bytes(data[start : start + 2], "big") % len(found)]
        action = data[start + 2] % ACTIONS
        if action == REMOVE:
            del part[key]
        elif action == _REPEAT and isinstance(part, list):
            part.insert(0, deepcopy(part[key]))
        elif action == _REPEAT:
            part[key] = [part[key]]
        else:
            part[key] = deepcopy(AWKWARD[action])
    return document
