"""A model as its repository's files describe it. Nothing of it is run, nor is its name read."""

import json
from contextlib import suppress
from fnmatch import filter as matching
from functools import cached_property
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import WeightSource
from sealrun.manifests.io.parsing import validate
from sealrun.manifests.io.trees import is_selected
from sealrun.runners.staging import hub

_INCLUDE = ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
# Folders, such as gpt-oss's original/ and metal/, hold other formats of the same weights.
_FOLDERS = "*/*"
_MISTRAL_WEIGHTS, _MISTRAL_TOKENIZERS = "consolidated*", ["tekken.json", "tokenizer.model.v*"]
_MISTRAL_NAMES = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
}
_LARGEST_READ = 2**27
# Their authors ship code, but vLLM and transformers have their own, which is kept up to date.
_BUILT_IN = ("phi", "phi3", "phimoe", "deepseek_v2", "deepseek_v3", "falcon")


class Model:
    def __init__(self, name: str) -> None:
        """`name` is ORG/REPO, or ORG/REPO@REVISION."""
        self.repo, _, revision = name.partition("@")
        given = {"name": "base", "repo": self.repo, "revision": revision or None}
        source = validate(given, WeightSource, place="--model", hint="Give it as ORG/REPO.")
        self.commit, entries = hub.listing(source)
        self._sizes = {entry.path: entry.size for entry in entries if "/" not in entry.path}
        weights = matching(self._sizes, "*.safetensors")
        mistrals = matching(weights, _MISTRAL_WEIGHTS)
        self.has_mistral_tokenizer = not self.template and any(
            matching(self._sizes, pattern) for pattern in _MISTRAL_TOKENIZERS
        )
        is_for_transformers = weights != mistrals and self.has("config.json")
        self.in_mistral_format = bool(mistrals and self.has("params.json")) and (
            self.has_mistral_tokenizer or not is_for_transformers
        )
        if not (is_for_transformers or self.in_mistral_format):
            hint = "Name a whole model in transformers' format. For an adapter, see docs/rows.md."
            cause = "has no config.json with safetensors beside it"
            raise BadInput(cause, place=self.repo, hint=hint)

    def has(self, path: str) -> bool:
        return path in self._sizes

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        is_readable = 0 < self._sizes.get(path, 0) <= _LARGEST_READ
        return hub.fetch(self.repo, self.commit, path).read_bytes() if is_readable else b""

    def json(self, path: str) -> dict[str, Any]:
        found: Any = None
        with suppress(ValueError, RecursionError):
            found = json.loads(self.read(path)) if self.has(path) else {}
        if not isinstance(found, dict):
            cause = f"its {path} is no JSON object"
            raise BadInput(cause, place=self.repo, hint="Name another model.")
        return found

    @cached_property
    def config(self) -> dict[str, Any]:
        if not self.in_mistral_format:
            return self.json("config.json")
        own = {_MISTRAL_NAMES.get(key, key): v for key, v in self.json("params.json").items()}
        return {"model_type": "mistral"} | own

    @property
    def kind(self) -> str:
        return str(self.config.get("model_type"))

    @cached_property
    def template(self) -> str:
        """The chat template, from where transformers looks for it."""
        if text := self.read("chat_template.jinja"):
            return text.decode(errors="replace")
        for path in ("chat_template.json", "tokenizer_config.json"):
            found = self.json(path).get("chat_template")
            for named in found if isinstance(found, list) else ():
                if isinstance(named, dict) and named.get("name") == "default":
                    found = named.get("template")
            if found and isinstance(found, str):
                return found
        return ""

    def has_tokens(self, *tokens: str) -> bool:
        paths = ("tokenizer_config.json", "added_tokens.json", "tokenizer.json", "tekken.json")
        quoted = [json.dumps(token).encode() for token in tokens]
        return any(all(one in text for one in quoted) for text in map(self._vocabulary, paths))

    def _vocabulary(self, path: str) -> bytes:
        if path != "tokenizer_config.json":
            return self.read(path)
        # Its template quotes tags too.
        return json.dumps(self.json(path).get("added_tokens_decoder")).encode()

    @cached_property
    def named_code(self) -> dict[str, list[str]]:
        """By file, the classes that its `auto_map` names: MODULE.CLASS, or REPO--MODULE.CLASS."""
        found: dict[str, list[str]] = {}
        for path in matching(self._sizes, "*config*.json"):
            config = self.json(path)
            for part in (config, *config.values()):
                for key in ("auto_map", "custom_pipelines") if isinstance(part, dict) else ():
                    if isinstance(part.get(key), dict | list):
                        found[path] = [*found.get(path, []), *_strings(part[key])]
        return found

    @property
    def runs_own_code(self) -> bool:
        unused = {"config.json"} if self.kind in _BUILT_IN else set()
        return bool(self.named_code.keys() - unused) and not self.in_mistral_format

    @property
    def code_elsewhere(self) -> list[WeightSource]:
        """Other repositories, from which transformers would fetch code at the start."""
        names = (name for names in self.named_code.values() for name in names if "--" in name)
        repos = sorted({name.partition("--")[0] for name in names}) if self.runs_own_code else []
        found = []
        for number, repo in enumerate(repos, 1):
            given = {"name": f"code-{number}", "repo": repo, "include": ["*.py"]}
            hint = "Its `auto_map` names no repository. Name another model."
            source = validate(given, WeightSource, place=self.repo, hint=hint)
            found.append(source.model_copy(update={"revision": hub.listing(source)[0]}))
        return found

    @property
    def source(self) -> WeightSource:
        """One copy of the weights, and what is needed to load it."""
        include = _INCLUDE + ["*.py"] * self.runs_own_code
        include += ["tokenizer.model.v*"] * self.has_mistral_tokenizer
        other_copy = "model*.safetensors*" if self.in_mistral_format else _MISTRAL_WEIGHTS
        return WeightSource(
            name="base",
            repo=self.repo,
            revision=self.commit,
            include=include,
            exclude=[_FOLDERS, other_copy],
        )

    @property
    def weights_gb(self) -> float:
        paths, exclude = ["*.safetensors"], self.source.exclude
        return sum(n for path, n in self._sizes.items() if is_selected(path, paths, exclude)) / 1e9


def _strings(auto_map: dict[str, Any] | list[Any]) -> list[str]:
    """A tokenizer's entry is a pair, of which one may be null."""
    values = auto_map.values() if isinstance(auto_map, dict) else auto_map
    flat = (one for value in values for one in (value if isinstance(value, list) else [value]))
    return [one for one in flat if isinstance(one, str)]
