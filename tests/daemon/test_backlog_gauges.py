"""The gauges that say who is waiting and why."""

from scheduler.daemon.backlog_gauges import MAX_NAMESPACES, BacklogGauges
from scheduler.testing import make_node, make_pod
from tests.support.scenes import engine_of, gang, scene


def samples(harness, name):
    (family,) = (each for each in BacklogGauges(engine_of(harness)).collect() if each.name == name)
    return {" ".join(sample.labels.values()): sample.value for sample in family.samples if sample.value}


def waiting(name, namespace, since, **fields):
    """A pod that an earlier leader found no node for, `since` seconds into 1970."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    created = {"creationTimestamp": f"1970-01-01T00:{since // 60:02}:{since % 60:02}Z"}
    return make_pod(name, namespace=namespace, cpu=9, metadata=created, status={"conditions": [condition]}, **fields)


def test_pods_are_counted_by_namespace_and_by_plugin_until_they_are_bound():
    harness = scene(
        make_node("n1"),
        *gang("train", 2, cpu=3),
        waiting("queued", "shop", 1, annotations={"berth/may-wait": "true"}),
        waiting("stuck", "shop", 101),
        make_pod("picky", namespace="shop", nodeSelector={"disk": "ssd"}),
        make_pod("gated", namespace="ci", schedulingGates=[{"name": "example.com/gate"}]),
        Coscheduling={},
    )
    harness.run()
    assert samples(harness, "berth_namespace_pending_pods") == {"default": 2, "shop": 3}
    assert samples(harness, "berth_waiting_gangs") == {"default": 1}
    oldest = samples(harness, "berth_namespace_oldest_pending_pod_age_seconds")
    assert round(oldest["shop true"] - oldest["shop false"]) == 100
    assert samples(harness, "scheduler_unschedulable_pods") == {
        "NodeResourcesFit berth": 4,
        "NodeAffinity berth": 1,
        "Coscheduling berth": 2,
        "SchedulingGates berth": 1,
    }

    harness.add(make_node("large", cpu=64, labels={"disk": "ssd"}))
    harness.run()
    assert samples(harness, "berth_namespace_pending_pods") == {}
    assert samples(harness, "scheduler_unschedulable_pods") == {"SchedulingGates berth": 1}


def test_the_namespaces_with_the_shortest_waits_share_one_series():
    harness = scene(*(waiting("p", f"team-{i}", 1 + i) for i in range(MAX_NAMESPACES + 20)))
    pods = samples(harness, "berth_namespace_pending_pods")
    assert pods == {f"team-{i}": 1 for i in range(MAX_NAMESPACES)} | {"(other)": 20}
