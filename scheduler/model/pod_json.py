"""Decodes a pod's JSON. Fields that replicas have in common are looked up by their bytes, not parsed again."""

import sys
from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec import Raw

from scheduler.model.container_json import Needs, needs_of
from scheduler.model.disks import Disk, InTreeSource, VolumeId
from scheduler.model.meta import (
    SHARED_VALUES,
    Fields,
    FrozenMap,
    Labels,
    Owner,
    controller_of,
    decode_labels,
    shared,
    shared_text,
)
from scheduler.model.node import TOLERATION_OPERATORS, Toleration
from scheduler.model.pod import ClaimUse, DeviceClaim, Pod, ScheduledCondition
from scheduler.model.requests import Requests
from scheduler.model.rules import AffinityFields, AffinityTerm, NodeAffinity, SpreadConstraint, SpreadFields
from scheduler.model.selectors import EVERYTHING, Selector

_ABSENT = Raw()


class _Identity(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Meta(_Identity, frozen=True):
    labels: Raw = _ABSENT
    annotations: Raw = _ABSENT
    owner_references: Raw = _ABSENT
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class _RestartRule(Fields, frozen=True):
    action: str = ""


class _Mount(Fields, frozen=True):
    bind_mount_options: tuple[str, ...] | None = None


class _Container(Fields, frozen=True):
    name: str = ""
    image: str = ""
    restart_policy: str = ""
    resources: Raw = _ABSENT
    ports: Raw = _ABSENT
    restart_policy_rules: tuple[_RestartRule, ...] | None = None
    volume_mounts: tuple[_Mount, ...] | None = None


class _ClaimSource(Fields, frozen=True):
    claim_name: str = ""


class _Volume(InTreeSource, frozen=True):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Fields | None = None


class _Named(Fields, frozen=True):
    name: str = ""


class _DeviceClaim(Fields, frozen=True):
    """In the spec, in the status, and for the claim of extended resources."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class _SchedulingGroup(Fields, frozen=True):
    pod_group_name: str | None = None


class _Target(Fields, frozen=True):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"


class _Spec(_Target, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] | None = None
    host_network: bool | None = None
    host_users: bool | None = None
    resources: Raw = _ABSENT
    overhead: Raw = _ABSENT
    priority: int = 0
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    scheduling_gates: tuple[_Named, ...] = ()
    tolerations: Raw = _ABSENT
    node_selector: Raw = _ABSENT
    affinity: Raw = _ABSENT
    topology_spread_constraints: Raw = _ABSENT
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[_DeviceClaim, ...] = ()
    active_deadline_seconds: int | None = None
    scheduling_group: _SchedulingGroup | None = None
    workload_ref: Fields | None = None


class _ContainerStatus(Fields, frozen=True):
    name: str = ""
    resources: Raw = _ABSENT
    allocated_resources: Raw = _ABSENT


class _Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Status(Fields, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[_Condition, ...] = ()
    resources: Raw = _ABSENT
    allocated_resources: Raw = _ABSENT
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[_DeviceClaim, ...] = ()
    extended_resource_claim_status: _DeviceClaim = _DeviceClaim()


class _Pod(Fields, frozen=True):
    metadata: _Meta
    spec: _Spec
    status: _Status = _Status()


class _BarePod(Fields, frozen=True):
    metadata: _Identity
    spec: _Target = _Target()


_decode = msgspec.json.Decoder(_Pod).decode
_decode_affinity = msgspec.json.Decoder(AffinityFields).decode
_controller = shared(tuple[Owner, ...], controller_of, None)
_node_selector = shared(dict[str, str], Selector.of, EVERYTHING)
_NO_STATUS = _ContainerStatus()
_NO_FEATURES = frozenset[str]()


def _with_unknown_operators(tolerations: tuple[Toleration, ...]) -> tuple[tuple[Toleration, ...], tuple[str, ...]]:
    unknown = sorted({each.operator for each in tolerations} - TOLERATION_OPERATORS)
    return tolerations, tuple(f"the toleration operator {operator}" for operator in unknown)


_tolerations = shared(tuple[Toleration, ...], _with_unknown_operators, _with_unknown_operators(()))


@lru_cache(maxsize=SHARED_VALUES)
def _affinity(raw: bytes, namespace: str) -> tuple[NodeAffinity, tuple[AffinityTerm, ...]]:
    wire = _decode_affinity(raw or b"{}")
    return wire.node_affinity.canonical(), wire.pod_terms(namespace)


@lru_cache(maxsize=SHARED_VALUES)
def _spread_fields(raw: bytes) -> tuple[list[SpreadFields], frozenset[str]]:
    """The constraints, and the keys of the pod's own labels that they read."""
    fields = msgspec.json.decode(raw, type=list[SpreadFields])
    return fields, frozenset(key for each in fields for key in each.match_label_keys)


@lru_cache(maxsize=SHARED_VALUES)
def _constraints(raw: bytes, labels: Labels) -> tuple[SpreadConstraint, ...]:
    return tuple(each.canonical(labels) for each in _spread_fields(raw)[0])


def _spread(raw: bytes, labels: Labels) -> tuple[SpreadConstraint, ...]:
    return _constraints(raw, FrozenMap({key: labels[key] for key in _spread_fields(raw)[1] if key in labels}))


@lru_cache(maxsize=SHARED_VALUES)
def _images(*names: str) -> tuple[str, ...]:
    return tuple(name if name.rfind(":") > name.rfind("/") else f"{name}:latest" for name in names)


def _needs(spec: _Spec, status: _Status, *, resize_infeasible: bool) -> Needs:
    statuses = {each.name: each for each in status.init_container_statuses + status.container_statuses}
    containers = []
    for init, group in ((True, spec.init_containers), (False, spec.containers)):
        for container in group:
            actual = statuses.get(container.name, _NO_STATUS)
            containers.append(
                (
                    container.name,
                    init,
                    container.restart_policy == "Always",
                    bytes(container.resources),
                    bytes(container.ports),
                    bytes(actual.resources),
                    bytes(actual.allocated_resources),
                )
            )
    pod_level = bytes(spec.resources), bytes(status.resources), bytes(status.allocated_resources)
    return needs_of(tuple(containers), pod_level, bytes(spec.overhead), resize_infeasible)


def _required_features(spec: _Spec) -> frozenset[str]:
    features = []
    if spec.host_network and spec.host_users is False:
        features.append("UserNamespacesHostNetworkSupport")
    for container in spec.init_containers + spec.containers + (spec.ephemeral_containers or ()):
        for rule in container.restart_policy_rules or ():
            if rule.action == "RestartAllContainers":
                features.append("RestartAllContainersOnContainerExits")
        for mount in container.volume_mounts or ():
            if mount.bind_mount_options:
                features.append("VolumeBindMountOptions")
    return frozenset(features) if features else _NO_FEATURES


def _volumes(
    pod_name: str, volumes: tuple[_Volume, ...]
) -> tuple[tuple[ClaimUse, ...], tuple[Disk, ...], tuple[VolumeId, ...]]:
    claims: dict[ClaimUse, None] = {}
    disks: list[Disk] = []
    inline: list[VolumeId] = []
    for volume in volumes:
        if volume.persistent_volume_claim:
            claims[ClaimUse(volume.persistent_volume_claim.claim_name)] = None
        elif volume.ephemeral:
            claims[ClaimUse(f"{pod_name}-{volume.name}", ephemeral=True)] = None
        else:
            disks += volume.disks()
            if migrated := volume.migrated({}):
                inline.append(migrated)
    return tuple(claims), tuple(disks), tuple(inline)


def _device_claims(spec: _Spec, status: _Status) -> tuple[DeviceClaim, ...]:
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    names = ((each, each.resource_claim_name or made.get(each.name, "")) for each in spec.resource_claims)
    return tuple(
        DeviceClaim(c.name, name, c.resource_claim_template_name or "") for c, name in names if name is not None
    )


def decode_pod(raw: bytes | Raw) -> Pod:
    """Raises ValueError, of which msgspec's errors are subclasses, for JSON that is not a pod's."""
    wire = _decode(raw)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    unscheduled, resize_infeasible = None, False
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            unscheduled = ScheduledCondition(condition.reason, condition.message)
        elif condition.type == "PodResizePending":
            resize_infeasible = condition.reason == "Infeasible"
    namespace = sys.intern(meta.namespace)
    labels = decode_labels(bytes(meta.labels))
    needs = _needs(spec, status, resize_infeasible=resize_infeasible)
    node_affinity, affinity_terms = _affinity(bytes(spec.affinity), namespace)
    claims, disks, inline_volumes = _volumes(meta.name, spec.volumes) if spec.volumes else ((), (), ())
    tolerations, unsupported = _tolerations(bytes(spec.tolerations))
    if spec.resource_claims:
        unsupported += ("spec.resourceClaims",)
    if spec.scheduling_group:
        unsupported += ("spec.schedulingGroup",)
    if spec.workload_ref:
        unsupported += ("spec.workloadRef",)
    return Pod(
        namespace=namespace,
        name=shared_text(meta.name),  # A StatefulSet's pod has it in a label too.
        uid=meta.uid,
        resource_version=meta.resource_version,
        labels=labels,
        annotations=decode_labels(bytes(meta.annotations)),
        controller=_controller(bytes(meta.owner_references)),
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0.0,
        deleted=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        scheduler_name=sys.intern(spec.scheduler_name),
        node_name=sys.intern(spec.node_name),
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        grace_period=spec.termination_grace_period_seconds,
        gates=tuple([gate.name for gate in spec.scheduling_gates]),
        unsupported=unsupported,
        requests=needs.requests,
        resource_names=needs.resource_names,
        host_ports=needs.host_ports,
        images=_images(*[container.image for container in spec.init_containers + spec.containers]),
        tolerations=tolerations,
        node_selector=_node_selector(bytes(spec.node_selector)),
        node_affinity=node_affinity,
        affinity_terms=affinity_terms,
        spread=_spread(bytes(spec.topology_spread_constraints), labels) if spec.topology_spread_constraints else (),
        claims=claims,
        disks=disks,
        inline_volumes=inline_volumes,
        device_claims=_device_claims(spec, status) if spec.resource_claims else (),
        containers=needs.containers,
        extended_claim=status.extended_resource_claim_status.resource_claim_name or "",
        scheduling_group=(spec.scheduling_group and spec.scheduling_group.pod_group_name) or "",
        active_deadline=spec.active_deadline_seconds,
        required_features=_required_features(spec),
        phase=sys.intern(status.phase),
        reason=status.reason,
        started=status.start_time.timestamp() if status.start_time else None,
        nominated_node=status.nominated_node_name,
        unscheduled=unscheduled,
    )


def opaque_pod(raw: bytes | Raw, problem: str) -> Pod:
    """The placeholder for a pod that will not decode."""
    wire = msgspec.json.decode(raw, type=_BarePod)
    return placeholder_pod(wire.metadata, wire.spec, problem)


def placeholder_pod(identity: _Identity | Pod, target: _Target | Pod, problem: str) -> Pod:
    """Stands in for a pod that Berth cannot handle.

    Nobody knows what it holds, so it fills its node and outranks every preemptor. It is never bound.
    """
    return Pod(
        namespace=identity.namespace,
        name=identity.name,
        uid=identity.uid,
        resource_version=identity.resource_version,
        scheduler_name=target.scheduler_name,
        node_name=target.node_name,
        priority=2**31 - 1,
        unsupported=(f"a spec that it cannot read ({problem})",),
        requests=Requests(FrozenMap({"pods": 2**31}), FrozenMap(), FrozenMap()),
    )
