"""The advice for a gang or a large pod admits all of it, and strands nobody."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.cli.explain_page import print_explanation
from scheduler.sandbox import manifests as m
from tests.support.commands import CONFIG, GANGS, pod_group, write
from tests.support.explaining import explained
from tests.support.scenes import budget, scene
from tests.support.workloads import indexed, replica

POOL = {"pool": "big"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    taints = {"apiVersion": "berth/v1", "kind": "ConditionTaints", "prefix": "sick.example.com"}
    documents = CONFIG | {"profiles": [GANGS]}, taints | {"rules": [{"condition": "Disk"}]}
    return write(tmp_path_factory.mktemp("moves") / "config.yaml", *documents)


def train(size, **fields):
    members = [indexed("train", i, gang="train", **{"cpu": 4} | fields) for i in range(size)]
    return [*members, pod_group("train", size)]


def dotted(count):
    """Large nodes that each have one small pod."""
    return [each for i in range(count) for each in (m.node(f"n{i}"), replica("web", i, cpu=1, node=f"n{i}"))]


def moved(report):
    return report.plan and sorted(move.name for move in report.plan.moves)


def test_a_gang_that_needs_four_nodes_is_given_four(config, capsys):
    report = explained(*train(4), *dotted(5), m.node("small", cpu=2), config=config)
    assert len(report.plan.moves) == len({each.node for each in report.plan.admitted}) == 4
    assert {move.new_node for move in report.plan.moves}.isdisjoint(each.node for each in report.plan.admitted)
    assert [remedy.changes for remedy in report.remedies] == [
        ["lower the pod's cpu request to 3", "do the same for every member like it"]
    ]
    print_explanation(report, only_node=None)
    assert "With 4 moves, within disruption budgets, 4 members fit on" in capsys.readouterr().out


@pytest.mark.parametrize(("spare", "moves"), [(2, ["web-5d4f7c-0", "web-5d4f7c-1"]), (1, None)])
def test_a_gang_that_lacks_its_min_resources_is_advised_as_a_whole(config, spare, moves):
    *members, group = train(2, nodeSelector=POOL)
    group["spec"]["minResources"] = {"cpu": 8}
    pool = [each for i in range(2) for each in (m.node(f"n{i}", labels=POOL), replica("web", i, cpu=1, node=f"n{i}"))]
    report = explained(*members, group, *pool, m.node("spare", cpu=spare), config=config)
    assert (report.gang.waiting, report.remedies, moved(report)) == (2, [], moves)
    assert "gang train needs 8 cpu (minResources), and the cluster has 6 free" in report.waiting[0]


def test_a_fellow_member_is_never_moved(config):
    running = indexed("train", 9, gang="train", cpu=1, node="n1")
    report = explained(
        indexed("train", 0, gang="train", cpu=4),
        running,
        pod_group("train", 2),
        m.node("n1"),
        m.node("small", cpu=1),
        config=config,
    )
    assert (report.plan, [each.changes for each in report.remedies]) == (None, [["lower the pod's cpu request to 3"]])


@pytest.mark.parametrize(
    ("others", "moves"),
    [
        ([m.node("spare", cpu=2)], 2),
        ([m.node("spare", cpu=1)], None),
        ([m.node("spare", cpu=2), budget("web", 2)], 2),
        ([m.node("spare", cpu=2), budget("web", 1)], None),
        ([m.node("spare", cpu=2), budget("web", 5), budget("web", 5, name="second")], None),
        ([m.node("spare", cpu=2, taints=[m.taint("k")])], None),
        ([m.node("spare", cpu=2), m.pod("first", cpu=4, priority=9, preemptionPolicy="Never")], None),
    ],
    ids=["room", "room for one", "budget", "small budget", "two budgets", "tainted", "another pod is ahead"],
)
def test_a_plan_needs_budgets_and_nodes_for_all_replacements(config, others, moves):
    report = explained(*train(2), *dotted(2), *others, config=config)
    assert (report.plan and len(report.plan.moves)) == moves
    assert not any("move" in change for remedy in report.remedies for change in remedy.changes)


def test_the_node_that_takes_the_fewest_moves_is_cleared_and_lone_pods_come_last():
    crowded = m.node("crowded"), *(replica("small", i, cpu=0.5, node="crowded") for i in range(3))
    single = m.node("single"), replica("web", 0, cpu=1, node="single")
    lone = m.node("a-lone"), m.pod("lone", cpu=1, node="a-lone")
    assert moved(explained(m.pod("large", cpu=4), *crowded, *single, *lone)) == ["web-5d4f7c-0"]
    assert len(moved(explained(m.pod("large", cpu=4), *crowded, *lone))) == 3
    report = explained(m.pod("large", cpu=4), *lone, m.node("spare", cpu=1))
    assert [(move.name, move.has_controller) for move in report.plan.moves] == [("lone", False)]
    assert report.remedies[0].changes == ["move default/lone away"]


def test_a_gang_is_cleared_one_domain(config):
    *members, _ = train(2)
    group = pod_group("train", 2, annotations={"berth/topology-key": m.ZONE})
    nodes = [m.node(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2")]
    running = [replica("web", i, cpu=1, node=node) for i, node in enumerate(["a1", "a1", "a2", "b1", "b2"])]
    report = explained(*members, group, *nodes, *running, config=config)
    assert sorted(move.node for move in report.plan.moves) == ["b1", "b2"]


@pytest.mark.parametrize(
    ("spare", "priority", "order"),
    [({"cpu": 64}, 0, "any"), ({"cpu": 1}, 0, "cordon"), ({"cpu": 1}, 9, "cordon")],
    ids=["the replacement prefers another node", "it would return", "it outranks the pod"],
)
def test_a_plan_says_how_to_keep_a_replacement_out_of_the_room(spare, priority, order):
    cluster = m.node("n", labels=POOL), replica("web", 0, cpu=1, node="n", priority=priority), m.node("spare", **spare)
    plan = explained(m.pod("large", cpu=4, nodeSelector=POOL), *cluster).plan
    assert (plan.order, plan.cordon, plan.moves[0].new_node) == (order, ["n"] * (order == "cordon"), "spare")


def test_a_pod_with_an_ephemeral_volume_can_be_moved():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
    web = replica("web", 0, cpu=1, node="n", volumes=[scratch])
    web["metadata"]["uid"] = "web"
    name, owner = "web-5d4f7c-0-scratch", {"kind": "Pod", "name": "web-5d4f7c-0", "uid": "web", "controller": True}
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}, "ownerReferences": [owner]}
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default", **bound}}
    claim |= {"apiVersion": "v1", "spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": {}}
    report = explained(m.pod("large", cpu=4), m.node("n"), m.node("spare", cpu=1), web, claim, volume)
    assert moved(report) == ["web-5d4f7c-0"]


def test_a_taint_with_the_configured_prefix_is_not_to_be_tolerated(config):
    report = explained(m.pod("p"), m.node("n", taints=[m.taint("sick.example.com/Disk")]), config=config)
    assert report.remedies[0].changes == ["clear the condition behind the taint sick.example.com/Disk:NoSchedule"]


@settings(max_examples=40)
@given(
    loads=st.lists(st.lists(st.sampled_from([0.5, 1, 1.25]), min_size=1, max_size=3), min_size=3, max_size=6),
    size=st.integers(2, 3),
    allowed=st.integers(1, 6),
)
def test_every_plan_works_when_it_is_carried_out(config, loads, size, allowed):
    nodes = [m.node(f"n{i}") for i in range(len(loads))]
    running = [
        replica("web", f"{i}{j}", cpu=cpu, node=f"n{i}") for i, load in enumerate(loads) for j, cpu in enumerate(load)
    ]
    waiting = train(size, cpu=3.75)
    report = explained(*waiting, *nodes, *running, budget("web", allowed), config=config)
    if names := moved(report):
        assert len(names) <= allowed
        leaving = [pod for pod in running if pod["metadata"]["name"] in names]
        harness = scene(*nodes, *(pod for pod in running if pod not in leaving), *waiting, Coscheduling={})
        harness.run()
        assert not harness.pending
        new_nodes = {move.name: move.new_node for move in report.plan.moves}
        for node in set(new_nodes.values()):
            assert node not in {each.node for each in report.plan.admitted}
        for i, load in enumerate(loads):
            staying = sum(cpu for j, cpu in enumerate(load) if f"web-5d4f7c-{i}{j}" not in names)
            arriving = [name for name, node in new_nodes.items() if node == f"n{i}"]
            assert staying + sum(loads[int(name[-2])][int(name[-1])] for name in arriving) <= 4
