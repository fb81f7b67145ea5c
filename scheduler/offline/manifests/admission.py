"""Fills in a new pod as the API server does: first its defaults, then those of the default admission plugins."""

from collections import defaultdict
from collections.abc import Iterable

from scheduler.config.errors import Problem, describe, raise_if_any
from scheduler.model.quantity import format_amount, nanos
from scheduler.model.requests import ContainerRequests, total_requests
from scheduler.offline.manifests.checks import check_pod, containers, pod_terms
from scheduler.offline.manifests.manifest import Json, Manifest

_SYSTEM_CLASSES: dict[str, Json] = {
    "system-node-critical": {"value": 2_000_001_000},
    "system-cluster-critical": {"value": 2_000_000_000},
}
_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Admission:
    """Admits new pods, using the PriorityClasses, RuntimeClasses and LimitRanges among `manifests`."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._priority_classes = dict(_SYSTEM_CLASSES)
        self._runtime_classes: dict[str, Json] = {}
        self._limits: defaultdict[str, list[Json]] = defaultdict(list)
        self._missing: dict[tuple[str, str], Problem] = {}
        for manifest in manifests:
            if manifest.kind == "PriorityClass":
                self._priority_classes[manifest.name] = {"value": 0, **manifest.body}
            elif manifest.kind == "RuntimeClass":
                self._runtime_classes[manifest.name] = manifest.body
            elif manifest.kind == "LimitRange":
                items = manifest.spec.get("limits", ())
                self._limits[manifest.namespace] += (item for item in items if item.get("type") == "Container")
        defaults = [(each["value"], name) for name, each in self._priority_classes.items() if each.get("globalDefault")]
        self._default_priority_class = min(defaults)[1] if defaults else ""

    @property
    def warnings(self) -> list[Problem]:
        return list(self._missing.values())

    def admit(self, pod: Manifest) -> None:
        """Fills in the pod's body."""
        spec = pod.body.setdefault("spec", {})
        spec["schedulerName"] = spec.get("schedulerName") or "default-scheduler"
        for _, container in containers(spec):
            _default_container(container, host_network=spec.get("hostNetwork", False))
        _default_pod_requests(spec)
        self._apply_limit_ranges(pod)
        _add_default_tolerations(spec)
        self._apply_priority(pod)
        self._apply_runtime_class(pod)
        raise_if_any(check_pod(pod))
        _merge_label_keys(spec, pod.labels)

    def _apply_limit_ranges(self, pod: Manifest) -> None:
        for item in self._limits.get(pod.namespace, ()):
            least, most = item.get("min", {}), item.get("max", {})
            limits = most | item.get("default", {})
            requests = least | limits | item.get("defaultRequest", {})
            for at, container in containers(pod.spec):
                resources = container.setdefault("resources", {})
                for key, defaults in ("limits", limits), ("requests", requests):
                    if defaults:
                        resources[key] = defaults | resources.get(key, {})
                    for name, amount in resources.get(key, {}).items():
                        if not nanos(least.get(name, amount)) <= nanos(amount) <= nanos(most.get(name, amount)):
                            cause = f"{amount} is outside the LimitRange of namespace {pod.namespace}"
                            raise pod.error((*at, "resources", key, name), cause)

    def admit_pod_group(self, group: Manifest) -> None:
        """Gives a native PodGroup its priority, which its members must have too. In 1.36 that is behind a gate."""
        if not isinstance(group.body.get("spec"), dict):
            raise group.error(("spec",), "expected a mapping with a schedulingPolicy")
        if not isinstance(name := group.spec.get("priorityClassName") or "", str):
            raise group.error(("spec", "priorityClassName"), f"expected text, found {describe(name)}")
        if name or not group.body["apiVersion"].endswith("/v1alpha2"):
            self._resolve_priority_class(group)

    def _apply_priority(self, pod: Manifest) -> None:
        found = self._resolve_priority_class(pod)
        pod.spec.setdefault("preemptionPolicy", found.get("preemptionPolicy", "PreemptLowerPriority"))

    def _resolve_priority_class(self, manifest: Manifest) -> Json:
        """Sets `spec.priority`, and returns the PriorityClass, which is empty if there is none."""
        spec = manifest.spec
        name = spec.get("priorityClassName") or ("" if "priority" in spec else self._default_priority_class)
        found = self._priority_classes.get(name)
        if found:
            spec.update(priorityClassName=name, priority=found["value"])
        elif name and "priority" not in spec:
            self._note_missing(manifest, "PriorityClass", "priorityClassName", "its pods get priority 0")
        spec.setdefault("priority", 0)
        return found or {}

    def _apply_runtime_class(self, pod: Manifest) -> None:
        spec = pod.spec
        if not (name := spec.get("runtimeClassName")):
            return
        if (found := self._runtime_classes.get(name)) is None:
            self._note_missing(pod, "RuntimeClass", "runtimeClassName", "its overhead and node selector are left out")
            return
        if overhead := found.get("overhead", {}).get("podFixed"):
            spec["overhead"] = overhead
        scheduling = found.get("scheduling", {})
        for key, value in scheduling.get("nodeSelector", {}).items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                raise pod.error(("spec", "nodeSelector", key), f"RuntimeClass {name} requires {describe(value)}")
        spec["tolerations"] += [each for each in scheduling.get("tolerations", ()) if each not in spec["tolerations"]]

    def _note_missing(self, pod: Manifest, kind: str, field: str, outcome: str) -> None:
        name = pod.spec[field]
        if (kind, name) not in self._missing:
            cause = f"{kind} {describe(name)} is not in the input, so {outcome}"
            self._missing[kind, name] = pod.problem(("spec", field), cause, "add its manifest")


def _default_container(container: Json, *, host_network: bool) -> None:
    resources = container.get("resources", {})
    if limits := resources.get("limits"):
        resources["requests"] = limits | resources.get("requests", {})
    for port in container.get("ports", ()):
        port["protocol"] = port.get("protocol") or "TCP"
        if host_network and not port.get("hostPort"):
            port["hostPort"] = port.get("containerPort", 0)


def _default_pod_requests(spec: Json) -> None:
    """A pod with pod-level limits requests the sum of its containers' requests, or else those limits."""
    resources = spec.get("resources", {})
    if not (limits := resources.get("limits")):
        return
    asked = [
        ContainerRequests(
            {name: nanos(amount) for name, amount in container.get("resources", {}).get("requests", {}).items()},
            init="initContainers" in at,
            sidecar=container.get("restartPolicy") == "Always",
        )
        for at, container in containers(spec)
    ]
    total = total_requests(asked, pod_level={}, overhead={}).amounts
    named = [name for name in ("cpu", "memory") if any(name in each.nanos for each in asked)]
    summed = {name: format_amount(name, total.get(name, 0)) for name in named}
    resources["requests"] = limits | summed | resources.get("requests", {})


def _add_default_tolerations(spec: Json) -> None:
    tolerations = spec.setdefault("tolerations", [])
    for key in _DEFAULT_TOLERATIONS:
        if not any(t.get("key", "") in ("", key) and t.get("effect", "") in ("", "NoExecute") for t in tolerations):
            tolerations.append({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})


def _merge_label_keys(spec: Json, labels: dict[str, str]) -> None:
    for _, term in pod_terms(spec):
        if "labelSelector" not in term:
            continue
        for field, operator in ("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"):
            for key in term.get(field, ()):
                if key in labels:
                    expression = {"key": key, "operator": operator, "values": [labels[key]]}
                    term["labelSelector"].setdefault("matchExpressions", []).append(expression)
