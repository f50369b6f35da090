"""Lets a task find what one run of it with a network has left in the folder's cache."""

import os
from functools import wraps
from inspect import signature
from typing import Any

import inspect_ai.dataset
from inspect_ai.dataset._sources import hf

from .messages import HOME


def use_cached_data() -> None:
    """Inspect saves a data set that is pinned by revision, but leaves finding it to `datasets`.

    Offline, that finds none with a `data_dir`, such as GSM8K.
    """
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", f"{HOME}/.cache/tiktoken")
    load, key_of = hf.hf_dataset, hf.mm3_hash

    @wraps(load)
    def hf_dataset(*args: Any, **options: Any) -> Any:
        call = signature(load).bind(*args, **options)
        try:
            return load(*args, **options)
        except (ValueError, ConnectionError):
            if not (revision := call.arguments.get("revision")):
                raise
        # It reads its cache only without a revision. The key still names the one that was asked.
        split = call.arguments["split"]
        hf.mm3_hash = lambda text: key_of(text.replace(f"{split}None{{", f"{split}{revision}{{"))
        call.arguments["revision"] = None
        try:
            return load(*call.args, **call.kwargs)
        finally:
            hf.mm3_hash = key_of

    inspect_ai.dataset.hf_dataset = hf_dataset
