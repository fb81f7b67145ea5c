"""The filters that look at one node at a time: cordons, taints, node affinity, host ports and resources."""

import pytest

from scheduler.sandbox.manifests import container, taint
from scheduler.testing import make_node, make_pod
from tests.support.scenes import REQUIRED, changed, fitting, scene

GPU = "example.com/gpu"


def labelled(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}


def called(*names):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]} for name in names]}


def on_any(*terms):
    return {REQUIRED: {"nodeSelectorTerms": terms}}


def port(number, **fields):
    return {"containers": [container(ports=[{"containerPort": number, "hostPort": number, **fields}])]}


TAINTED = ["node(s) had untolerated taint(s)"]
MISMATCH = ["node(s) didn't match Pod's node affinity/selector"]
ONE_NODE = {
    "cordon": ({"unschedulable": True}, {}, ["node(s) were unschedulable"]),
    "tolerated cordon": (
        {"unschedulable": True},
        {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]},
        [],
    ),
    "another node named": ({}, {"node": "n2"}, ["node(s) didn't match the requested node name"]),
    "NoSchedule": ({"taints": [taint("a")]}, {}, TAINTED),
    "NoExecute": ({"taints": [taint("a", effect="NoExecute")]}, {}, TAINTED),
    "PreferNoSchedule": ({"taints": [taint("a", effect="PreferNoSchedule")]}, {}, []),
    "one of two taints tolerated": ({"taints": [taint("a"), taint("b")]}, {"tolerations": [{"key": "a"}]}, TAINTED),
    "selector met": ({"labels": {"a": "1"}}, {"nodeSelector": {"a": "1"}}, []),
    "selector unmet": ({"labels": {"a": "2"}}, {"nodeSelector": {"a": "1"}}, MISMATCH),
    "selector and affinity": (
        {"labels": {"a": "1"}},
        {"nodeSelector": {"a": "1"}, "affinity": {"nodeAffinity": on_any(labelled("b", "1"))}},
        MISMATCH,
    ),
    "second term met": ({}, {"affinity": {"nodeAffinity": on_any(labelled("a", "1"), called("n1"))}}, []),
    "two names at once": (
        {},
        {"affinity": {"nodeAffinity": on_any(called("n1", "n2"))}},
        ["pod affinity terms conflict"],
    ),
    "exact fit": ({"cpu": 1}, {"cpu": "1000m"}, []),
    "every shortage": (
        {"cpu": 1, "memory": 1, "pods": 0},
        {"cpu": "1001m", "memory": 2, "requests": {GPU: 1}},
        ["Too many pods", "Insufficient cpu", "Insufficient memory", f"Insufficient {GPU}"],
    ),
    "one byte beyond a float": ({"memory": 2**53}, {"memory": 2**53 + 1}, ["Insufficient memory"]),
    "beyond int64": ({"memory": "7Ei"}, {"memory": "9Ei"}, ["Insufficient memory"]),
    "a node beyond int64": ({"memory": "9Ei"}, {"memory": "9Ei"}, []),
}


@pytest.mark.parametrize(("node", "pod", "reasons"), ONE_NODE.values(), ids=ONE_NODE)
def test_one_node(node, pod, reasons):
    assert scene(make_node("n1", **node)).rejections(make_pod("p", **pod)).get("n1", []) == reasons


def test_added_affinity_binds_every_pod():
    nodes = make_node("n1", labels={"pool": "berth"}), make_node("n2")
    harness = scene(*nodes, NodeAffinity={"addedAffinity": on_any(labelled("pool", "berth"))})
    assert harness.rejections(make_pod("p")) == {"n2": ["node(s) didn't match scheduler-enforced node affinity"]}


def test_every_node_gets_a_reason_when_a_pod_is_pinned_to_one():
    harness = scene(*(make_node(f"n{number}", cpu=1) for number in range(9)))
    assert harness.verdict(make_pod("p", cpu=2, affinity={"nodeAffinity": on_any(called("n3"))})).message == (
        "0/9 nodes are available: 1 Insufficient cpu, 8 node(s) didn't satisfy plugin(s) [NodeAffinity]. "
        "preemption: 0/9 nodes are available: 9 Preemption is not helpful for scheduling."
    )


def test_reasons_are_counted_by_first_failing_plugin_and_sorted_as_text():
    tainted = [make_node(f"t{number}", cpu=1, taints=[taint("a")]) for number in range(10)]
    small = [make_node(f"s{number}", cpu=1, memory=1) for number in range(2)]
    assert scene(*tainted, *small, without=["DefaultPreemption"]).verdict(make_pod("p", cpu=2, memory=2)).message == (
        "0/12 nodes are available: 10 node(s) had untolerated taint(s), 2 Insufficient cpu, 2 Insufficient memory."
    )


def test_an_empty_cluster_says_so():
    assert scene().verdict(make_pod("p")).message == "no nodes available to schedule pods"


@pytest.mark.parametrize(("restart_policy", "placed"), [("Always", 1), ("", 2)], ids=["sidecar", "init container"])
def test_a_sidecar_holds_its_port_and_an_init_container_does_not(restart_policy, placed):
    helper = container("helper", host_ports=[8081], restartPolicy=restart_policy)
    harness = scene(make_node("n1"), *(make_pod(name, hostNetwork=True, initContainers=[helper]) for name in "ab"))
    assert len(harness.run()) == placed
    assert all("didn't have free ports" in outcome.message for outcome in harness.pending.values())


@pytest.mark.parametrize(
    ("held", "wanted", "fits"),
    [
        (port(8080), port(8080, protocol="TCP"), False),
        (port(8080), port(8080, protocol="UDP"), True),
        (port(80), port(81), True),
        (port(80, hostIP="10.0.0.1"), port(80, hostIP="10.0.0.2"), True),
        (port(80, hostIP="10.0.0.1"), port(80, hostIP="10.0.0.1"), False),
        (port(80, hostIP="10.0.0.1"), port(80, hostIP="0.0.0.0"), False),
        (port(80), port(80, hostIP="10.0.0.1"), False),
    ],
)
def test_ports_clash_by_number_protocol_and_address(held, wanted, fits):
    harness = scene(make_node("n1"), make_pod("holder", node="n1", **held))
    assert bool(fitting(harness, make_pod("p", **wanted))) == fits


def test_a_replacement_on_the_host_network_binds_once_the_old_pod_is_gone():
    old, new = (
        make_pod("old", node="n1", hostNetwork=True, **port(9033)),
        make_pod("new", hostNetwork=True, **port(9033)),
    )
    harness = scene(make_node("n1"), changed(old, deleted=2e9), new)
    assert harness.run() == {}
    harness.remove(old)
    assert harness.run() == {"new": "n1"}


def test_a_pod_still_counts_when_its_node_has_shrunk_below_it():
    harness = scene(make_pod("big", node="n1", requests={GPU: 4}), make_node("n1", resources={GPU: 3}))
    assert harness.rejections(make_pod("p", requests={GPU: 1})) == {"n1": [f"Insufficient {GPU}"]}
    assert fitting(harness, make_pod("plain", cpu=1, requests={GPU: 0})) == "n1"


def test_sums_beyond_int64_do_not_wrap_around():
    harness = scene(make_node("n1", memory="1Ei"), *(make_pod(f"p{n}", node="n1", memory="1Ei") for n in range(16)))
    assert fitting(harness, make_pod("p", memory=1)) == ""


@pytest.mark.parametrize(
    ("args", "resource", "fits"),
    [
        ({"ignoredResources": [GPU]}, GPU, "n1"),
        ({"ignoredResourceGroups": ["example.com"]}, GPU, "n1"),
        ({"ignoredResourceGroups": ["example.org"]}, GPU, ""),
        ({"ignoredResources": ["cpu"]}, "cpu", ""),
    ],
)
def test_only_extended_resources_can_be_ignored(args, resource, fits):
    assert fitting(scene(make_node("n1"), NodeResourcesFit=args), make_pod("p", requests={resource: 99})) == fits
