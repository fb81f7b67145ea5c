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
    unreachable: bool = False
    devices: dict[str, Usage] = {}


class LeftOut(Record):
    kind: str
    namespace: str
    name: str
    reason: str


class AddedNodes(Record):
    copy_of: str
    count: int
    auto: bool


class Incurable(Record):
    namespace: str
    name: str
    message: str
    """Why it does not run even when there are copies to spare."""


class Outage(Record):
    """Each list holds pods, as NAMESPACE/NAME."""

    staying: list[str]
    need_force_delete: list[str]
    placed_on_unreachable: list[str]


class Rescheduling(Record):
    nodes_in_use_before: int
    nodes_in_use_after: int
    pods_moved: int


class Simulation(Record, kw_only=True):
    fits: bool
    pods: list[PodResult]
    victims: list[Eviction]
    resources: dict[str, Usage]
    nodes: list[NodeResult]
    skipped: dict[str, int] = {}
    notes: list[str] = []
    extended_resources: list[str] = []
    incomplete: list[LeftOut] = []
    added_nodes: list[AddedNodes] = []
    incurable: list[Incurable] = []
    outage: Outage | None = None
    rescheduling: Rescheduling | None = None
    devices: dict[str, Usage] = {}
    """By DeviceClass."""

    @property
    def not_running(self) -> list[PodResult]:
        stranded = set(self.outage.placed_on_unreachable if self.outage else ())
        return [pod for pod in self.pods if not pod.node or f"{pod.namespace}/{pod.name}" in stranded]
