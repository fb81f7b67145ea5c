"""The base class of the configuration's models, and the field types that they share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from scheduler.config.errors import describe

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"[-+]?(?:{_DURATION_PART.pattern})+")
_LONGEST_DURATION = 2**63 / 1e9


class Section(BaseModel):
    """A block of a configuration file: camelCase keys, none unknown, and no guessing at types."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True)


def parse_duration(value: object) -> float:
    """The seconds in a Go duration such as `1m30s`."""
    if value in ("0", 0) and value is not False:
        return 0.0
    if not isinstance(value, str) or not _DURATION.fullmatch(value):
        raise ValueError(f"{describe(value)} is not a duration; write a number and a unit: 500ms, 30s, 5m or 1h30m")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION_PART.findall(value))
    if seconds and value.startswith("-"):
        raise ValueError("a duration cannot be negative")
    if seconds > _LONGEST_DURATION:
        raise ValueError("this duration is too long")
    return seconds


Duration = Annotated[float, BeforeValidator(parse_duration)]
Int32 = Annotated[int, Field(lt=2**31)]
