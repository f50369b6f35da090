"""Telling a credential from an ordinary setting by the name of its variable.

A model server has many tokens and keys that open nothing, so the words around one decide. Where
they say nothing, it counts as a credential. Stored rows are read by this too: it may only relax.
"""

import re

_CERTAIN = re.compile(r"\w*(SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY)")
_SUSPECT = re.compile(r"KEY|AUTH|\w*(?<!TIK)TOKEN")
# Before it, these leave no doubt.
_OF_ACCESS = re.compile(
    r"API|ACCESS|AUTH|OAUTH|BEARER|PRIVATE|SESSION|REFRESH|LICEN[SC]E|HF|HUB|GH|GITHUB"
)
# Before TOKEN or KEY: one of a vocabulary, or of a table.
_OF_DATA = re.compile(
    r"BOS|EOS|EOT|EOD|PAD|UNK|SEP|CLS|MASK|STOP|START|END|BEGIN|THINK|THINKING|REASONING|SPECIAL"
    r"|IMAGE|VIDEO|AUDIO|PER|FIRST|LAST|NEXT|NEW|MULTI|MAX|MIN|NUM|INPUT|OUTPUT|PROMPT|DRAFT"
    r"|LABEL|YES|NO|SORT|PARTITION|ROUTING|PUBLIC|TEXT|ANSWER"
)
# Anywhere before it: a switch.
_SWITCH = re.compile(r"DISABLE|ENABLE|SKIP|REQUIRE|RETURN")
# Anywhere after it: a quantity, a switch or a part of the engine.
_SETTING = re.compile(
    r"THRESHOLD|LIMIT|BUDGET|COUNTS?|SIZE|LEN|LENGTH|DIM|HEADS|BITS|RATIO|RATE|INTERVAL|TIMEOUT"
    r"|TTL|DELAY|LATENCY|PENALTY|BIAS|SCALE|USAGE|CAPACITY|TYPE|DTYPE|MODE|FORMAT|PREFIX|IDS"
    r"|ENABLED|DISABLED|REQUIRED|CACHE|BUCKETS?|PADDING|HEALING|CHUNK|QUANT|LOGPROBS?"
)


def is_credential(name: str) -> bool:
    words = name.upper().split("_")
    return any(map(_CERTAIN.fullmatch, words)) or any(
        _SUSPECT.fullmatch(word) and not _is_setting(words[:at], word, words[at + 1 :])
        for at, word in enumerate(words)
    )


def _is_setting(before: list[str], word: str, after: list[str]) -> bool:
    last = before[-1] if before else ""
    if _OF_ACCESS.fullmatch(last):
        return False
    if word in ("TOKEN", "KEY") and _OF_DATA.fullmatch(last):
        return True
    return any(map(_SWITCH.fullmatch, before)) or any(map(_SETTING.fullmatch, after))
