"""The ways in which talking to the API server fails."""

from collections.abc import Sequence
from typing import Self

import msgspec

_LONGEST_FOREIGN_MESSAGE = 200


class KubeError(Exception):
    """A request did not succeed."""


class CredentialsError(KubeError):
    """No usable server address or credentials. The message holds no secret."""


class TransportError(KubeError):
    """No answer came, so a write may or may not have been stored."""


class Fenced(KubeError):
    """The client's fence stopped a write before it was sent."""


class Withdrawn(KubeError):
    """The caller no longer wanted a request after waiting for a connection, so it was not sent."""


class Cause(msgspec.Struct, frozen=True):
    """One entry of a Status's `details.causes`."""

    reason: str = ""
    message: str = ""
    field: str = ""


class _Details(msgspec.Struct, frozen=True, rename="camel"):
    causes: tuple[Cause, ...] = ()
    retry_after_seconds: float | None = None


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = _Details()


class ApiError(KubeError):
    """The server, or something in front of it, answered with a refusal."""

    def __init__(
        self,
        status: int,
        *,
        reason: str = "",
        message: str = "",
        causes: Sequence[Cause] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"{status} {reason}".rstrip() + (f": {message}" if message else ""))
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes
        self.retry_after = retry_after

    @classmethod
    def parse(cls, body: bytes | msgspec.Raw, *, status: int = 0, retry_after: str = "") -> Self:
        """Read a Status object. Load balancers and the server's own throttling answer with plain text instead."""
        try:
            parsed = msgspec.json.decode(body, type=_Status)
        except ValueError:
            parsed = _Status(message=bytes(body)[:_LONGEST_FOREIGN_MESSAGE].decode(errors="replace").strip())
        return cls(
            status or parsed.code,
            reason=parsed.reason,
            message=parsed.message,
            causes=parsed.details.causes,
            retry_after=float(retry_after) if retry_after.isdecimal() else parsed.details.retry_after_seconds,
        )

    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed later."""
        return self.status in (401, 408, 429) or self.status >= 500
