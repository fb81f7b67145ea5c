"""What explain makes of a cluster. Reading one is in test_live.py."""

import time

import pytest

from scheduler.assembly import build_profiles
from scheduler.config import InputError, load_config
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.offline.explain.report import GangResult
from scheduler.sandbox import manifests as m
from tests.support.commands import CONFIG, GANGS, pod_group, write
from tests.support.explaining import explained

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def details(report):
    return {node.name: [failure.detail for failure in node.failures] for node in report.nodes}


def remedies(report):
    return [(remedy.node, *remedy.changes) for remedy in report.remedies]


def test_nodes_are_grouped_by_cause_with_the_nearest_miss_first():
    unlabelled = [m.node(f"u{i}", labels={"disk": "hdd"}) for i in range(13)]
    small = [m.node(f"s{gib}", memory=f"{gib}Gi", labels={"disk": "ssd"}) for gib in range(1, 8)]
    report = explained(m.pod("p", memory="8Gi", nodeSelector={"disk": "ssd"}), *unlabelled, *small)
    assert report.verdict == "does-not-fit"
    assert report.message.startswith(
        "0/20 nodes are available: 13 node(s) didn't match Pod's node affinity/selector, 7"
    )
    assert [(cause.nodes[0], len(cause.nodes)) for cause in report.causes] == [("s7", 7), ("u0", 13)]
    assert details(report)["s7"] == ["is 1Gi memory short (7Gi of 7Gi free)"]
    assert details(report)["u0"] == ["needs disk=ssd (has hdd)"]
    assert remedies(report) == [
        ("s7", "lower the pod's memory request to 7Gi"),
        ("u0", "drop disk=ssd from the pod's nodeSelector"),
    ]


def test_every_rule_that_a_node_fails_is_given():
    report = explained(
        m.pod("p", cpu=2, host_ports=[80], claims=["data"]),
        m.node("n1", zone="b", unschedulable=True, taints=[m.taint("gpu", "yes")]),
        m.pod("holder", cpu=3, host_ports=[80], node="n1"),
        m.volume("pv", claim="data", node_labels={m.ZONE: "a"}),
        m.claim("data", volume="pv"),
    )
    assert details(report)["n1"] == [
        "is cordoned",
        "has taint gpu=yes:NoSchedule",
        "port 80/TCP is held by default/holder",
        "is 1 cpu short (1 of 4 free)",
        f"volume pv needs {m.ZONE}=a (has b)",
    ]
    assert report.remedies == []


AVOID_X = {"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": m.ZONE}]}}
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "controller": True}]}


@pytest.mark.parametrize(
    ("pod", "cluster", "expected"),
    [
        (
            m.pod("p", cpu=2),
            [m.node("n"), *(m.pod(name, cpu=cpu, node="n") for name, cpu in (("a", 0.25), ("b", 1), ("c", 1.75)))],
            [("n", "lower the pod's cpu request to 1"), ("n", "stop default/b, for which no other node has room")],
        ),
        (m.pod("p", host_ports=[80]), [m.node("n"), m.pod("d", host_ports=[80], node="n", metadata=DAEMON)], []),
        (
            m.pod("p"),
            [m.node("n", unschedulable=True, taints=[m.taint("node.kubernetes.io/unschedulable"), m.taint("k")])],
            [("n", "uncordon the node", "tolerate the taint k:NoSchedule")],
        ),
        (
            m.pod("p", affinity=AVOID_X),
            [
                m.node("n", zone="a"),
                m.node("o", zone="a", taints=[m.taint("k")]),
                m.node("far", zone="b", taints=[m.taint("k")]),
                m.pod("x", labels={"app": "x"}, node="o", tolerations=[{"key": "k"}]),
            ],
            [
                ("n", "move default/x away"),
                ("far", "tolerate the taint k:NoSchedule"),
                ("o", "tolerate the taint k:NoSchedule", "move default/x away"),
            ],
        ),
        (m.pod("p", requests={"example.com/gpu": 1}), [m.node("n")], []),
    ],
    ids=["resources", "a daemon cannot move", "cordon and taint", "another node's pod", "nothing would"],
)
def test_the_smallest_change_that_frees_a_node(pod, cluster, expected):
    assert remedies(explained(pod, *cluster)) == expected


def test_preemption_names_its_victims_and_the_budget_that_it_breaks():
    budget = m.disruption_budget("b", match_labels={"app": "x"}, status={"disruptionsAllowed": 0})
    low = m.pod("low", cpu=4, node="n1", labels={"app": "x"})
    report = explained(m.pod("p", cpu=1, priority=5), m.node("n1"), low, budget)
    plan = report.preemption
    assert (report.verdict, plan.node, plan.budget_violations) == ("does-not-fit", "n1", 1)
    assert [victim.name for victim in plan.victims] == ["low"]


def test_a_nominee_is_told_whom_it_waits_for_and_others_whom_the_room_is_kept_for():
    nominee = m.pod("nominee", cpu=3, priority=5, status={"nominatedNodeName": "n1"})
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 30))
    cluster = m.node("n1"), m.pod("victim", cpu=2, node="n1", metadata={"deletionTimestamp": soon})
    report = explained(nominee, *cluster)
    assert (report.preemption.victims, report.preemption.awaited) == ([], ["default/victim"])
    assert report.waiting == ["It is nominated to n1; still terminating there: default/victim."]

    kept = ["is 2 cpu short (0 of 4 free), counting nominated default/nominee"]
    assert details(explained(m.pod("p", cpu=1), nominee, *cluster))["n1"] == kept
    assert details(explained(m.pod("p", cpu=3), nominee, *cluster))["n1"] == ["is 4 cpu short (0 of 4 free)"]


def test_a_pod_that_fits_gets_each_plugins_score():
    report = explained(m.pod("p", cpu=1, memory="4Gi"), m.node("small"), m.node("large", cpu=8, memory="32Gi"))
    assert (report.verdict, [node.name for node in report.nodes]) == ("fits", ["large", "small"])
    assert [node.scores["NodeResourcesFit"] for node in report.nodes] == [87, 75]
    best = report.nodes[0]
    assert best.score == sum(score * report.weights[plugin] for plugin, score in best.scores.items())


UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "m"}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"schedulingGates": [{"name": "quota"}]}, "waiting for scheduling gates: [quota]"),
        ({"scheduler": "breth"}, 'is one running for schedulerName "breth"? Did you mean "berth"?'),
        ({"scheduler": "other", "status": UNSCHEDULABLE}, "runs with other rules than were used here"),
        ({"claims": ["data"]}, "claim data is waiting for a volume to be provisioned for n1"),
    ],
)
def test_a_pod_that_fits_and_waits_gets_the_likely_cause(fields, cause):
    claim = m.claim("data", storage_class="slow", annotations={"volume.kubernetes.io/selected-node": "n1"})
    report = explained(m.pod("p", **fields), m.node("n1"), m.storage_class("slow"), claim)
    assert report.verdict == "fits"
    assert cause in report.waiting[0]


def test_an_unbound_claim_is_named():
    storage = m.storage_class("fast", binding_mode="Immediate"), m.claim("data", storage_class="fast")
    report = explained(m.pod("p", claims=["data"], status=UNSCHEDULABLE), m.node("n1"), *storage)
    assert report.waiting == [f"The claim default/data is not bound: {m.DRIVER} has provided no volume of class fast."]


def test_one_node_can_be_asked_about_even_for_a_bound_pod():
    cluster = m.node("home", cpu=2), m.node("tiny", cpu=1)
    pod = m.pod("p", cpu=2, node="home")
    assert explained(pod, *cluster).verdict == "bound"
    assert explained(pod, *cluster, node="home").verdict == "fits"
    report = explained(pod, *cluster, node="tiny")
    assert (report.verdict, list(details(report))) == ("does-not-fit", ["tiny"])
    with pytest.raises(InputError, match='there is no node "tin"; did you mean "tiny"'):
        explained(pod, *cluster, node="tin")


@pytest.mark.parametrize(("scheduler", "verdict"), [("berth", "does-not-fit"), ("default-scheduler", "unknown")])
def test_an_unsupported_field_is_never_taken_to_fit(scheduler, verdict):
    pod = m.pod("p", scheduler=scheduler, tolerations=[{"key": "k", "operator": "Future"}])
    assert explained(pod, m.node("n1")).verdict == verdict


@pytest.fixture
def gang(tmp_path):
    profiles = build_profiles(load_config(write(tmp_path / "config.yaml", CONFIG | {"profiles": [GANGS]})))

    def gang(size, *cluster, **fields):
        members = [m.pod(f"g{i}", cpu=2, labels={POD_GROUP_LABEL: "g"}, scheduler="x", **fields) for i in range(size)]
        return explained(*members, *cluster, profile=profiles[0])

    return gang


def test_a_gang_is_told_how_many_fit_and_what_stops_the_next(gang):
    report = gang(4, pod_group("g", 4), m.node("n1", cpu=5), m.node("n2", cpu=2))
    assert (report.verdict, report.gang) == ("does-not-fit", GangResult("g", 4, 0, 4, fit=3, next="g0"))
    assert details(report) == {"n1": ["is 1 cpu short (1 of 5 free)"], "n2": ["is 2 cpu short (0 of 2 free)"]}
    assert remedies(report) == [("n1", "lower the pod's cpu request to 1")]


def test_a_gang_keeps_to_one_domain(gang):
    group = pod_group("g", 3, annotations={"berth/topology-key": m.ZONE})
    report = gang(3, group, m.node("a1", zone="a"), m.node("b1", zone="b", cpu=2))
    assert (report.gang.fit, details(report)["b1"]) == (2, [f"node(s) were outside the gang's {m.ZONE}=a"])
    report = gang(3, group, m.node("a1", zone="a", cpu=6), m.node("b1", zone="b", cpu=2))
    assert (report.verdict, [node.name for node in report.nodes if not node.failures]) == ("fits", ["a1"])


def test_a_gang_that_must_preempt_keeps_to_one_domain_too(gang):
    group = pod_group("g", 2, annotations={"berth/topology-key": m.ZONE})
    nodes = m.node("a1", zone="a"), m.node("b1", zone="b", cpu=2)
    report = gang(2, group, *nodes, m.pod("low", node="a1", cpu=4, priority=-1))
    assert [victim.name for victim in report.preemption.victims] == ["low"]
    assert details(report)["b1"] == [f"node(s) were outside the gang's {m.ZONE}=a"]


def test_a_gang_that_lacks_members_or_its_group_says_so(gang):
    assert "waiting until 3 of its pods exist" in gang(2, pod_group("g", 3), m.node("n1")).message
    assert '"g" not found' in gang(2, m.node("n1")).message


def test_a_gangs_victims_are_those_of_all_its_members(gang):
    full = [each for name in ("n1", "n2") for each in (m.node(name, cpu=2), m.pod(f"on-{name}", cpu=2, node=name))]
    report = gang(2, pod_group("g", 2), *full, priority=5)
    assert (report.gang.fit, [victim.name for victim in report.preemption.victims]) == (2, ["on-n1", "on-n2"])
    report = gang(3, pod_group("g", 3), *full, priority=5)
    assert (report.gang.fit, report.preemption, details(report)["n1"]) == (2, None, ["is 2 cpu short (0 of 2 free)"])


def test_a_spare_member_without_a_node_does_not_fit(gang):
    report = gang(3, pod_group("g", 2), m.node("n1"))
    assert (report.verdict, report.gang.fit) == ("does-not-fit", 2)


def test_a_spare_member_is_shown_every_domain_that_it_may_take(gang):
    group = pod_group("g", 1, annotations={"berth/topology-key": m.ZONE})
    running = m.pod("running", labels={POD_GROUP_LABEL: "g"}, node="no-zone")
    report = gang(1, group, running, m.node("no-zone"), m.node("a1", zone="a"), m.node("b1", zone="b"))
    assert sorted(node.name for node in report.nodes if not node.failures) == ["a1", "b1"]
