"""The flags of `berth run`. Each is also a `BERTH_*` variable.

A Service named `berth` injects BERTH_PORT and BERTH_SERVICE_HOST into pods, so no setting may have those names.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, PlainValidator, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from scheduler.config.errors import InputError, Place, Problem, describe
from scheduler.config.validation import explain

_ADDRESS = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|([-\w.]*)):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    match = _ADDRESS.fullmatch(str(value))
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{describe(value)} is not HOST:PORT; write it as 127.0.0.1:10251, [::1]:10251 or :10251")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


_ANY_CASE = BeforeValidator(lambda value: str(value).lower())


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BERTH_", env_ignore_empty=True, frozen=True)

    config: Path | None = None
    kubeconfig: Path | None = None
    listen: Annotated[Address, NoDecode, PlainValidator(_address)] = Address("127.0.0.1", 10251)
    plugin: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)] = ()
    log_format: Annotated[Literal["console", "json"], _ANY_CASE] = "console"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _ANY_CASE] = "info"


def load_settings(**flags: Any) -> Settings:
    """Flags win over variables. A flag that is None was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as failure:
        problems = []
        for error in failure.errors():
            name = str(error["loc"][0])
            source = f"--{name.replace('_', '-')}" if name in given else f"BERTH_{name.upper()}"
            problems.append(Problem(Place(source), *explain(error, Settings)))
        raise InputError(*problems) from None
