"""What a chat model is asked: messages, and how to sample its reply."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.prompt import Prompt

# At some 400 bytes an event, the stream of such an answer still fits in what the agent reads.
MOST_ANSWER_TOKENS = 2**15
Messages = list[dict[str, str]]
# The forms of conversation that a chat template may not take, with the roles that come first.
FORMS = {
    "system-message": ["system"],
    "several-system-messages": ["system", "system"],
    "developer-message": ["developer"],
    "several-turns": ["user", "assistant"],
}
_ROLES = ("system", "developer", "user", "assistant")
_CORRECT_IT = "Correct the task's `prompt`."


@dataclass(frozen=True, slots=True)
class Sampling:
    """The same for every item of a pool, and public."""

    max_tokens: Annotated[int | None, Field(ge=1, le=MOST_ANSWER_TOKENS)] = None
    """None lets each model use its context."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    top_p: Annotated[float | None, Field(gt=0, le=1)] = None
    seed: Annotated[int | None, Field(ge=0, lt=2**31)] = None
    stop: Annotated[list[str] | None, Field(max_length=4)] = None

    @property
    def generation(self) -> dict[str, Any]:
        """As a request names them, apart from the limit."""
        names = ("temperature", "top_p", "seed", "stop")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class ChatNeeds(StoredModel):
    forms: list[str] = Field(default_factory=list)
    chat: Sampling = Sampling()


@dataclass(frozen=True, slots=True, repr=False)
class Conversation(Prompt):
    messages: Messages
    sampling: Sampling = Sampling()

    @classmethod
    def of(cls, given: object) -> Self:
        """A task may give only the messages, or only what the user says."""
        if isinstance(given, str):
            return cls([{"role": "user", "content": given}])
        return cls(given) if isinstance(given, list) else super(Conversation, cls).of(given)

    @property
    def size(self) -> int:
        return len(as_typed(self.messages))

    def text(self, *, state_only: bool = False) -> str:
        return "\n".join(message["content"] for message in self.messages)

    @property
    def forms(self) -> list[str]:
        return forms_of([message["role"] for message in self.messages])

    @classmethod
    def needs_of(cls, prompts: Iterable[tuple[Self, int]]) -> ChatNeeds:
        forms, sampling = set[str](), None
        for number, (prompt, _) in enumerate(prompts, 1):
            sampling = sampling or prompt.sampling
            if problem := prompt._problem(sampling):
                raise BadInput(f"the prompt of item {number:,} {problem}", hint=_CORRECT_IT)
            forms.update(prompt.forms)
        given = asdict(sampling or Sampling())
        try:
            return ChatNeeds.model_validate({"forms": sorted(forms), "chat": given})
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"the prompts' `{first['loc'][1]}` is unusable: {first['msg']}"
            raise BadInput(cause, hint=_CORRECT_IT) from None

    def _problem(self, sampling: Sampling) -> str | None:
        """It never quotes the prompt."""
        if not isinstance(self.sampling, Sampling) or self.sampling != sampling:
            return "needs a Sampling that is the same for every item"
        if not (isinstance(self.messages, list) and self.messages):
            return "has no list of messages"
        if not all(map(_is_message, self.messages)):
            return f"has a message that is not a `role` ({', '.join(_ROLES)}) and a text `content`"
        return None


def forms_of(roles: list[str]) -> list[str]:
    found = {
        "system-message": roles.count("system") == 1,
        "several-system-messages": roles.count("system") > 1,
        "developer-message": "developer" in roles,
        "several-turns": "assistant" in roles,
    }
    return [form for form, has in found.items() if has]


def _is_message(message: object) -> bool:
    return (
        isinstance(message, dict)
        and {"role", "content"} <= message.keys() <= {"role", "content", "name"}
        and all(isinstance(value, str) for value in message.values())
        and message["role"] in _ROLES
    )
