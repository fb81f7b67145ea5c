import pytest

from scheduler.sandbox.manifests import container
from scheduler.testing import make_pod

MIB = 2**20


def cpu(amount):
    return container(cpu=amount)


def sidecar(amount):
    return container("side", cpu=amount, restartPolicy="Always")


def resized(*, actual, allocated, reason="Deferred"):
    status = {"name": "main", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    return {"containerStatuses": [status], "conditions": [{"type": "PodResizePending", "reason": reason}]}


def whole_pod(spec, *, actual, allocated, reason="Deferred", **fields):
    status = {"conditions": [{"type": "PodResizePending", "reason": reason}]}
    status |= {"resources": {"requests": {"cpu": actual}}} if actual else {}
    status |= {"allocatedResources": {"cpu": allocated}} if allocated else {}
    return {"cpu": 1, "status": status, **({"resources": {"requests": spec}} if spec else {}), **fields}


CPU = {
    "containers add up": ({"containers": [cpu(1), cpu(2)]}, 3000),
    "the total is rounded once": ({"containers": [cpu("500u"), cpu("500u")]}, 1),
    "a small init container is covered": ({"cpu": 2, "initContainers": [cpu(1)]}, 2000),
    "the largest init container counts": ({"cpu": 1, "initContainers": [cpu(3), cpu(2)]}, 3000),
    "a sidecar runs beside the rest": ({"cpu": 1, "initContainers": [sidecar(2)]}, 3000),
    "a sidecar runs beside later init containers": ({"cpu": 1, "initContainers": [sidecar(2), cpu(3)]}, 5000),
    "but not beside earlier ones": ({"cpu": 1, "initContainers": [cpu(4), sidecar(2)]}, 4000),
    "overhead comes last": ({"cpu": 1, "initContainers": [cpu(2)], "overhead": {"cpu": "250m"}}, 2250),
    "pod-level requests replace": ({"cpu": 1, "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}, 5000),
    "only those that are given": ({"cpu": 1, "resources": {"requests": {"memory": "1Gi"}}}, 1000),
    "a shrinking pod keeps its size": ({"cpu": 1, "status": resized(actual=3, allocated=2)}, 3000),
    "an allocation counts": ({"cpu": 1, "status": resized(actual=1, allocated=2)}, 2000),
    "a growing pod has its new size": ({"cpu": 4, "status": resized(actual=1, allocated=1)}, 4000),
    "unless it cannot grow": ({"cpu": 4, "status": resized(actual=1, allocated=1, reason="Infeasible")}, 1000),
    "a pod that shrinks as a whole keeps its size": (whole_pod({"cpu": 2}, actual=4, allocated=3), 4000),
    "its allocation counts": (whole_pod({"cpu": 2}, actual=2, allocated=3), 3000),
    "but only beside its actual resources": (whole_pod({"cpu": 2}, actual=None, allocated=3), 2000),
    "one that grows has its new size": (whole_pod({"cpu": 5}, actual=2, allocated=2), 5000),
    "unless that is infeasible": (whole_pod({"cpu": 5}, actual=2, allocated=3, reason="Infeasible"), 3000),
    "overhead is added afterwards": (whole_pod({"cpu": 2}, actual=4, allocated=None, overhead={"cpu": 1}), 5000),
    "what only the status names counts": (whole_pod({"memory": "1Gi"}, actual=3, allocated=None), 3000),
    "but never below the containers": (whole_pod({"memory": "1Gi"}, actual=2, allocated=2, cpu=3), 3000),
    "with no pod-level spec, both maps count": (whole_pod(None, actual=2, allocated=3), 3000),
    "and one alone does not": (whole_pod(None, actual=2, allocated=None), 1000),
}


@pytest.mark.parametrize(("fields", "millicores"), CPU.values(), ids=CPU)
def test_what_a_pod_takes(fields, millicores):
    assert make_pod("p", **fields).requests.amounts["cpu"] == millicores


def test_every_pod_takes_a_slot_and_zeroes_are_left_out():
    assert make_pod("p", cpu=0, requests={"a.io/gpu": 2}).requests.amounts == {"pods": 1, "a.io/gpu": 2}


@pytest.mark.parametrize(
    ("fields", "placed", "incoming"),
    [
        ({}, {"cpu": 100, "memory": 200 * MIB}, {"cpu": 100, "memory": 200 * MIB}),
        ({"cpu": 0, "memory": 0}, {}, {}),
        ({"containers": [cpu(1), container()]}, *[{"cpu": 1100, "memory": 400 * MIB}] * 2),
        ({"memory": 0, "resources": {"requests": {"cpu": 2}}}, {"cpu": 2000}, {"cpu": 100}),
    ],
)
def test_scores_assume_a_little_where_nothing_is_asked(fields, placed, incoming):
    requests = make_pod("p", **fields).requests
    assert (requests.scored_placed, requests.scored_incoming) == (placed, incoming)
