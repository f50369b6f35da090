"""Base models and field types that the stored formats share."""

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
LONGEST_DURATION_S = 30 * 24 * 3600


class UserModel(BaseModel):
    """Something a person writes: an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class StoredModel(BaseModel):
    """Something sealrun writes: a later release may have added keys."""

    model_config = ConfigDict(extra="ignore", frozen=True)

    def replace(self, **values: object) -> Self:
        """A copy with these values. Unlike `model_copy`, it checks their names and types."""
        if unknown := values.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.model_validate(dict(self) | values)

    @model_validator(mode="after")
    def _times_can_be_compared(self) -> Self:
        for value in self.__dict__.values():
            if isinstance(value, datetime) and not (value.tzinfo and 1 < value.year < 9999):
                raise ValueError("a time needs a time zone, and a year from 2 to 9998")
        return self


class Signed(StoredModel):
    """A record that is signed as a file of its own."""

    # Part of the stored format: it is in the predicate type, and in the names of later records.
    record_name: ClassVar[str]


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as "20m" or "1h30m"."""
    if isinstance(value, str):
        if not re.fullmatch(r"(\s*\d+(\.\d+)?\s*(ms|s|m|h))+\s*", value):
            raise ValueError(f'{value!r} is not a duration such as "90s", "20m" or "1h30m"')
        parts = re.findall(r"([\d.]+)\s*(ms|s|m|h)", value)
        value = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('must be a duration such as "90s", "20m" or "1h30m"')
    if not 0 < value <= LONGEST_DURATION_S:
        raise ValueError("must be longer than zero and at most 720h")
    return float(value)


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as "512M" or "8GiB". Units are powers of 1024."""
    if isinstance(value, str):
        match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", value.strip().lower())
        value = int(float(match[1]) * _BYTES[match[2] or ""]) if match else None
    if isinstance(value, bool) or not isinstance(value, int) or not 2**20 <= value <= 2**50:
        raise ValueError('must be a size from 1M to 1024T, such as "512M" or "8G"')
    return value


def check_name(name: str) -> str:
    """Names become folder names and parts of commands, so they are kept plain."""
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a usable name: use up to 64 letters, digits, '.', '_' or '-', "
            "starting with a letter or digit"
        )
    return name


def _check_usd(usd: Decimal) -> Decimal:
    """Written out in full, as receipts do, "1e-999999999" would take a gigabyte."""
    if not -100 < usd.adjusted() < 15:
        raise ValueError("must be an amount in US dollars, such as 2.50")
    return usd


def _uptime() -> timedelta:
    """It counts on during a suspend. Only Linux needs a clock of its own for that."""
    return timedelta(
        seconds=time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    )


_BOOTED_AT = datetime.now(UTC) - _uptime()


def now() -> datetime:
    """The wall clock is read once, so that a step of it changes no lease, duration or cost."""
    return _BOOTED_AT + _uptime()


Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=str | int)]
Name = Annotated[str, AfterValidator(check_name)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Usd = Annotated[
    Decimal,
    Field(ge=0),
    AfterValidator(_check_usd),
    PlainSerializer(lambda usd: f"{usd:f}", when_used="json"),
]
Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Route = Annotated[str, Field(pattern=r"^/[!-~]*$")]
PublicUrl = Annotated[str, Field(pattern=r"^https://[!-~]+$")]
Reason = Annotated[str, Field(pattern=r"\S")]
