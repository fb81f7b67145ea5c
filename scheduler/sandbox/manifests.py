"""Builders of plain manifests. Common things have keywords; `**spec` takes any other field under its API name."""

from collections.abc import Mapping, Sequence
from typing import Any

from scheduler.model import resource as kinds
from scheduler.model.resource import Resource

Manifest = dict[str, Any]
Labels = Mapping[str, str]
Quantity = str | int | float

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
IMAGE = "registry.k8s.io/pause:3.10"
DRIVER = "csi.example.com"


def reference(resource: Resource, name: str, *, namespace: str | None = None, **metadata: Any) -> Manifest:
    """Just a kind and metadata: enough to name an object, and the start of every other manifest."""
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": _present(name=name, namespace=namespace, **metadata),
    }


def namespace(name: str, *, labels: Labels | None = None) -> Manifest:
    return reference(kinds.NAMESPACES, name, labels=labels)


def node(
    name: str,
    *,
    cpu: Quantity = "4",
    memory: Quantity = "16Gi",
    pods: int = 110,
    resources: Mapping[str, Quantity] | None = None,
    zone: str | None = None,
    labels: Labels | None = None,
    annotations: Labels | None = None,
    status: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Manifest:
    """A Ready node. `resources` adds to what is allocatable, and `status` overrides fields of the status."""
    allocatable = _quantities({"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})})
    all_labels = _present(**{HOSTNAME: name, ZONE: zone, **(labels or {})})
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return reference(kinds.NODES, name, labels=all_labels, annotations=annotations) | {
        "spec": spec,
        "status": {"capacity": dict(allocatable), "allocatable": allocatable, "conditions": [ready], **(status or {})},
    }


def taint(key: str, value: str | None = None, *, effect: str = "NoSchedule") -> Manifest:
    return _present(key=key, value=value, effect=effect)


def container(
    name: str = "main",
    *,
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    requests: Mapping[str, Quantity] | None = None,
    host_ports: Sequence[int] = (),
    image: str = IMAGE,
    **fields: Any,
) -> Manifest:
    wanted = _quantities({"cpu": cpu, "memory": memory, **(requests or {})})
    # The API server insists on a limit for what cannot be overcommitted.
    limits = {key: amount for key, amount in wanted.items() if "/" in key or key.startswith("hugepages-")}
    resources = _present(requests=wanted or None, limits=limits or None)
    ports = [{"containerPort": port, "hostPort": port} for port in host_ports]
    return _present(name=name, image=image, resources=resources or None, ports=ports or None) | fields


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    requests: Mapping[str, Quantity] | None = None,
    host_ports: Sequence[int] = (),
    image: str = IMAGE,
    claims: Sequence[str] = (),
    node: str | None = None,
    scheduler: str = "berth",
    priority_class: str | None = None,
    labels: Labels | None = None,
    annotations: Labels | None = None,
    metadata: Mapping[str, Any] | None = None,
    status: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Manifest:
    """A pod with one container. With `node` it is already bound when it is created."""
    volumes = [{"name": f"claim-{i}", "persistentVolumeClaim": {"claimName": claim}} for i, claim in enumerate(claims)]
    usual = _present(
        schedulerName=scheduler,
        nodeName=node,
        priorityClassName=priority_class,
        containers=[container(cpu=cpu, memory=memory, requests=requests, host_ports=host_ports, image=image)],
        volumes=volumes or None,
    )
    head = reference(kinds.PODS, name, namespace=namespace, labels=labels, annotations=annotations, **(metadata or {}))
    return head | _present(spec=usual | spec, status=status)


def priority_class(name: str, value: int, **fields: Any) -> Manifest:
    return reference(kinds.PRIORITY_CLASSES, name) | {"value": value, **fields}


def disruption_budget(
    name: str,
    *,
    match_labels: Labels,
    namespace: str = "default",
    status: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Manifest:
    """Give `minAvailable` or `maxUnavailable`, and a `status` unless the disruption controller runs."""
    return reference(kinds.DISRUPTION_BUDGETS, name, namespace=namespace) | _present(
        spec={"selector": {"matchLabels": match_labels}, **spec},
        status=status and {"observedGeneration": 1, **status},
    )


def storage_class(
    name: str, *, provisioner: str = DRIVER, binding_mode: str = "WaitForFirstConsumer", **fields: Any
) -> Manifest:
    usual = {"provisioner": provisioner, "volumeBindingMode": binding_mode}
    return reference(kinds.STORAGE_CLASSES, name) | usual | fields


def volume(
    name: str,
    *,
    size: Quantity = "1Gi",
    storage_class: str = "",
    access_modes: Sequence[str] = ("ReadWriteOnce",),
    driver: str | None = DRIVER,
    node_labels: Labels | None = None,
    claim: str | None = None,
    claim_namespace: str = "default",
    labels: Labels | None = None,
    annotations: Labels | None = None,
    **spec: Any,
) -> Manifest:
    """A PersistentVolume, Bound if it has a `claim`. With `driver=None`, give another source in `spec`."""
    terms = [{"key": key, "operator": "In", "values": [value]} for key, value in (node_labels or {}).items()]
    usual = _present(
        capacity={"storage": str(size)},
        storageClassName=storage_class,
        accessModes=list(access_modes),
        csi=driver and {"driver": driver, "volumeHandle": name},
        nodeAffinity={"required": {"nodeSelectorTerms": [{"matchExpressions": terms}]}} if terms else None,
        claimRef=claim and {"namespace": claim_namespace, "name": claim},
    )
    head = reference(kinds.VOLUMES, name, labels=labels, annotations=annotations)
    return head | {"spec": usual | spec, "status": {"phase": "Bound" if claim else "Available"}}


def claim(
    name: str,
    *,
    namespace: str = "default",
    size: Quantity = "1Gi",
    storage_class: str = "",
    access_modes: Sequence[str] = ("ReadWriteOnce",),
    volume: str | None = None,
    labels: Labels | None = None,
    annotations: Labels | None = None,
    **spec: Any,
) -> Manifest:
    """A PersistentVolumeClaim. With `volume`, it looks as it does once the controller has bound it."""
    if volume:
        annotations = {"pv.kubernetes.io/bind-completed": "yes", **(annotations or {})}
    usual = _present(
        resources={"requests": {"storage": str(size)}},
        storageClassName=storage_class,
        accessModes=list(access_modes),
        volumeName=volume,
    )
    head = reference(kinds.CLAIMS, name, namespace=namespace, labels=labels, annotations=annotations)
    return head | _present(spec=usual | spec, status={"phase": "Bound"} if volume else None)


def csi_driver(name: str = DRIVER, **spec: Any) -> Manifest:
    return reference(kinds.CSI_DRIVERS, name) | {"spec": spec}


def csi_node(node: str, *, driver: str = DRIVER, limit: int | None = None, **fields: Any) -> Manifest:
    """The node's registration of one driver, which can attach `limit` volumes."""
    entry = _present(name=driver, nodeID=node, allocatable=None if limit is None else {"count": limit}) | fields
    return reference(kinds.CSI_NODES, node) | {"spec": {"drivers": [entry]}}


def storage_capacity(
    name: str, *, storage_class: str, capacity: Quantity, node_labels: Labels, namespace: str = "default", **fields: Any
) -> Manifest:
    usual = {"storageClassName": storage_class, "capacity": str(capacity), "nodeTopology": {"matchLabels": node_labels}}
    return reference(kinds.STORAGE_CAPACITIES, name, namespace=namespace) | usual | fields


def volume_attachment(name: str, *, volume: str, node: str, driver: str = DRIVER, attached: bool = True) -> Manifest:
    return reference(kinds.ATTACHMENTS, name) | {
        "spec": {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}},
        "status": {"attached": attached},
    }


def _present(**fields: Any) -> Manifest:
    return {key: value for key, value in fields.items() if value is not None}


def _quantities(amounts: Mapping[str, Quantity | None]) -> dict[str, str]:
    return {key: str(amount) for key, amount in amounts.items() if amount is not None}
