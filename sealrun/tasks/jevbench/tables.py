"""A row's [decisions], and how that and [shim] fit the row."""

import re
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.row import Row, RowTables
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS
from sealrun.tasks.jevbench.shim.settings import Layout, Noul, Shim

# Any other braces are text, so a prompt can show JSON as it is.
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_PLACEHOLDERS = ("state", "instructions", "options", "labels", "type")


def _as_template(text: str) -> str:
    """In a layout's syntax, where a brace itself is written twice."""
    return re.sub(rf"{_PLACEHOLDER.pattern}|[{{}}]", lambda m: m[0] if m[1] else m[0] * 2, text)


class Decisions(UserModel):
    """How a chat model is asked a System One item."""

    probabilities: Literal["json", "logprobs"]
    system: str | None = None
    user: str
    max_tokens: int | None = Field(None, ge=1, le=MOST_ANSWER_TOKENS)
    temperature: float = Field(0, ge=0, le=2)
    top_logprobs: int = Field(20, ge=2, le=100)

    @model_validator(mode="after")
    def _shows_the_item(self) -> Self:
        named = set(_PLACEHOLDER.findall(f"{self.system or ''}\n{self.user}"))
        if unknown := named.difference(_PLACEHOLDERS):
            raise ValueError(f"{{{min(unknown)}}} is none of: {', '.join(_PLACEHOLDERS)}")
        if missing := {"state", "instructions", "options"} - named:
            raise ValueError(f"the prompt needs {{{min(missing)}}}")
        return self

    @property
    def wording(self) -> dict[str, Any]:
        """The same prompt as a [shim] would give it, but for the words `labels` and `type`."""
        option = "{label}) {name}" if self.probabilities == "logprobs" else "{label}"
        layout = Layout(
            name="decisions",
            system=_as_template(self.system) if self.system else None,
            user=_as_template(self.user),
            option=option + ": {description}",
            option_undescribed=option,
        )
        noul = Noul(yes_first=False, yes="yes", no="no")
        return {"layouts": [dict(layout)], "noul": dict(noul), "repeat": None, "languages": []}


class DecisionTables(RowTables):
    shim: Shim | None = None
    decisions: Decisions | None = None

    # For `accept`: by table, the keys that a stranger may set, and those that name a file.
    free_keys: ClassVar[dict[str, str]] = {
        "decisions": "probabilities system user max_tokens temperature top_logprobs",
        "shim": "port model base_model tokenizer context_limit template_variables decimals words",
        "shim.temperatures": "noul choice score",
        "shim.layouts": "name types max_options system user trim_ends option option_undescribed "
        "bare_key option_bare option_separator",
        "shim.noul": "yes_first yes no yes_description no_description",
        "shim.repeat": "max_characters separator",
        "shim.languages": "name characters above",
        "shim.sources": "origin sha256 words",
    }
    path_keys: ClassVar[tuple[str, ...]] = ("shim.sources.file",)

    def check(self, row: Row) -> None:
        if self.decisions and row.protocol != "chat":
            raise ValueError('[decisions] needs protocol = "chat" at the top')
        if self.shim is None:
            return
        if row.api:
            raise ValueError("[api] runs nothing on a node, so it cannot go with `shim`")
        if self.shim.port in (process.port for process in (*row.services, row.server)):
            raise ValueError("two services have the same port")
        if row.function:
            raise ValueError("[shim] stands in front of an engine, not of a `function`")
        if not row.server.command:
            raise ValueError("with [shim], [serve] needs its `command` spelled out")
        if row.protocol == "chat":
            raise ValueError('`shim` is for System One, not for protocol = "chat"')

    @property
    def in_requests(self) -> object:
        return self.decisions, self.shim and self.shim.model_dump(exclude={"port", "tolerances"})

    @property
    def templates(self) -> list[str]:
        prompts: list[Layout | Decisions] = [*(self.shim.layouts if self.shim else ())]
        prompts += [self.decisions] if self.decisions else []
        return [f"{one.system or ''}{one.user}" for one in prompts]

    @property
    def words(self) -> dict[str, Any]:
        return self.shim.words if self.shim else {}
