"""The controllers whose selectors PodTopologySpread's default constraints use."""

from scheduler.framework import Change, Fields, Object, Resource, Selector, SelectorFields


class _MapSpec(Fields, frozen=True):
    selector: dict[str, str] = {}


class ReplicationController(Object, frozen=True):
    resource = Resource("ReplicationController", "v1", "replicationcontrollers")
    change_flag = Change.WORKLOAD

    spec: _MapSpec = _MapSpec()

    @property
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


class _Spec(Fields, frozen=True):
    selector: SelectorFields | None = None


class _Apps(Object, frozen=True):
    change_flag = Change.WORKLOAD

    spec: _Spec = _Spec()

    @property
    def selector(self) -> Selector:
        return Selector.parse(self.spec.selector)


class ReplicaSet(_Apps, frozen=True):
    resource = Resource("ReplicaSet", "apps/v1", "replicasets")


class StatefulSet(_Apps, frozen=True):
    resource = Resource("StatefulSet", "apps/v1", "statefulsets")


CONTROLLERS: dict[tuple[str, str], type[ReplicationController | _Apps]] = {
    (kind.resource.api_version, kind.resource.kind): kind for kind in (ReplicationController, ReplicaSet, StatefulSet)
}
