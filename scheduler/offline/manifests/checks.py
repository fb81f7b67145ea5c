"""Repeats those of the API server's validations that catch mistakes which would change where a pod goes."""

from collections.abc import Iterator
from typing import Any

from scheduler.config.errors import FieldPath, Problem, describe, suggest
from scheduler.model.quantity import nanos
from scheduler.offline.manifests.manifest import Json, Manifest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_POLICIES = ("Honor", "Ignore")
_NATIVE_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def containers(spec: Json) -> Iterator[tuple[FieldPath, Json]]:
    """Init containers first, each with its path."""
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group, ())):
            yield ("spec", group, index), container


def pod_terms(spec: Json) -> Iterator[tuple[FieldPath, Json]]:
    """Every pod affinity and anti-affinity term, with its path."""
    for side in ("podAffinity", "podAntiAffinity"):
        rules, at = spec.get("affinity", {}).get(side, {}), ("spec", "affinity", side)
        for index, term in enumerate(rules.get(REQUIRED, ())):
            yield (*at, REQUIRED, index), term
        for index, weighted in enumerate(rules.get(PREFERRED, ())):
            yield (*at, PREFERRED, index, "podAffinityTerm"), weighted.get("podAffinityTerm", {})


def check_pod(pod: Manifest) -> Iterator[Problem]:
    spec = pod.spec
    if not spec.get("containers"):
        yield pod.problem(("spec", "containers"), "a pod needs at least one container")
    for at, container in containers(spec):
        yield from _resources(pod, (*at, "resources"), container.get("resources", {}))
        for index, port in enumerate(container.get("ports", ())):
            yield from _one_of(pod, (*at, "ports", index), port, "protocol", ("TCP", "UDP", "SCTP"))
            if not 0 <= port.get("hostPort", 0) <= 65535:
                yield pod.problem((*at, "ports", index, "hostPort"), "a port is between 1 and 65535")
    yield from _resources(pod, ("spec", "resources"), spec.get("resources", {}))
    yield from _one_of(pod, ("spec",), spec, "preemptionPolicy", ("PreemptLowerPriority", "Never"))
    for index, toleration in enumerate(spec.get("tolerations", ())):
        at = ("spec", "tolerations", index)
        yield from _one_of(pod, at, toleration, "effect", _EFFECTS)
        yield from _one_of(pod, at, toleration, "operator", ("Equal", "Exists", "Gt", "Lt"))
    for at, term in pod_terms(spec):
        yield from _required(pod, at, term, "topologyKey")
    for index, constraint in enumerate(spec.get("topologySpreadConstraints", ())):
        at = ("spec", "topologySpreadConstraints", index)
        yield from _required(pod, at, constraint, "topologyKey", "whenUnsatisfiable")
        yield from _one_of(pod, at, constraint, "whenUnsatisfiable", ("DoNotSchedule", "ScheduleAnyway"))
        yield from _one_of(pod, at, constraint, "nodeAffinityPolicy", _POLICIES)
        yield from _one_of(pod, at, constraint, "nodeTaintsPolicy", _POLICIES)
        if constraint.get("maxSkew", 0) < 1:
            yield pod.problem((*at, "maxSkew"), "must be at least 1")
    for key in ("affinity", "topologySpreadConstraints"):
        yield from _rules(pod, ("spec", key), spec.get(key))


def check_node(node: Manifest) -> Iterator[Problem]:
    for index, taint in enumerate(node.spec.get("taints", ())):
        yield from _required(node, ("spec", "taints", index), taint, "key", "effect")
        yield from _one_of(node, ("spec", "taints", index), taint, "effect", _EFFECTS)


def _resources(pod: Manifest, at: FieldPath, resources: Json) -> Iterator[Problem]:
    limits = resources.get("limits", {})
    for name, amount in resources.get("requests", {}).items():
        path = (*at, "limits" if amount == limits.get(name) else "requests", name)
        if "/" not in name and name not in _NATIVE_RESOURCES and not name.startswith("hugepages-"):
            fix = "use cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as example.com/gpu"
            yield pod.problem(path, "this is not a resource that a container can ask for", fix)
        elif name in limits and nanos(amount) > nanos(limits[name]):
            yield pod.problem(path, f"the request of {amount} is above the limit of {limits[name]}")


def _rules(pod: Manifest, at: FieldPath, value: Any) -> Iterator[Problem]:
    """The weights and selector expressions at any depth below `at`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _rules(pod, (*at, index), item)
    elif isinstance(value, dict):
        if at[-2] in ("matchExpressions", "matchFields"):
            operators = (*_LABEL_OPERATORS, "Gt", "Lt") if "nodeAffinity" in at else _LABEL_OPERATORS
            yield from _required(pod, at, value, "key", "operator")
            yield from _one_of(pod, at, value, "operator", operators)
            if value.get("operator") in ("In", "NotIn", "Gt", "Lt"):
                yield from _required(pod, at, value, "values")
        elif at[-2] == PREFERRED and value.get("weight") not in range(1, 101):
            yield pod.problem((*at, "weight"), "a weight is between 1 and 100")
        for key, member in value.items():
            yield from _rules(pod, (*at, key), member)


def _required(manifest: Manifest, at: FieldPath, value: Json, *keys: str) -> Iterator[Problem]:
    return (manifest.problem((*at, key), "this field is required") for key in keys if not value.get(key))


def _one_of(manifest: Manifest, at: FieldPath, value: Json, key: str, choices: tuple[str, ...]) -> Iterator[Problem]:
    if (given := value.get(key)) and given not in choices:
        yield manifest.problem((*at, key), f"{describe(given)} is not allowed", suggest(str(given), choices))
