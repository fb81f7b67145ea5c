"""Preemption, held room and gangs with devices, on the engine in memory."""

import json

import pytest

from scheduler.cache.trial import Trial
from scheduler.framework import Hold
from scheduler.sandbox import devices as d
from scheduler.testing import make_node, make_pod
from tests.devices.rig import ATTRIBUTE, Rig, gpus
from tests.support.daemon import GANG_LABEL, pod_group, profile


def config(*plugins):
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return json.dumps(head | {"profiles": [profile(*plugins)]})


def running(rig, name, *requests, on=None, **options):
    rig.ask(name, *requests, nodeSelector={"kubernetes.io/hostname": on} if on else {}, **options)
    assert name in rig.run()


def test_the_cheapest_holder_of_a_matching_device_goes():
    rig = Rig(n1=gpus(2), n2=gpus(2))
    for name, node, priority in ("a", "n1", 5), ("b", "n1", 1), ("c", "n2", 3), ("e", "n2", 0):
        running(rig, name, on=node, priority=priority)
    rig.add(make_pod("bystander", node="n2", priority=-1))
    assert rig.verdict(rig.ask("p", d.request("gpu", f"{ATTRIBUTE}.numa == 0"), priority=10)).victims == ("c",)
    assert rig.verdict(rig.ask("q", d.request(count=2), priority=10)).victims == ("c", "e")
    assert rig.verdict(rig.ask("r", d.request(count=3), priority=10)).victims == ()


def test_a_constraint_decides_the_victims():
    rig = Rig(n1=gpus(4))
    for name, priority in ("a", 0), ("b", 1), ("c", 50), ("e", 2):
        running(rig, name, priority=priority)
    same = [{"matchAttribute": f"{d.DRIVER}/numa"}]
    assert rig.verdict(rig.ask("p", d.request(count=2), constraints=same, priority=10)).victims == ("b", "e")


@pytest.mark.parametrize(("priority", "victims"), [(1, ("a", "b", "c")), (20, ())])
def test_a_shared_claim_frees_only_with_all_its_users(priority, victims):
    rig = Rig(n1=gpus(1))
    running(rig, "a")
    running(rig, "b", claim="a")
    running(rig, "c", claim="a", priority=priority)
    assert rig.verdict(rig.ask("p", priority=10)).victims == victims


def test_the_preemptor_waits_for_the_controller_and_keeps_its_devices():
    rig = Rig(n1=gpus(2), n2=gpus(2))
    running(rig, "victim", on="n1")
    running(rig, "dearer", d.request(count=2), on="n2", priority=1)
    rig.ask("p", d.request(count=2), priority=10)
    assert not rig.run(victims_linger=True)
    rig.ask("thief")
    assert not rig.run(victims_linger=True)
    rig.remove(rig.pods["victim"])
    rig.add(make_node("wakes-everyone"))
    assert not rig.run()
    assert (rig.evicted, rig.pending["p"].nominated_node) == (["victim"], "n1")
    rig.release()
    assert rig.run() == {"p": "n1"}
    assert rig.evicted == ["victim"]


def test_a_victims_successor_does_not_keep_the_shared_claim_in_use():
    rig = Rig(n1=gpus(1))
    running(rig, "victim")
    rig.ask("p", priority=10)
    rig.run(victims_linger=True)
    successor = rig.ask("successor", claim="victim")
    assert not rig.run(victims_linger=True)
    assert "is being freed for a pod that has preempted" in rig.details(successor)["n1"]
    rig.finish("victim")
    assert (rig.run(), rig.evicted) == ({"p": "n1"}, ["victim"])


def test_nodes_whose_freed_devices_are_all_promised_are_not_tried_again(monkeypatch):
    rig = Rig(**{f"n{number}": gpus(1) for number in range(12)})
    for number in range(12):
        running(rig, f"low{number}")
    for number in range(11):
        rig.ask(f"high{number}", priority=10)
    rig.run(victims_linger=True)
    removed, remove = [], Trial.remove
    monkeypatch.setattr(Trial, "remove", lambda trial, pod: removed.append(pod.name) or remove(trial, pod))
    assert set(rig.verdict(rig.ask("last", priority=10)).victims) == set(removed) != set()


def test_a_pod_beside_a_nominee_gets_another_device():
    rig = Rig(n1=gpus(2))
    rig.add(make_pod("victim", cpu=3, node="n1"))
    rig.ask("p", d.request("gpu", f"{ATTRIBUTE}.numa == 0"), cpu=2, priority=10)
    rig.run(victims_linger=True)
    running(rig, "small")
    assert rig.devices("small") == ["g1"]


def test_two_preemptors_do_not_count_on_one_device():
    rig = Rig(n1=gpus(3))
    for name in "abc":
        running(rig, name)
    rig.ask("p", priority=10), rig.ask("q", priority=10)
    rig.run(victims_linger=True)
    assert len(rig.evicted) == 2


def test_a_networked_device_is_taken_from_a_pod_on_another_node():
    rig = Rig(config("CrossNodePreemption"), n1=[], n2=[])
    rig.add(d.resource_slice("fabric", gpus(1), allNodes=True))
    running(rig, "far", on="n2")
    outcome = rig.verdict(rig.ask("p", priority=10, nodeSelector={"kubernetes.io/hostname": "n1"}))
    assert (outcome.nominated_node, outcome.victims) == ("n1", ("far",))


def test_held_room_keeps_a_device():
    rig = Rig(n1=gpus(2))
    rig.add(d.claim("later", d.request(count=2)))
    held = make_pod("later", **d.using("later")).on("n1")
    rig._engine.cache.hold(("test", 0), Hold([held], lambda pod: True, "Room is held."))
    assert "Room is held." in rig.verdict(rig.ask("p")).message


def gang(rig, size, **options):
    rig.add(pod_group("job", size))
    for number in range(size):
        rig.ask(f"m{number}", labels={GANG_LABEL: "job"}, **options)


@pytest.mark.parametrize(("size", "placed"), [(4, 4), (5, 0)])
def test_a_gang_gets_all_its_devices_or_none(size, placed):
    rig = Rig(config("Coscheduling"), n1=gpus(2), n2=gpus(2))
    gang(rig, size)
    nodes = rig.run()
    assert len({(nodes[name], *rig.devices(name)) for name in nodes}) == placed
    assert bool(rig.verdict(rig.ask("alone")).node) == (not placed)


def test_a_gang_shares_a_claim():
    rig = Rig(config("Coscheduling"), n1=gpus(1), n2=gpus(1))
    rig.add(d.claim("one"))
    gang(rig, 3, claim="one")
    assert len(set(rig.run().values())) == 1
    assert len(rig.claim("one").status.reserved_for) == 3


def test_a_gang_preempts_for_devices_and_waits_for_the_controller():
    rig = Rig(config("Coscheduling"), n1=gpus(2), n2=gpus(2))
    for name in "abce":
        running(rig, name)
    gang(rig, 3, priority=10)
    assert not rig.run()
    assert len(rig.evicted) == 3
    rig.release()
    assert len(rig.run()) == 3
    assert len(rig.evicted) == 3


def test_a_gang_that_shares_a_claim_keeps_the_device_while_the_controller_frees_it():
    rig = Rig(config("Coscheduling"), n1=gpus(1))
    running(rig, "victim")
    rig.add(d.claim("one"))
    gang(rig, 3, claim="one", priority=10)
    assert not rig.run()
    assert {each.nominated_node for each in rig.pending.values()} == {"n1"}
    rig.ask("thief", priority=10)
    rig.release()
    assert (sorted(rig.run()), rig.evicted) == (["m0", "m1", "m2"], ["victim"])


def test_a_gang_that_shares_a_claim_finds_the_node_that_holds_all_of_it():
    rig = Rig(config("Coscheduling"))
    rig.add(make_node("emptier", cpu=11), make_pod("low", node="emptier", cpu=2))
    rig.add(make_node("larger", cpu=40), make_pod("high", node="larger", cpu=30, priority=100))
    rig.add(d.resource_slice("emptier", gpus(1)), d.resource_slice("larger", gpus(1)), d.claim("one"))
    gang(rig, 5, claim="one", cpu=2, priority=10)
    assert (list(rig.run().values()), rig.evicted) == (["larger"] * 5, [])
