"""Random pods, and the objects that gather them."""

from scheduler.model import resource as kinds
from scheduler.model.quantity import parse_amounts
from scheduler.sandbox import manifests
from tests.parity.dice import (
    EFFECTS,
    GPU,
    HUGE_PAGES,
    IMAGE_MIB,
    LICENCE,
    NAMESPACE_LABELS,
    NAMESPACES,
    NODE_LABELS,
    POD_LABELS,
    TAINT_KEYS,
)
from tests.parity.random_volumes import inline_volume

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PRIORITIES = {"parity-negative": -5, "parity-low": 10, "parity-mid": 100, "parity-high": 1000}
_OVERHEAD = {"cpu": "120m", "memory": "90Mi"}
NEVER_PREEMPTS = "parity-polite"
CPUS = ("0", "50m", "100m", "250m", "333m", "500m", "1", "1500m")
MEMORIES = ("0", "64Mi", "300M", "512Mi", "1Gi", "1500Mi", "3Gi")
CONTROLLERS = (kinds.REPLICA_SETS, kinds.STATEFUL_SETS, kinds.REPLICATION_CONTROLLERS)

CLASSES = [
    *(manifests.priority_class(name, value) for name, value in _PRIORITIES.items()),
    manifests.priority_class(NEVER_PREEMPTS, 500, preemptionPolicy="Never"),
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "parity-sandboxed"},
        "handler": "sandboxed",
        "overhead": {"podFixed": _OVERHEAD},
    },
]


def pod(dice, name, *, node_names, claims, strictness=1.0):
    """`claims` holds names by namespace. `strictness` scales how likely each hard rule is."""
    namespace, labels = dice.namespace(), dice.labels(POD_LABELS, 0.8)
    containers = [_container(dice, f"main-{i}") for i in range(dice.one(1, 1, 1, 2, 3))]
    init = [_init_container(dice, f"init-{i}") for i in range(dice.one(0, 0, 0, 0, 1, 2, 3))]
    _add_ports(dice, containers + init)
    affinity = dice.fields(
        nodeAffinity=(0.35, lambda: _node_affinity(dice, node_names, strictness)),
        podAffinity=(0.25, lambda: _pod_affinity(dice, 0.4 * strictness)),
        podAntiAffinity=(0.3, lambda: _pod_affinity(dice, 0.5 * strictness)),
    )
    spec = {"containers": containers, "initContainers": init, "affinity": affinity} | dice.fields(
        priorityClassName=(0.75, dice.one(*_PRIORITIES, "parity-high", NEVER_PREEMPTS)),
        runtimeClassName=(0.1, "parity-sandboxed"),
        resources=(0.1, lambda: _pod_level(dice, containers + init)),
        nodeSelector=(0.1 * strictness, lambda: dice.labels(NODE_LABELS, 0.3)),
        tolerations=(0.5, lambda: dice.some(lambda: _toleration(dice), 3)),
        topologySpreadConstraints=(0.35, lambda: _spread(dice, 0.55 * strictness)),
        volumes=(0.5, lambda: _volumes(dice, claims.get(namespace, ()))),
    )
    owners = dice.fields(ownerReferences=(0.4, lambda: [_owner(dice)]))
    return manifests.reference(kinds.PODS, name, namespace=namespace, labels=labels, **owners) | {"spec": spec}


def _container(dice, name):
    requests = dice.labels({"cpu": CPUS, "memory": MEMORIES}, 0.75)
    requests |= dice.labels({GPU: ("0", "1", "2"), LICENCE: ("1",), "ephemeral-storage": ("1Gi", "6G")}, 0.05)
    if "memory" in requests and dice.chance(0.04):
        requests[HUGE_PAGES] = dice.one("128Mi", "512Mi")
    image = dice.one(*IMAGE_MIB, "db", "registry.example.com:5000/ml", "web", "unknown:3")
    return manifests.container(name, requests=requests, image=image)


def _init_container(dice, name):
    return _container(dice, name) | dice.fields(restartPolicy=(0.5, "Always"))


def _add_ports(dice, containers):
    for number in dice.subset((80, 443, 9000), 2) if dice.chance(0.22) else ():
        port = {"containerPort": number} | dice.fields(
            hostPort=(0.9, number),
            protocol=(0.3, dice.one("TCP", "UDP", "SCTP")),
            hostIP=(0.4, dice.one("0.0.0.0", "10.0.0.1", "10.0.0.2", "::")),
        )
        dice.choice(containers).setdefault("ports", []).append(port)


def _pod_level(dice, containers):
    """The API server wants at least what the containers ask for."""
    asked = [parse_amounts(each.get("resources", {}).get("requests", {})) for each in containers]
    cpu, memory = (sum(each.get(resource, 0) for each in asked) for resource in ("cpu", "memory"))
    requests = {"cpu": f"{cpu + dice.one(0, 10, 400)}m", "memory": str(memory + dice.one(0, 10**6, 2**30))}
    return {"requests": {resource: requests[resource] for resource in dice.subset(requests, 2)}}


def _toleration(dice):
    effect = dice.fields(effect=(0.5, dice.choice(EFFECTS)))
    if dice.chance(0.15):
        return {"operator": "Exists", **effect}
    key = dice.one(*TAINT_KEYS, "node.kubernetes.io/unschedulable")
    return {"key": key, **effect} | ({"operator": "Exists"} if dice.chance(0.6) else {"value": dice.one("", "a", "b")})


def node_term(dice, node_names):
    def expression():
        if dice.chance(0.15):
            return {"key": "rank", "operator": dice.one("Gt", "Lt"), "values": [dice.one("1", "5", "7")]}
        return dice.requirement(NODE_LABELS)

    def field():
        return {"key": "metadata.name", "operator": dice.one("In", "In", "NotIn"), "values": [dice.choice(node_names)]}

    return dice.fields(
        matchExpressions=(0.85, lambda: dice.some(expression, dice.one(1, 2))),
        matchFields=(0.2, lambda: dice.some(field, dice.one(1, 2))),
    )


def _node_affinity(dice, node_names, strictness):
    def preference():
        return {"weight": dice.randint(1, 100), "preference": node_term(dice, node_names)}

    return dice.fields(
        **{
            _REQUIRED: (0.5 * strictness, {"nodeSelectorTerms": dice.some(lambda: node_term(dice, node_names), 3)}),
            _PREFERRED: (0.7, dice.some(preference, 3)),
        }
    )


def _pod_selection(dice, *key_fields):
    """A key may not be both in the selector and among the keys taken from the pod's own labels."""
    if dice.chance(0.04):
        return {}
    if dice.chance(0.8):
        return {"labelSelector": dice.selector(POD_LABELS)}
    others = {key: values for key, values in POD_LABELS.items() if key != "rev"}
    return {"labelSelector": dice.selector(others), dice.choice(key_fields): ["rev"]}


def _pod_affinity(dice, required):
    def term():
        namespaces = dice.fields(
            namespaces=(0.15, lambda: dice.subset(NAMESPACES, 2)),
            namespaceSelector=(0.2, lambda: dice.selector(NAMESPACE_LABELS)),
        )
        selection = _pod_selection(dice, "matchLabelKeys", "mismatchLabelKeys")
        return {"topologyKey": dice.topology_key(), **namespaces, **selection}

    preferred = dice.some(lambda: {"weight": dice.randint(1, 100), "podAffinityTerm": term()}, 2)
    return dice.fields(
        **{
            _REQUIRED: (required, dice.some(term, dice.one(1, 2))),
            _PREFERRED: (0.7, preferred * dice.one(1, 1, 1, 2)),
        }
    )


def _spread(dice, required):
    def constraint():
        hard = dice.chance(required)
        return {
            "topologyKey": dice.topology_key(),
            "maxSkew": dice.one(1, 1, 1, 2, 3),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
            **_pod_selection(dice, "matchLabelKeys"),
        } | dice.fields(
            minDomains=(0.3 * hard, dice.randint(1, 6)),
            nodeAffinityPolicy=(0.4, dice.one("Honor", "Ignore")),
            nodeTaintsPolicy=(0.4, dice.one("Honor", "Ignore")),
        )

    return list({(each["topologyKey"], each["whenUnsatisfiable"]): each for each in dice.some(constraint, 3)}.values())


def _volumes(dice, claims):
    names = dice.subset(claims, dice.one(1, 1, 2, 3)) if claims and dice.chance(0.8) else []
    if dice.chance(0.01):
        names.append("missing")
    sources = [{"persistentVolumeClaim": {"claimName": name}} for name in names]
    if dice.chance(0.45):
        sources += dice.some(lambda: inline_volume(dice), 2)
    return [{"name": f"volume-{i}", **source} for i, source in enumerate(sources)]


def _owner(dice):
    resource = dice.choice(CONTROLLERS)
    owner = {"apiVersion": resource.api_version, "kind": resource.kind, "name": dice.one("one", "two"), "uid": "none"}
    return owner | {"controller": dice.chance(0.9)}


def resized_status(dice, spec):
    """What a kubelet reports while it resizes some containers."""

    def status(container):
        amounts = [dice.labels({"cpu": CPUS, "memory": MEMORIES}, 0.85) for _ in range(2)]
        reported = dice.fields(resources=(0.8, {"requests": amounts[0]}), allocatedResources=(0.7, amounts[1]))
        return {"name": container["name"], "image": "", "imageID": "", "ready": True, "restartCount": 0, **reported}

    pending = {"type": "PodResizePending", "status": "True", "reason": dice.one("Infeasible", "Deferred")}
    return {
        "containerStatuses": [status(each) for each in spec["containers"]],
        "initContainerStatuses": [status(each) for each in spec.get("initContainers", ())],
        "conditions": [pending] if dice.chance(0.5) else [],
    }


def _some_labels(dice):
    return {key: dice.choice(POD_LABELS[key]) for key in dice.subset(POD_LABELS, dice.one(1, 2))}


def service(dice, name):
    spec = {"clusterIP": "None"} | dice.fields(selector=(0.9, _some_labels(dice)))
    return manifests.reference(kinds.SERVICES, name, namespace=dice.namespace()) | {"spec": spec}


def controller(dice, resource, name, namespace):
    labels = _some_labels(dice)
    if resource is kinds.REPLICATION_CONTROLLERS:
        selector = labels
    elif dice.chance(0.5):
        selector = {"matchLabels": labels}
    else:
        selector = {"matchExpressions": [{"key": key, "operator": "Exists"} for key in labels]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [manifests.container()]}}
    return manifests.reference(resource, name, namespace=namespace) | {
        "spec": {"selector": selector, "template": template}
    }


def budget(dice, name):
    spec = {"minAvailable": 1} | dice.fields(selector=(0.95, dice.selector(POD_LABELS)))
    head = manifests.reference(kinds.DISRUPTION_BUDGETS, name, namespace=dice.namespace())
    return head | {"spec": spec, "status": {"disruptionsAllowed": dice.one(0, 0, 1, 2)}}
