"""Objects that gather pods: namespaces, Services, disruption budgets and PodGroups."""

from datetime import datetime

from scheduler.model.change import Change
from scheduler.model.meta import Fields, Object
from scheduler.model.quantity import Quantity, parse_amounts
from scheduler.model.resource import DISRUPTION_BUDGETS, NAMESPACES, POD_GROUPS, SERVICES
from scheduler.model.selectors import Selector, SelectorFields

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


class Namespace(Object, frozen=True):
    resource = NAMESPACES
    change_flag = Change.NAMESPACE


class _ServiceSpec(Fields, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    resource = SERVICES
    change_flag = Change.WORKLOAD

    spec: _ServiceSpec = _ServiceSpec()

    @property
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


class _BudgetSpec(Fields, frozen=True):
    selector: SelectorFields | None = None


class _BudgetStatus(Fields, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, datetime | None] = {}


class DisruptionBudget(Object, frozen=True):
    resource = DISRUPTION_BUDGETS
    change_flag = Change.DISRUPTION_BUDGET

    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()

    @property
    def selector(self) -> Selector:
        return Selector.parse(self.spec.selector)


class _PodGroupSpec(Fields, frozen=True):
    min_member: int = 1
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int | None = None

    def __post_init__(self) -> None:
        parse_amounts(self.min_resources)


class _RunController(Fields, frozen=True):
    uid: str = ""
    succeeded: int = 0
    deleted: int = 0


class _PodGroupStatus(Fields, frozen=True):
    phase: str = ""
    running: int = 0
    schedule_start_time: datetime | None = None
    succeeded: int = 0
    failed: int = 0
    controllers: tuple[_RunController, ...] = ()


class PodGroup(Object, frozen=True):
    """The PodGroup of the scheduler-plugins project. A pod joins one by naming it in the label `member_label`."""

    resource = POD_GROUPS
    change_flag = Change.POD_GROUP
    member_label = POD_GROUP_LABEL

    spec: _PodGroupSpec = _PodGroupSpec()
    status: _PodGroupStatus = _PodGroupStatus()

    @property
    def selector(self) -> Selector:
        return Selector.of({POD_GROUP_LABEL: self.name})
