"""The structure of a simulation's result. It is also the JSON output, so fields may be added but never changed."""

import msgspec


class Record(msgspec.Struct, rename="camel"):
    pass


class PodResult(Record):
    namespace: str
    name: str
    node: str | None = None
    message: str = ""
    previous_node: str | None = None


class Eviction(Record):
    namespace: str
    name: str
    node: str
    priority: int
    preemptor: str
    replaced: bool


class Usage(Record):
    """Millicores for cpu, whole units for the rest."""

    requested: int
    allocatable: int


class NodeResult(Record):
    name: str
    idle: bool
    """It holds no pods but those of DaemonSets and static ones."""
    resources: dict[str, Usage]


class Simulation(Record, kw_only=True):
    fits: bool
    pods: list[PodResult]
    victims: list[Eviction]
    resources: dict[str, Usage]
    nodes: list[NodeResult]
    skipped: dict[str, int] = {}
    notes: list[str] = []
