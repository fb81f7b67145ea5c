"""`--outage`, `--add-nodes NAME=auto` and `--reschedule-all`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.offline.simulate.new_nodes import MAX_NEW_NODES
from scheduler.offline.simulate.sizing import Trial, fewest_copies
from scheduler.sandbox import manifests as m
from tests.offline.test_simulate import nodes_of, owned, simulate  # noqa: F401 - a fixture
from tests.support.commands import CONFIG, GANGS, command, pod_group, workload, write
from tests.support.daemon import required, spread

# ruff: noqa: F811
GPU = "nvidia.com/gpu"
UNREACHABLE = "node.kubernetes.io/unreachable"
ZONE_A = f"{m.ZONE}=a"
WEB = {"app": "web"}
PACKING = {
    "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
    "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
}


def zones(names="abc", **fields):
    return [m.node(f"{zone}1", zone=zone, **fields) for zone in names]


def replica(name, node, kind="ReplicaSet", **spec):
    return m.pod(name, node=node, metadata=owned(kind), **spec)


def copies(result):
    return [each["count"] for each in result.json["addedNodes"]]


def test_a_failed_zone_still_counts_for_spreading_and_a_drained_one_does_not(simulate):
    pods = [replica(f"web-{zone}", f"{zone}1", labels=WEB, topologySpreadConstraints=spread(WEB)) for zone in "abc"]
    assert simulate(*zones(), *pods, args=["--drain", ZONE_A]).code == 0
    result = simulate(*zones(), *pods, args=["--outage", ZONE_A])
    assert (result.code, nodes_of(result)) == (1, {"web-a": None})
    assert "2 node(s) didn't match pod topology spread constraints" in result.json["pods"][0]["message"]
    assert [node["unreachable"] for node in result.json["nodes"]] == [True, False, False]
    assert result.json["resources"]["pods"] == {"requested": 2, "allocatable": 220}


def test_which_pods_leave_an_unreachable_node(simulate):
    for_ever = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute"}
    job = workload("Job", "owner", m.pod(""), podReplacementPolicy="Failed") | {"apiVersion": "batch/v1"}
    result = simulate(
        *zones("ab"),
        job,
        replica("agent", "a1", "DaemonSet"),
        replica("db", "a1", "StatefulSet"),
        replica("task", "a1", "Job"),
        replica("patient", "a1", tolerations=[for_ever | {"tolerationSeconds": 86400}, for_ever]),
        replica("rooted", "a1", tolerations=[for_ever]),
        args=["--outage", "a1"],
    )
    assert (result.code, nodes_of(result)) == (0, {"db": "b1", "task": "b1", "patient": "b1"})
    assert result.json["outage"] == {
        "staying": ["default/rooted"],
        "needForceDelete": ["default/db", "default/task"],
        "placedOnUnreachable": [],
    }


@pytest.mark.parametrize(("kind", "node"), [("ReplicaSet", None), ("StatefulSet", "a2")])
def test_a_pod_that_is_left_terminating_keeps_its_replacement_out_of_the_zone(simulate, kind, node):
    web = replica("web", "a1", kind, labels=WEB, affinity=required("podAntiAffinity", WEB, m.ZONE))
    assert nodes_of(simulate(*zones("a"), m.node("a2", zone="a"), web, args=["--outage", "a1"])) == {"web": node}


def test_a_pod_that_lands_on_an_unreachable_node_does_not_fit(simulate):
    result = simulate(*zones("a"), m.pod("p", tolerations=[{"operator": "Exists"}]), args=["--outage", "a1"])
    assert (result.code, result.json["outage"]["placedOnUnreachable"]) == (1, ["default/p"])


def test_growing_and_then_losing_a_zone_is_one_command(simulate):
    pods = [replica(f"web-{zone}{i}", f"{zone}1", cpu=2) for zone in "abc" for i in range(2)]
    agent = workload("DaemonSet", "agent", m.pod(""))
    every = [f"--add-nodes={zone}1=auto" for zone in "abc"]
    grown = simulate(*zones(), *pods, agent, args=[*every, "--outage", ZONE_A])
    assert (grown.code, copies(grown)) == (0, [1, 1, 1])
    assert [node["name"] for node in grown.json["nodes"] if node["unreachable"]] == ["a1", "a1-new-1"]
    in_vain = simulate(*zones(), *pods, args=[every[0], "--outage", ZONE_A])
    assert (in_vain.code, copies(in_vain), len(in_vain.json["incurable"])) == (1, [0], 2)


@pytest.mark.parametrize(("replicas", "needed"), [(1, 0), (2, 1), (6, 5), (9, 8)])
def test_auto_finds_the_fewest_copies_and_counts_their_daemons(simulate, replicas, needed):
    web = workload("Deployment", "web", m.pod("", cpu=2), replicas=replicas)
    result = simulate(m.node("n1"), web, workload("DaemonSet", "agent", m.pod("", cpu=1)), args=["--add-nodes=n1=auto"])
    assert (result.code, result.json["addedNodes"]) == (0, [{"copyOf": "n1", "count": needed, "auto": True}])


def test_idle_copies_do_not_end_the_search_while_a_gang_needs_more(simulate):
    members = [m.pod(f"g{i}", cpu=4, labels={POD_GROUP_LABEL: "g"}) for i in range(7)]
    result = simulate(m.node("n1"), pod_group("g", 7), *members, profile=GANGS, args=["--add-nodes=n1=auto"])
    assert (result.code, copies(result)) == (0, [6])


@pytest.mark.parametrize(
    ("least", "answer"),
    [({"cpu": 12}, (0, [2])), ({"cpu": 48}, (0, [11])), ({GPU: 1}, (1, [0]))],
    ids=["what the members request", "more than that", "what no copy has"],
)
def test_auto_adds_copies_for_a_gangs_min_resources(simulate, least, answer):
    members = [m.pod(f"g{i}", cpu=4, labels={POD_GROUP_LABEL: "g"}) for i in range(3)]
    group = pod_group("g", 3) | {"spec": {"minMember": 3, "minResources": least}}
    result = simulate(m.node("n1"), group, *members, profile=GANGS, args=["--add-nodes=n1=auto"])
    assert (result.code, copies(result)) == answer


def test_auto_says_what_no_number_of_copies_would_cure(tmp_path):
    web = workload("Deployment", "web", m.pod("", cpu=4), replicas=4)
    file = write(tmp_path / "in.yaml", m.node("n1"), web, m.pod("huge", cpu=5))
    result = command("simulate", "-f", file, "--add-nodes=n1=auto", "-ojson")
    assert (result.code, copies(result), [pod["name"] for pod in result.json["incurable"]]) == (1, [3], ["huge"])
    text = command("simulate", "-f", file, "--add-nodes=n1=auto").out
    assert "3 nodes like n1, the fewest" in text
    assert "default/huge, even with copies to spare: 0/5 nodes are available: 5 Insufficient cpu" in text


def test_auto_does_not_speak_for_a_workload_that_was_left_out(tmp_path):
    rollout = workload("Rollout", "web", m.pod("", cpu=9)) | {"apiVersion": "argoproj.io/v1alpha1"}
    result = command("simulate", "-f", write(tmp_path / "in.yaml", m.node("n1"), rollout), "--add-nodes=n1=auto")
    assert (result.code, "every pod that was not left out fits" in result.out) == (1, True)


@given(st.integers(0, MAX_NEW_NODES + 5), st.integers(0, 2))
def test_the_search_finds_any_number_in_few_runs(needed, incurable):
    tried = []

    def run(number):
        tried.append(number)
        return Trial(number, max(needed - number, 0) + incurable, has_spare_nodes=number > needed)

    assert fewest_copies(run) == (min(needed, MAX_NEW_NODES), max(tried))
    assert len(tried) <= 32


def test_each_run_has_its_own_plugins_with_their_outside_data(simulate, tmp_path):
    (tmp_path / "once.py").write_text(
        "from scheduler.framework import NodeFilter, RefreshPlugin\n"
        "class Once(NodeFilter, RefreshPlugin):\n"
        "    refreshes = 0\n"
        "    async def refresh(self, api):\n"
        "        self.refreshes += 1\n"
        "    def check(self, pod, node):\n"
        "        return None if self.refreshes == 1 else 'stale'\n"
    )
    web = workload("Deployment", "web", m.pod("", cpu=4), replicas=4)
    profile = {"plugins": {"filter": {"enabled": [{"name": "Once"}]}}}
    result = simulate(
        m.node("n1"), web, profile=profile, args=["--add-nodes=n1=auto", "--plugin", tmp_path / "once.py"]
    )
    assert (result.code, copies(result)) == (0, [3])


@pytest.mark.parametrize("known_by", ["configuration", "condition"])
def test_a_copy_lacks_the_condition_taints_under_a_custom_prefix(tmp_path, known_by):
    sick = m.node("n1", taints=[m.taint("health.example.com/GpuFault"), m.taint("pool")])
    documents = [CONFIG]
    if known_by == "condition":
        sick["status"]["conditions"] = [{"type": "GpuFault", "status": "True"}]
    else:
        rules = [{"condition": "GpuFault", "status": "True"}]
        documents += [
            {"apiVersion": "berth/v1", "kind": "ConditionTaints", "prefix": "health.example.com", "rules": rules}
        ]
    file = write(tmp_path / "in.yaml", sick, m.pod("in", tolerations=[{"key": "pool"}]), m.pod("out"))
    result = command(
        "simulate", "-f", file, "--config", write(tmp_path / "c", *documents), "--add-nodes=n1=1", "-ojson"
    )
    assert nodes_of(result) == {"in": "n1-new-1", "out": None}


def test_rescheduling_everything_reports_before_and_after(simulate):
    pods = [replica("p", f"{zone}1", namespace=zone, cpu=1, memory="1Gi") for zone in "abc"]
    agents = [replica(f"agent-{zone}", f"{zone}1", "DaemonSet") for zone in "abcd"]
    result = simulate(*zones("abc"), m.node("d1", cpu=64), *pods, *agents, profile=PACKING, args=["--reschedule-all"])
    assert result.json["rescheduling"] == {"nodesInUseBefore": 3, "nodesInUseAfter": 1, "podsMoved": 2}


def test_a_pod_on_a_node_that_is_not_in_the_input_is_no_running_replica(simulate):
    dump = m.node("n1"), workload("StatefulSet", "owner", m.pod("")), replica("owner-0", "gone", "StatefulSet")
    result = simulate(*dump, replica("agent", "gone", "DaemonSet"))
    assert (result.code, [each["name"] for each in result.json["incomplete"]]) == (1, ["owner-0"])
    placed = simulate(*dump, args=["--drain", "gone"])
    assert (placed.code, nodes_of(placed)) == (0, {"owner-0": "n1"})


def test_the_text_gives_each_answer_and_one_line_to_the_nodes_without_gpus(tmp_path):
    nodes = *zones(), m.node("gpu", resources={GPU: 1})
    rollout = workload("Rollout", "shop", m.pod("")) | {"apiVersion": "argoproj.io/v1alpha1"}
    file = write(tmp_path / "in.yaml", *nodes, replica("db", "a1", "StatefulSet", requests={GPU: 1}), rollout)
    text = command("simulate", "-f", file, "--outage", "a1", "--reschedule-all").out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert f"2 with no {GPU} 0/8 0% 0/32Gi 0% 0/220 0% -" in lines
    assert "Rollout default/shop its pods are not simulated; --skip-kind Rollout waives it" in lines
    assert "Rescheduled Nodes in use: 1 before, 1 after. 1 pod moved." in lines
    assert "marked out of service: default/db." in text
    assert lines[-1] == "1 of 1 pod placed. 4 nodes, 1 unreachable, 2 idle. Incomplete: 1 object left out."


def test_copies_stay_in_a_pool_that_is_named_like_the_node(simulate):
    node = m.node("gpu", labels={"nodepool": "gpu", "topology.topolvm.io/node": "gpu"})
    pods = [m.pod(f"p{number}", cpu=4, nodeSelector={"nodepool": "gpu"}) for number in range(2)]
    pinned = m.pod("pinned", nodeSelector={"topology.topolvm.io/node": "gpu-new-1"})
    result = simulate(node, *pods, pinned, args=["--add-nodes", "gpu=auto"])
    assert (result.code, copies(result), nodes_of(result)["pinned"]) == (0, [1], "gpu-new-1")


@pytest.mark.parametrize("stored", [{}, {"uid": "u", "resourceVersion": "1"}], ids=["new", "in a dump"])
def test_a_note_names_a_new_job_that_is_suspended(simulate, stored):
    job = workload("Job", "queued", m.pod("", cpu=64), suspend=True) | {"apiVersion": "batch/v1"}
    job["metadata"] |= stored
    result = simulate(m.node("n1"), job)
    assert (result.code, ["queued" in note for note in result.json["notes"]]) == (0, [] if stored else [True])
