"""Checking what comes back from the agent against the type that its function declares."""

from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

from pydantic import TypeAdapter, ValidationError

from sealrun.manifests.errors import NodeFailed

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")


@cache
def return_type(function: Callable[..., object]) -> Any:
    return get_type_hints(function)["return"]


_adapter = cache(TypeAdapter[Any])


def read_reply(function: Callable[..., Reply], reply: object) -> Reply:
    try:
        return cast(Reply, _adapter(return_type(function)).validate_python(reply))
    except ValidationError:
        # The error's own text would quote the reply.
        raise NodeFailed(f"the agent's reply to `{function.__name__}` cannot be read") from None
