"""Objects that gather pods: namespaces, services, controllers, disruption budgets and gangs."""

from datetime import datetime

from scheduler.model.meta import Fields, Object
from scheduler.model.quantity import Quantity, parse_amounts
from scheduler.model.selectors import Selector, SelectorFields, label_selector

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


class Namespace(Object, frozen=True):
    pass


class _MapSelector(Fields, frozen=True):
    selector: dict[str, str] = {}


class _FullSelector(Fields, frozen=True):
    selector: SelectorFields | None = None


class _SelectsByMap(Object, frozen=True):
    spec: _MapSelector = _MapSelector()

    @property
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


class _Selects(Object, frozen=True):
    spec: _FullSelector = _FullSelector()

    @property
    def selector(self) -> Selector:
        return label_selector(self.spec.selector)


class Service(_SelectsByMap, frozen=True):
    pass


class ReplicationController(_SelectsByMap, frozen=True):
    pass


class ReplicaSet(_Selects, frozen=True):
    pass


class StatefulSet(_Selects, frozen=True):
    pass


class _BudgetStatus(Fields, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, datetime | None] = {}


class DisruptionBudget(_Selects, frozen=True):
    status: _BudgetStatus = _BudgetStatus()


class _PodGroupSpec(Fields, frozen=True):
    min_member: int = 1
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int | None = None

    def __post_init__(self) -> None:
        parse_amounts(self.min_resources)


class _PodGroupStatus(Fields, frozen=True):
    phase: str = ""
    running: int = 0
    schedule_start_time: datetime | None = None


class PodGroup(Object, frozen=True):
    spec: _PodGroupSpec = _PodGroupSpec()
    status: _PodGroupStatus = _PodGroupStatus()

    @property
    def selector(self) -> Selector:
        return Selector.of({POD_GROUP_LABEL: self.name})
