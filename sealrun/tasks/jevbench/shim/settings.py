"""A row's [shim] table: how System One questions become prompts for a stock engine."""

import re
import string
from collections.abc import Iterator
from typing import Annotated, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from sealrun.manifests.fields import Name, Sha256, UserModel
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.protocols.systemone.needs import MOST_LEVELS, MOST_OPTIONS
from sealrun.protocols.systemone.prompts import QuestionType

TYPES: tuple[QuestionType, ...] = get_args(QuestionType)
MESSAGE_SLOTS = ("state", "instructions", "options")
OPTION_SLOTS = ("label", "name", "description")
_MOST_OPTIONS_OF = {"noul": 2, "choice": MOST_OPTIONS, "score": MOST_LEVELS}


def slots_of(template: str) -> list[str]:
    """Only plain names: `str.format` would also follow `{state.__class__}`."""
    try:
        parts = [part[1:] for part in string.Formatter().parse(template) if part[1] is not None]
    except ValueError:
        raise ValueError("has a lone brace; write {{ or }} for a brace itself") from None
    if any(spec or conversion or not str(name).isidentifier() for name, spec, conversion in parts):
        raise ValueError("may hold only a name between braces; write {{ or }} for a brace itself")
    return [str(name) for name, _, _ in parts]


def _template(text: str) -> str:
    slots_of(text)
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


Template = Annotated[str, AfterValidator(_template)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]
WordName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class Layout(UserModel):
    name: Name
    types: list[QuestionType] = Field(default=list(TYPES), min_length=1)
    max_options: int = Field(MOST_OPTIONS, ge=2, le=MOST_OPTIONS)
    system: Template | None = None
    user: Template
    trim_ends: bool = False
    option: Template = "{label}. {name}: {description}"
    option_undescribed: Template = "{label}. {name}"
    bare_key: Pattern | None = None
    option_bare: Template = "{label}. {description}"
    option_separator: str = "\n"

    @model_validator(mode="after")
    def _shows_the_whole_question(self) -> Self:
        shown = slots_of(self.system or "") + slots_of(self.user)
        if missing := [slot for slot in MESSAGE_SLOTS if slot not in shown]:
            raise ValueError(f"neither `system` nor `user` holds {{{missing[0]}}}; add it")
        for key in ("option", "option_undescribed", "option_bare"):
            if "label" not in slots_of(getattr(self, key)):
                raise ValueError(f"`{key}` needs {{label}}, which is what the model answers with")
        return self


class Noul(UserModel):
    yes_first: bool = True
    yes: Template = "Yes"
    no: Template = "No"
    yes_description: Template = ""
    no_description: Template = ""


class Repeat(UserModel):
    max_characters: int = Field(ge=1)
    separator: Template


class Language(UserModel):
    """Chosen when more than `above` of the state and instructions match `characters`."""

    name: WordName
    characters: Pattern
    above: float = Field(ge=0, lt=1)


class WordSource(UserModel):
    """An author's Python file that holds words. It counts once it has a `sha256`."""

    file: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    origin: Annotated[str, Field(pattern=r"\S")]
    sha256: Sha256 | None = None
    words: dict[str, str] = Field(min_length=1)


class Temperatures(UserModel):
    noul: float = Field(1, gt=0)
    choice: float = Field(1, gt=0)
    score: float = Field(1, gt=0)


class Tolerances(UserModel):
    engine_noise: float = Field(0.001, gt=0, le=0.1)
    adapter_distance: float = Field(0.01, gt=0, lt=1)

    @model_validator(mode="after")
    def _noise_is_no_adapter(self) -> Self:
        if self.adapter_distance <= self.engine_noise:
            raise ValueError("adapter_distance must be above engine_noise, or noise would pass")
        return self


_PLAIN = Layout(
    name="plain",
    user="{state}\n\nQuestion: {instructions}\n{options}\n\nGive only the label of your answer.",
)


class Shim(UserModel):
    port: int = Field(8100, ge=1024, le=65535, strict=True)
    model: str = Field(min_length=1)
    base_model: str | None = Field(None, min_length=1)
    tokenizer: Name
    context_limit: int = Field(ge=16, le=2**21)
    template_variables: dict[WordName, bool | int | str] = Field(default={"enable_thinking": False})
    temperatures: Temperatures = Temperatures()
    decimals: int | None = Field(None, ge=4, le=15)
    layouts: list[Layout] = Field(default=[_PLAIN], min_length=1)
    noul: Noul = Noul()
    repeat: Repeat | None = None
    languages: list[Language] = Field(default_factory=list)
    words: dict[WordName, str | dict[str, str]] = Field(default_factory=dict)
    sources: list[WordSource] = Field(default_factory=list)
    tolerances: Tolerances = Tolerances()

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        if self.base_model == self.model:
            raise ValueError("`base_model` names the model without its adapter, so not `model`")
        if taken := {"messages", "add_generation_prompt"} & self.template_variables.keys():
            raise ValueError(f"the shim sets the template variable {min(taken)!r}; remove it")
        if taken := {*MESSAGE_SLOTS, *OPTION_SLOTS} & self.words.keys():
            raise ValueError(f"the shim fills in {{{min(taken)}}}; give the word another name")
        if taken := {"default", *TYPES} & {language.name for language in self.languages}:
            raise ValueError(f"a language cannot be named {min(taken)!r}")
        return self

    @model_validator(mode="after")
    def _every_question_has_one_layout(self) -> Self:
        covered = dict.fromkeys(TYPES, 1)
        for layout in self.layouts:
            reach = {kind: min(layout.max_options, _MOST_OPTIONS_OF[kind]) for kind in layout.types}
            gained = {kind: most for kind, most in reach.items() if most > covered[kind]}
            if not gained:
                raise ValueError(
                    f"the layout {layout.name!r} is never used, since the first that fits is "
                    "taken; move it up or remove it"
                )
            covered |= gained
        for kind, most in covered.items():
            if most < _MOST_OPTIONS_OF[kind]:
                raise ValueError(
                    f"no layout takes a {kind} question with {most + 1} options; "
                    "end with one that has neither `types` nor `max_options`"
                )
        return self

    @model_validator(mode="after")
    def _every_slot_can_be_filled(self) -> Self:
        used = set()
        for place, template, given in self._templates():
            known = [*given, *self.words]
            for slot in slots_of(template):
                if slot not in known:
                    raise ValueError(
                        f"{place} holds {{{slot}}}, which is not one of: {', '.join(known)}."
                        + did_you_mean(slot, known)
                    )
                used.add(slot)
        if unused := self.words.keys() - used:
            raise ValueError(f"no template holds the word {{{min(unused)}}}; use or remove it")
        return self

    @model_validator(mode="after")
    def _every_word_has_a_text(self) -> Self:
        variants = ["default", *TYPES, *(language.name for language in self.languages)]
        paths = []
        for name, word in self.words.items():
            if isinstance(word, str):
                paths.append(name)
                continue
            if unknown := word.keys() - set(variants):
                raise ValueError(f"words.{name}.{min(unknown)} is not one of {', '.join(variants)}")
            if "default" not in word and not word.keys() >= set(TYPES):
                raise ValueError(f"words.{name} needs a `default`, or a text for each type")
            paths += [f"{name}.{variant}" for variant in word]
        sourced = [path for source in self.sources for path in source.words]
        for path in sourced:
            if path not in paths:
                hint = did_you_mean(path, paths)
                raise ValueError(f"a source gives {path!r}, which is not in [shim.words].{hint}")
            if sourced.count(path) > 1:
                raise ValueError(f"two sources give the word {path!r}; keep one")
        return self

    def _templates(self) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        """Each template's place, its text, and the slots that the shim fills in there."""
        for layout in self.layouts:
            for key in ("system", "user", "option", "option_undescribed", "option_bare"):
                given = OPTION_SLOTS if key.startswith("option") else MESSAGE_SLOTS
                yield f"`{key}` of the layout {layout.name!r}", getattr(layout, key) or "", given
        for key in ("yes", "no", "yes_description", "no_description"):
            yield f"noul.{key}", getattr(self.noul, key), ()
        if self.repeat:
            yield "repeat.separator", self.repeat.separator, ()
