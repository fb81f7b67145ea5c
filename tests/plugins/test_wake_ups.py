"""Which changes earn a waiting pod another attempt, and which leave it asleep."""

import pytest

from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import HOST, ZONE, app_pod, avoiding, bound_claim, budget, near, scene, spread, wakes


def node(**fields):
    return make_node("n1", **{"zone": "a", **fields})


def on_node(name, **fields):
    return make_pod(name, node="n1", **fields)


X, BYSTANDER, RIVAL = app_pod("x", "x", "n1"), app_pod("bystander", "y", "n1"), on_node("rival", cpu=3)
HOLDER, ATTACHMENT = on_node("holder", claims=["c"]), m.volume_attachment("c", volume="c", node="n1")
SHUT_ZONE = make_node("n2", zone="b", unschedulable=True)

# For each kind of waiter: the cluster, the pod, the changes that wake it, and those that do not. A change is
# something to add or update, or a list of what to remove.
WAITERS = {
    "port": (
        [on_node("tcp80", host_ports=[80]), on_node("tcp81", host_ports=[81])],
        {"host_ports": [80]},
        {"the clashing port is freed": [on_node("tcp80")], "a node arrives": make_node("n2")},
        {"another port is freed": [on_node("tcp81")], "a pod goes": [BYSTANDER], "the node grows": node(cpu=9)},
    ),
    "room": (
        [RIVAL, on_node("small", cpu="500m")],
        {"cpu": 2},
        {"enough goes": [RIVAL], "a pod shrinks": on_node("rival", cpu=1), "the node grows": node(cpu=9)},
        {"too little goes": [on_node("small")], "a pod comes": X, "a label changes": node(zone="b")},
    ),
    "room or a toleration": (
        [RIVAL, make_node("n2", taints=[m.taint("a")])],
        {"cpu": 2},
        {"a fitting node arrives": make_node("n3")},
        {"a small node arrives": make_node("n3", cpu=1), "a tainted one does": make_node("n3", taints=[m.taint("b")])},
    ),
    "room or a third zone": (
        [X, make_node("n2", zone="b", cpu=1), app_pod("x2", "x", "n2")],
        {"cpu": 2, "topologySpreadConstraints": [spread(ZONE, "x") | {"minDomains": 3}]},
        {"even a small node arrives there": make_node("n3", zone="c", cpu=1)},
        {},
    ),
    "cordon": ([node(unschedulable=True)], {}, {"it is lifted": node()}, {"a pod goes": [BYSTANDER]}),
    "taint": (
        [node(taints=[m.taint("a")])],
        {},
        {"it goes": node(), "the pod tolerates it": app_pod("p", "x", tolerations=[{"key": "a"}])},
        {"another comes": node(taints=[m.taint("b")]), "its status changes": app_pod("p", "x", status={"reason": "r"})},
    ),
    "selector": ([], {"nodeSelector": {ZONE: "b"}}, {"it is met": node(zone="b")}, {"it is not": node(zone="c")}),
    "peer": (
        [],
        {"affinity": near(HOST, "z")},
        {"one comes": app_pod("z", "z", "n1"), "a pod becomes one": app_pod("bystander", "z", "n1")},
        {"another pod comes": X, "a pod goes": [BYSTANDER]},
    ),
    "repelled": (
        [X],
        {"affinity": avoiding(ZONE, "x")},
        {"it goes": [X], "it is relabelled": app_pod("x", "z", "n1"), "the zone label goes": node(zone=None)},
        {"another comes": app_pod("x2", "x", "n1"), "a pod goes": [BYSTANDER]},
    ),
    "spread": (
        [X, SHUT_ZONE],
        {"topologySpreadConstraints": [spread(ZONE, "x")]},
        {"a peer goes": [X], "the emptiest zone fills": app_pod("x2", "x", "n2"), "that zone goes": [SHUT_ZONE]},
        {"a pod goes": [BYSTANDER], "another namespace's comes": app_pod("x2", "x", "n2", namespace="other")},
    ),
    "claim": (
        [],
        {"claims": ["c"]},
        {"it is made": m.claim("c")},
        {"another is": m.claim("d"), "a pod goes": [BYSTANDER]},
    ),
    "volume zone": (
        bound_claim("c", labels={ZONE: "b"}),
        {"claims": ["c"]},
        {"the node moves": node(zone="b"), "the volume does": m.volume("c", claim="c")},
        {"another volume comes": m.volume("d")},
    ),
    "free volume": (
        [m.storage_class("local", provisioner=""), m.claim("c", storage_class="local")],
        {"claims": ["c"]},
        {"one comes": m.volume("v", storage_class="local"), "the class changes": m.storage_class("local")},
        {"a pod goes": [BYSTANDER]},
    ),
    "exclusive claim": (
        [*bound_claim("c", access_modes=["ReadWriteOncePod"]), HOLDER],
        {"claims": ["c"]},
        {"its holder goes": [HOLDER]},
        {"a pod goes": [BYSTANDER]},
    ),
    "attach slot": (
        [*bound_claim("c"), *bound_claim("d"), m.csi_node("n1", limit=1), HOLDER, ATTACHMENT],
        {"claims": ["d"]},
        {"its holder goes": [HOLDER], "it detaches": [ATTACHMENT], "the limit rises": m.csi_node("n1", limit=2)},
        {"a pod goes": [BYSTANDER], "a pod comes": X},
    ),
    "strict budget": (
        [app_pod("guarded", "g", "n1", cpu=4), budget("g", 0), budget("y", 2)],
        {"cpu": 1, "priority": 1},
        {"it allows one": budget("g", 1), "it goes": [budget("g", 0)]},
        {"another shrinks": budget("y", 1)},
    ),
}
TABLE = [
    pytest.param(objects, fields, change, woken, id=f"{waiter}: {name}")
    for waiter, (objects, fields, waking, idle) in WAITERS.items()
    for woken, changes in ((True, waking), (False, idle))
    for name, change in changes.items()
]


@pytest.mark.parametrize(("objects", "fields", "change", "woken"), TABLE)
def test_a_pod_wakes_only_for_what_may_help(objects, fields, change, woken):
    strict = {"respectDisruptionBudgets": True}
    harness = scene(node(), BYSTANDER, *objects, app_pod("p", "x", **fields), DefaultPreemption=strict)
    assert wakes(harness, **{"remove": change} if isinstance(change, list) else {"add": [change]}) == woken
