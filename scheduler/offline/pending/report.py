"""The structure of the list of Pending pods. It is also the JSON output, so fields may be added but never changed."""

from typing import Literal

import msgspec

CauseType = Literal["rejected", "held", "gang", "gated", "preemption", "volume", "unserved", "error", "fits"]


class Cause(msgspec.Struct, frozen=True):
    type: CauseType
    text: str
    plugin: str | None = None
    pods: int = 0


class Waiting(msgspec.Struct, rename="camel", kw_only=True):
    """The Pending pods of one workload or gang."""

    namespace: str
    kind: str
    name: str
    scheduler_name: str
    pods: int
    longest_wait_seconds: int
    place: int | None
    """From 1, among the workloads in Berth's queue. None for those that are gated or another scheduler's."""
    causes: list[Cause]
    """The one with the most pods first, but `fits` last."""


class Backlog(msgspec.Struct, rename="camel", kw_only=True):
    namespace: str | None
    configuration: str
    pods: int
    workloads: list[Waiting]
    unchecked: list[str]
    notes: list[str]
