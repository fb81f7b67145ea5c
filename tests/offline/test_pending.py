"""What `berth pending` makes of a cluster. Reading one is in test_on_call.py."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from scheduler.cli.pending_page import print_backlog
from scheduler.engine.engine import Engine
from scheduler.framework import Hold, HoldPlugin
from scheduler.offline.pending.survey import survey
from scheduler.sandbox import manifests as m
from scheduler.testing import make_pod
from tests.support.commands import CONFIG, GANGS, pod_group, write
from tests.support.explaining import explained, snapshot_of
from tests.support.workloads import indexed, replica, stateful

REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "m"}]}


@pytest.fixture
def gangs(tmp_path):
    return write(tmp_path / "config.yaml", CONFIG | {"profiles": [GANGS]})


def rows(*cluster, namespace=None, **rules):
    report = survey(snapshot_of(*cluster, **rules), namespace)
    return {
        f"{row.kind}/{row.name}": (row.place, *((cause.type, cause.text, cause.pods) for cause in row.causes))
        for row in report.workloads
    }


def test_each_workload_has_its_place_and_its_cause(gangs):
    found = rows(
        m.node("n1"),
        m.node("n2", taints=[m.taint("gpu")]),
        m.pod("static", node="n2", scheduler="default-scheduler"),
        *(replica("web", i, cpu=3, priority=1, status=REFUSED) for i in range(3)),
        *(indexed("train", i, gang="train", cpu=1, priority=0) for i in range(2)),
        pod_group("train", 2),
        indexed("orphan", 0, gang="absent", priority=-1),
        stateful("db", 0, claims=["data"], priority=5),
        m.pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
        m.pod("typo", scheduler="breth"),
        m.pod("theirs", scheduler="default-scheduler", nodeSelector={"disk": "ssd"}),
        config=gangs,
    )
    assert found == {
        "sts/db": (1, ("rejected", 'persistentvolumeclaim "data" not found', 1)),
        "deploy/web": (2, ("rejected", "Insufficient cpu", 2), ("fits", "fits now", 1)),
        "podgroup/train": (3, ("rejected", "1 of 2 fit: Insufficient cpu", 2)),
        "podgroup/absent": (4, ("gang", 'podgroup.scheduling.x-k8s.io "absent" not found', 1)),
        "pod/gated": (None, ("gated", "waiting for scheduling gates: [example.com/quota]", 1)),
        "pod/typo": (None, ("unserved", 'no scheduler serves schedulerName "breth"', 1)),
        "pod/theirs": (None, ("rejected", "didn't match Pod's node affinity/selector", 1)),
    }


def test_other_namespaces_take_their_turns_and_victims_are_counted_once():
    cluster = m.node("n1"), m.pod("low", cpu=4, node="n1"), m.pod("first", namespace="other", cpu=2, priority=9)
    found = rows(*cluster, *(replica("web", i, cpu=2, priority=5) for i in range(2)), namespace="default")
    place, *causes = found.pop("deploy/web")
    assert (found, place) == ({}, 2)
    assert sorted(causes) == [("preemption", "waits for other pods to leave", 1), ("rejected", "Insufficient cpu", 1)]


class Keeper(HoldPlugin):
    hold = Hold([make_pod("kept", cpu=4, node="n1")], lambda pod: True, "Room is held for kept.")

    def holds(self, waiting):
        return [self.hold]


def test_held_room_stops_only_berths_own_pods():
    profile = replace(snapshot_of().rules.profiles[0], background=[Keeper()])
    pods = m.pod("ours", cpu=1), m.pod("theirs", cpu=1, scheduler="other", status=REFUSED)
    assert rows(m.node("n1"), *pods, profile=profile) == {
        "pod/ours": (1, ("held", "Room is held for kept", 1)),
        "pod/theirs": (None, ("fits", "fits now", 1)),
    }
    report = explained(pods[0], m.node("n1"), profile=profile)
    assert report.waiting[0] == "Room is held for kept."
    assert report.nodes[0].failures[0].detail.endswith("counting held room")


def test_five_thousand_pods_take_a_few_attempts_and_one_screen(capsys, gangs):
    pods = [
        *(indexed("batch", i, cpu=8) for i in range(2000)),
        *(stateful("db", i, memory="64Gi") for i in range(1000)),
        *(indexed("early", i, gang="early") for i in range(1000)),
        *(m.pod(f"lone-{i}", cpu=5) for i in range(1000)),
    ]
    snapshot = snapshot_of(m.node("n1"), pod_group("early", 1001), *pods, config=gangs)
    with patch.object(Engine, "schedule", autospec=True, side_effect=Engine.schedule) as schedule:
        report = survey(snapshot, None)
    assert schedule.call_count == 4
    print_backlog(report, every_row=False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "5,000 Pending pods of 1,003 workloads."
    assert len(lines) <= 40
    print_backlog(report, every_row=True)
    assert capsys.readouterr().out.count("pod/lone-") == 1000
