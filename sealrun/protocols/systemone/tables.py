"""A row's [mapping], [[probes]] and `refused_forms`."""

import json
from collections import Counter
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sealrun.manifests.fields import Name, Route, UserModel
from sealrun.manifests.inputs.row import Row, RowTables
from sealrun.protocols.systemone.prompts import Form, Question, State


class Mapping(UserModel):
    """Declared departures from the System One protocol."""

    route: Route = "/v1/systemone"
    score_keys: Literal["zero-based", "one-based"] = "zero-based"
    score_probabilities: Literal["object", "list"] = "object"
    noul_field: Literal["noul", "p_yes"] = "noul"
    usage: Literal["reported", "absent"] = "reported"

    @model_validator(mode="after")
    def _a_list_has_no_keys(self) -> Self:
        if self.score_probabilities == "list" and self.score_keys == "one-based":
            raise ValueError("a list has no keys; declare score_keys or score_probabilities")
        return self


class Probe(UserModel):
    """A synthetic request of the row's own, and what must come back."""

    name: Name
    state: State
    question: Question
    refused: bool = False
    prediction: str | int | None = None
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    tolerance: float = Field(0.01, ge=0, lt=1)

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        named = [*self.probabilities, *([] if self.prediction is None else [str(self.prediction)])]
        if self.refused == bool(named):
            raise ValueError("needs `prediction` or `probabilities`, or else `refused = true`")
        if unknown := set(named) - set(self.question.labels):
            raise ValueError(f"{min(unknown)!r} is not one of the question's labels")
        try:
            json.dumps([self.state, self.question.wire()], allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("holds a date or number that JSON cannot carry; quote it") from None
        return self


class SystemOneTables(RowTables):
    mapping: Mapping = Mapping()
    refused_forms: list[Form] = Field(default_factory=list)
    probes: list[Probe] = Field(default_factory=list)

    free_keys: ClassVar[dict[str, str]] = {
        "": "refused_forms",
        "mapping": "route score_keys score_probabilities noul_field usage",
        "probes": "name state refused prediction probabilities tolerance",
        "probes.question": "type instructions criteria",
    }

    def check(self, row: Row) -> None:
        names = Counter(probe.name for probe in self.probes)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two [[probes]] are named {twice[0]!r}")
        mapped = self.mapping.model_dump(exclude_defaults=True, exclude={"usage"})
        if row.function and mapped:
            raise ValueError("a `function` returns probabilities by label, and needs no [mapping]")
        given = {"probes": self.probes, "refused_forms": self.refused_forms, **mapped}
        given |= {"route": None, "function": row.function}
        if row.protocol != "systemone" and (ours := [key for key in given if given[key]]):
            raise ValueError(f'`{ours[0]}` is for System One, not for protocol = "{row.protocol}"')

    @property
    def in_requests(self) -> object:
        return self.mapping.route
