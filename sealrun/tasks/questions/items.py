"""Chat items, and the one place where one becomes the messages that a system is shown."""

from string import ascii_uppercase
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.item_format import value_at
from sealrun.manifests.inputs.items import SPLITS, TIERS, Item, Parser, Split, Tier, own_words
from sealrun.manifests.io.json_text import as_typed, canonical
from sealrun.protocols.openai.prompts import Conversation, Messages
from sealrun.tasks.questions.settings import ChatSettings
from sealrun.tasks.questions.template import keys_in, rendered, unsent

LETTERS = ascii_uppercase
_HOW_TO_CHOOSE = 'End your reply with the line "ANSWER: X", where X is the letter of your choice.'
_HOW_TO_CHOOSE_ALL = (
    'One or more may be right. End your reply with the line "ANSWER: X", where X is the letters of '
    "all that are, separated by commas."
)


class Message(UserModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str
    name: str | None = None


class ChatItem(Item):
    if not TYPE_CHECKING:
        # No fields here: a file's own columns of these names are sealed as they came.
        expected: ClassVar
        tier: ClassVar
        split: ClassVar

    sealrun: ChatSettings
    # Only with a template can it be empty.
    input: list[Message]
    choices: list[str] | None = Field(None, min_length=2, max_length=len(LETTERS))
    target: list[str] = Field(default_factory=list)

    def _word(self, key: str) -> str:
        return str((self.model_extra or {}).get(key)).strip().lower()

    @property
    def secret_keys(self) -> tuple[str, ...]:
        return (*super().secret_keys, "ideal")

    @property  # type: ignore[misc]
    def tier(self) -> Tier | None:
        word = self._word("tier")
        return word if word in TIERS else None

    @property  # type: ignore[misc]
    def split(self) -> Split | None:
        return SPLITS.get(self._word("split"))

    @property  # type: ignore[misc]
    def expected(self) -> list[str] | None:
        return self.target if self.target and self.sealrun.scorer != "none" else None

    @property
    def texts(self) -> list[str]:
        """What nothing public may be named after."""
        return [self.id, *(message.content for message in self.input), *self._asked, *self.target]

    def _value(self, key: str) -> Any:
        if key == "input":
            return self.input[-1].content if self.input else None
        return value_at({**(self.model_extra or {}), "choices": self.choices}, key)

    @property
    def _listed(self) -> str:
        return "\n".join(map("{}) {}".format, LETTERS, self.choices or ()))

    def shown(self, key: str) -> str:
        value = self._value(key)
        if self.choices and key == "choices":
            return self._listed
        parts = value if isinstance(value, list) else [] if value is None else [value]
        return "\n".join(
            p if isinstance(p, str) else as_typed(p, space=" ").decode() for p in parts
        )

    @property
    def _keys(self) -> list[str]:
        return keys_in(self.sealrun.template or "")

    @property
    def _asked(self) -> list[str]:
        """Its own words. Those of a template, and the order of its keys, are not among them."""
        if not self._keys:
            return [m.content for m in self.input if m.role in ("user", "assistant")]
        return own_words((self.shown(key) for key in self._keys if key != "choices"), self.choices)

    @property
    def unsent_keys(self) -> list[str]:
        used = self._keys or ["input"]
        if self.sealrun.scorer == "choice":
            used.append("choices")
        values = {"input": self.input, "choices": self.choices, **(self.model_extra or {})}
        return list(unsent(values, used))

    @property
    def question(self) -> str:
        """The last that the user says, before any choices are added."""
        if template := self.sealrun.template:
            return rendered(template, self.shown)
        return next((m.content for m in reversed(self.input) if m.role == "user"), "")

    @property
    def template_shows_choices(self) -> bool:
        shown = {self.shown(key) for key in self._keys}
        return bool(self.choices) and (self._listed in shown or shown >= {*(self.choices or ())})

    @property
    def messages(self) -> Messages:
        messages = [message.model_dump(exclude_none=True) for message in self.input]
        if self.sealrun.template:
            messages[-1:] = [{"role": "user", "content": self.question}]
        if self.choices and self.sealrun.scorer == "choice" and not self.template_shows_choices:
            how = _HOW_TO_CHOOSE_ALL if self.sealrun.select_all else _HOW_TO_CHOOSE
            asking = [message for message in messages if message["role"] == "user"][-1]
            asking["content"] += f"\n\n{self._listed}\n\n{how}"
        if prompt := self.sealrun.system_prompt:
            # After the item's own, as Inspect has it.
            place = next(
                (n for n, m in enumerate(messages) if m["role"] != "system"), len(messages)
            )
            messages.insert(place, {"role": "system", "content": prompt})
        return messages

    @property
    def prompt(self) -> Conversation:
        return Conversation(self.messages, self.sealrun.sampling)

    @property
    def sent_text(self) -> str:
        return "\n".join(message["content"] for message in self.messages)

    @property
    def size(self) -> int:
        return len(as_typed(self.messages))

    def content(self) -> bytes:
        """Alike under any settings: a system that was asked this has seen it."""
        return canonical([self._asked or [m.content for m in self.input], self.choices]).encode()

    def line(self) -> bytes:
        record: dict[str, Any] = {"sealrun": None} | {
            k: v for k, v in self.values_by_key().items() if v is not None
        }
        record["sealrun"] = self.sealrun.model_dump(exclude_none=True)
        record["input"] = [message.model_dump(exclude_none=True) for message in self.input]
        return as_typed(record, space=" ") + b"\n"

    @classmethod
    def parser(cls, first: dict[str, Any], options: type[BaseModel] | None = None) -> Parser:
        shared = {"sealrun": ChatSettings.model_validate(first["sealrun"])}
        return lambda record: cls.model_validate(record | shared)
