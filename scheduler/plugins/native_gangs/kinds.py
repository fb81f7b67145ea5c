"""Kubernetes' own PodGroup, and the index of its members."""

from typing import Any, Literal

from scheduler.framework import Fields, Meta, Object, Pod, Resource
from scheduler.plugins.gangs.finished import FinishedPod
from scheduler.plugins.gangs.members import Members

V1ALPHA2 = "scheduling.k8s.io/v1alpha2"


class _Meta(Meta, frozen=True):
    generation: int = 0


class _GangPolicy(Fields, frozen=True):
    min_count: int

    def __post_init__(self) -> None:
        if self.min_count < 1:
            raise ValueError("minCount must be at least 1")


class _Policy(Fields, frozen=True):
    basic: Fields | None = None
    gang: _GangPolicy | None = None


class _DisruptionMode(Fields, frozen=True):
    all: Fields | None = None


class _TopologyConstraint(Fields, frozen=True):
    key: str


class _Constraints(Fields, frozen=True):
    topology: tuple[_TopologyConstraint, ...] = ()


class _Spec(Fields, frozen=True):
    scheduling_policy: _Policy = _Policy()
    priority: int | None = None
    preemption_policy: str | None = None
    disruption_mode: _DisruptionMode | Literal["Pod", "PodGroup"] | None = None
    """A string in v1alpha2."""
    scheduling_constraints: _Constraints | None = None
    parent_composite_pod_group_name: str | None = None
    resource_claims: tuple[Fields, ...] = ()


class _Status(Fields, frozen=True):
    conditions: tuple[dict[str, Any], ...] = ()


class NativePodGroup(Object, frozen=True):
    resource = Resource("PodGroup", "scheduling.k8s.io/v1beta1", "podgroups")
    optional = True
    other_versions = ("scheduling.k8s.io/v1", "scheduling.k8s.io/v1alpha3", V1ALPHA2)

    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def minimum(self) -> int:
        gang = self.spec.scheduling_policy.gang
        return gang.min_count if gang else 0

    @property
    def topology_keys(self) -> list[str]:
        constraints = self.spec.scheduling_constraints
        return [each.key for each in constraints.topology] if constraints else []

    @property
    def evicted_together(self) -> bool:
        mode = self.spec.disruption_mode
        return mode.all is not None if isinstance(mode, _DisruptionMode) else mode == "PodGroup"

    @property
    def unsupported(self) -> list[str]:
        spec, policy = self.spec, self.spec.scheduling_policy
        asked = {
            "spec.parentCompositePodGroupName": spec.parent_composite_pod_group_name,
            "spec.resourceClaims": spec.resource_claims,
            "more than one topology constraint": len(self.topology_keys) > 1,
            "a schedulingPolicy other than either basic or gang": (policy.basic is None) == (policy.gang is None),
        }
        return [name for name, value in asked.items() if value]


class FinishedNativeMember(FinishedPod, frozen=True):
    """No selector can pick these, so all finished pods are read and the others dropped."""

    optional = True
    watched_with = NativePodGroup

    @property
    def gang_name(self) -> str:
        group = self.spec.scheduling_group
        return (group and group.pod_group_name) or ""


class NativeMembers(Members[NativePodGroup]):
    kind = NativePodGroup
    finished_kind = FinishedNativeMember

    @staticmethod
    def gang_name(pod: Pod) -> str:
        return pod.scheduling_group

    def minimum(self, group: NativePodGroup) -> int:
        return group.minimum

    def is_gang(self, group: NativePodGroup) -> bool:
        return group.minimum > 0 or group.evicted_together

    def evicted_together(self, number: int) -> bool:
        group = self.numbered(number).group
        return group is not None and group.evicted_together
