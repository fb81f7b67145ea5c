import json
import os
import subprocess
import sys

import pytest
import yaml

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.offline.simulate.selector_syntax import parse_selector
from scheduler.sandbox import manifests as m
from tests.support.commands import CONFIG, GANGS, command, pod_group, workload, write


@pytest.fixture
def simulate(tmp_path):
    def simulate(*objects, args=(), profile=None, config=None):
        settings = write(tmp_path / "config.yaml", CONFIG | {"profiles": [profile or {}], **(config or {})})
        return command("simulate", "-f", write(tmp_path / "in.yaml", *objects), "--config", settings, "-ojson", *args)

    return simulate


def nodes_of(result):
    return {pod["name"]: pod["node"] for pod in result.json["pods"]}


def beside(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": m.HOSTNAME}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def owned(kind, name="owner"):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}]}


def test_the_json_output_is_this(simulate):
    result = simulate(
        m.node("n1", cpu=2, memory="1Gi"),
        m.pod("running", cpu=1, node="n1"),
        m.pod("a", cpu=1, scheduler="default-scheduler"),
        m.pod("b", cpu=1, scheduler="someone-else", preemptionPolicy="Never"),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}},
    )
    usage = {
        "cpu": {"requested": 2000, "allocatable": 2000},
        "memory": {"requested": 0, "allocatable": 2**30},
        "pods": {"requested": 2, "allocatable": 110},
    }
    why = "0/1 nodes are available: 1 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never."
    assert result.code == 1
    assert result.json == {
        "fits": False,
        "pods": [
            {"namespace": "default", "name": "a", "node": "n1", "message": "", "previousNode": None},
            {"namespace": "default", "name": "b", "node": None, "message": why, "previousNode": None},
        ],
        "victims": [],
        "resources": usage,
        "nodes": [{"name": "n1", "idle": False, "resources": usage, "unreachable": False, "devices": {}}],
        "skipped": {"Secret": 1},
        "notes": [],
        "extendedResources": [],
        "incomplete": [],
        "addedNodes": [],
        "incurable": [],
        "outage": None,
        "rescheduling": None,
        "devices": {},
    }


@pytest.mark.parametrize(("strategy", "idle"), [("LeastAllocated", 0), ("MostAllocated", 3)])
def test_the_configuration_decides_how_many_nodes_are_used(simulate, strategy, idle):
    profile = {
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}}],
    }
    web = workload("Deployment", "web", m.pod("", cpu="500m", memory="1Gi"), replicas=4)
    agent = workload("DaemonSet", "agent", m.pod("", cpu="100m"))
    result = simulate(*(m.node(f"n{i}") for i in range(4)), web, agent, profile=profile)
    assert (result.code, sum(node["idle"] for node in result.json["nodes"])) == (0, idle)


def test_daemon_sets_go_first_and_a_pod_waits_for_its_peer(simulate):
    result = simulate(
        m.node("n1", cpu=1),
        m.pod("greedy", cpu=1),
        m.pod("client", affinity=beside("db")),
        m.pod("db", labels={"app": "db"}),
        workload("DaemonSet", "agent", m.pod("", cpu="100m")),
    )
    assert nodes_of(result) == {"agent-n1": "n1", "client": "n1", "db": "n1", "greedy": None}


def test_a_victim_is_replaced_only_if_it_has_a_controller(simulate):
    result = simulate(
        m.node("big", cpu=2),
        m.node("small", cpu=1),
        m.pod("bare", cpu=1, node="big"),
        m.pod("managed", cpu=1, node="big", metadata=owned("ReplicaSet")),
        m.priority_class("high", 10),
        m.pod("urgent", cpu=2, priority_class="high"),
    )
    assert (result.code, nodes_of(result)) == (0, {"urgent": "big", "managed": "small"})
    victims = {each["name"]: (each["node"], each["preemptor"], each["replaced"]) for each in result.json["victims"]}
    assert victims == {"bare": ("big", "default/urgent", False), "managed": ("big", "default/urgent", True)}


def test_a_victims_volume_detaches(simulate):
    result = simulate(
        m.node("n1"),
        m.csi_node("n1", limit=1),
        *(each for name in "ab" for each in (m.volume(name, claim=name), m.claim(name, volume=name))),
        m.volume_attachment("held", volume="a", node="n1"),
        m.pod("low", claims=["a"], node="n1"),
        m.pod("high", claims=["b"], priority=5),
    )
    assert nodes_of(result) == {"high": "n1"}


def test_of_two_gangs_with_room_for_one_exactly_one_runs(simulate):
    members = [m.pod(f"{gang}{i}", cpu=1, labels={POD_GROUP_LABEL: gang}) for i in range(3) for gang in "ab"]
    objects = m.node("n1", cpu=4), pod_group("a", 3), pod_group("b", 3), *members, m.pod("loose", cpu=1)
    result = simulate(*objects, profile=GANGS)
    assert [name for name, node in nodes_of(result).items() if node] == ["a0", "a1", "a2", "loose"]
    assert result.json["pods"][3]["message"].startswith("gang b needs 3 members, and ")
    assert "enables Coscheduling" in simulate(*objects).json["notes"][0]


def test_a_gang_preempts_as_a_whole(simulate):
    members = [m.pod(f"g{i}", cpu=4, priority=5, labels={POD_GROUP_LABEL: "g"}) for i in range(2)]
    full = [each for name in ("n1", "n2") for each in (m.node(name), m.pod(f"on-{name}", cpu=4, node=name))]
    result = simulate(*full, pod_group("g", 2), *members, profile=GANGS)
    assert (sorted(nodes_of(result).values()), len(result.json["victims"])) == (["n1", "n2"], 2)


def test_a_volume_is_given_once(simulate):
    claims = [m.claim(name, storage_class="local") for name in "ab"]
    result = simulate(
        m.node("n1"),
        m.node("n2"),
        m.storage_class("local", provisioner="kubernetes.io/no-provisioner"),
        m.volume("disk", storage_class="local", node_labels={m.HOSTNAME: "n2"}),
        *claims,
        *(m.pod(name, claims=[name]) for name in "ab"),
    )
    assert nodes_of(result) == {"a": "n2", "b": None}


def test_a_provisioned_claim_stays_on_its_node_after_its_pod_is_evicted(simulate):
    result = simulate(
        m.node("big", cpu=16),
        m.node("small", cpu=2),
        m.storage_class("zonal"),
        m.claim("data", storage_class="zonal"),
        m.pod("db", cpu=2, memory="1Gi", claims=["data"], labels={"app": "db"}, metadata=owned("StatefulSet")),
        m.pod("peer", labels={"app": "peer"}, priority=5, affinity=beside("db")),
        m.pod("urgent", cpu=16, priority=5, affinity=beside("peer")),
    )
    assert nodes_of(result) == {"db": None, "peer": "big", "urgent": "big"}
    assert "1 node(s) didn't find available persistent volumes" in result.json["pods"][0]["message"]


ZONES = [
    m.node("a1", zone="a", cpu=2),
    m.node("b1", zone="b", cpu=2),
    m.pod("agent", node="a1", cpu="100m", metadata=owned("DaemonSet")),
    m.pod("web", node="a1", cpu=1, metadata=owned("ReplicaSet")),
    m.pod("bare", node="a1", cpu="500m"),
    m.pod("other", namespace="team", node="b1", cpu=1),
]


@pytest.mark.parametrize("selector", ["a1", f"{m.ZONE}=a", f"{m.ZONE} notin (b, c),!gpu"])
def test_draining_moves_all_but_the_nodes_own_pods(simulate, selector):
    result = simulate(*ZONES, args=["--drain", selector])
    assert (result.code, nodes_of(result)) == (1, {"web": "b1", "bare": None})
    assert {pod["previousNode"] for pod in result.json["pods"]} == {"a1"}
    assert "with no controller, which nothing would recreate in a cluster: 1" in result.json["notes"][0]


def test_a_new_node_is_a_healthy_copy_with_its_own_name_and_daemons(simulate):
    sick = m.node("a1", zone="a", cpu=2, unschedulable=True, taints=[m.taint("node.kubernetes.io/not-ready")])
    second = m.pod("second", nodeSelector={m.HOSTNAME: "a1-new-2"})
    result = simulate(sick, *ZONES[1:], second, args=["--drain", f"{m.ZONE}=a", "--add-nodes", "a1=2"])
    assert (result.code, nodes_of(result)["second"]) == (0, "a1-new-2")
    assert [node["name"] for node in result.json["nodes"]] == ["a1-new-1", "a1-new-2", "b1"]
    assert result.json["resources"]["cpu"] == {"requested": 2700, "allocatable": 6000}


def test_rescheduling_moves_one_namespace(simulate):
    result = simulate(*ZONES, m.node("roomy", cpu=64), args=["--reschedule", "team"])
    assert [(pod["name"], pod["previousNode"], pod["node"]) for pod in result.json["pods"]] == [
        ("other", "b1", "roomy")
    ]


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (["--drain", "zone=a"], f'--drain: no node matches "zone=a"; did you mean "{m.ZONE}=a"?'),
        (["--drain", ""], "is not a label selector"),
        (["--add-nodes", "a1"], "is not NAME=N"),
        (["--add-nodes", "a1=-1"], "is not NAME=N"),
        (["--add-nodes", "a1=999999"], "at most 20,000"),
        (["--add-nodes", "nope=1"], 'there is no node "nope" to copy'),
        (["--reschedule", "teams"], 'did you mean "team"?'),
        (["--reschedule", "all"], "use --reschedule-all"),
        (["--outage", "zone=a"], f'--outage: no node matches "zone=a"; did you mean "{m.ZONE}=a"?'),
        (["--add-nodes", "nope=auto"], 'there is no node "nope" to copy'),
        (["--context", "prod"], "need --from-cluster"),
        (["-f", "absent.yaml"], "absent.yaml: cannot be read"),
    ],
)
def test_a_mistaken_flag_is_bad_input(simulate, args, error):
    result = simulate(*ZONES, args=args)
    assert (result.code, result.out) == (2, "")
    assert error in result.err


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("a=b, c != d", "a=b,c!=d"),
        ("a==b,x.io/y,!z", "a=b,x.io/y,!z"),
        ("a in (b, c),d notin(e,f)", "a in (b,c),d notin (e,f)"),
        ("a>3", "a Gt 3"),
        ("a=", "a="),
        *((bad, "None") for bad in ("a=b,", "=b", "a in b", "a=b c", "ain(b)", "!a=b")),
    ],
)
def test_selectors_read_as_kubectls_do(text, meaning):
    assert str(parse_selector(text)) == meaning


def test_bad_manifests_are_named_by_file_and_line():
    result = command("simulate", "-f", "-", stdin=yaml.safe_dump(m.pod("p", cpu="lots")))
    assert result.code == 2
    assert result.err.startswith("error: <stdin>:12: spec.containers[0].resources.requests.cpu")


def test_what_cannot_be_simulated_is_said(simulate):
    result = simulate(workload("DaemonSet", "agent", m.pod("")))
    assert result.code == 1
    assert "kubectl get nodes -o yaml" in result.json["notes"][0]

    result = simulate(m.node("n1"), m.claim("data", storage_class="fast"), m.pod("db", claims=["data"]))
    assert result.json["notes"][0].startswith("The claim default/data is not bound: there is no StorageClass fast.")

    extenders = {"extenders": [{"urlPrefix": "https://extender.invalid", "filterVerb": "filter"}]}
    gated = m.pod("gated", schedulingGates=[{"name": "example.com/quota"}])
    result = simulate(m.node("n1"), m.pod("lost", node="gone"), gated, config=extenders)
    assert result.json["pods"][0]["message"] == "waiting for scheduling gates: [example.com/quota]"
    assert [note[:26] for note in result.json["notes"]] == ["1 pod(s) name a node that ", "Extenders are not called, "]


def test_a_faulty_plugin_fails_only_its_pod_and_cannot_spoil_the_output(simulate, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from scheduler.framework import NodeFilter, RefreshPlugin, Resource\n"
        "class Faulty(NodeFilter, RefreshPlugin):\n"
        "    async def refresh(self, api):\n"
        "        await api.get(Resource('ConfigMap', 'v1', 'configmaps'), 'data', 'default')\n"
        "    def check(self, pod, node):\n"
        "        print('checking')\n"
        "        assert pod.name != 'bad', 'oops'\n"
    )
    profile = {"plugins": {"filter": {"enabled": [{"name": "Faulty"}]}}}
    objects = m.node("n1"), m.pod("bad"), m.pod("good")
    result = simulate(*objects, profile=profile, args=["--plugin", tmp_path / "faulty.py"])
    assert nodes_of(result) == {"bad": None, "good": "n1"}
    assert result.json["pods"][0]["message"] == 'running Filter plugin "Faulty": AssertionError: oops'
    assert "no cluster to ask" in result.json["notes"][0]
    assert "checking" in result.err


def test_the_same_input_gives_the_same_answer_in_another_process(tmp_path):
    low = [m.pod(f"low-{i}", cpu=1, node=f"n{i % 10}", metadata=owned("ReplicaSet")) for i in range(30)]
    web = workload("Deployment", "web", m.pod("", cpu=2, priority=5), replicas=12)
    file = write(tmp_path / "in.yaml", *(m.node(f"n{i}", zone="abc"[i % 3]) for i in range(12)), *low, web)
    args = ["simulate", "-f", str(file), "-o", "json", "--drain", "n1"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.run(
        [sys.executable, "-m", "scheduler", *args], capture_output=True, env=environment, timeout=120
    )
    assert json.loads(other.stdout)["victims"]
    assert other.stdout.decode() == command(*args).out


@pytest.mark.parametrize("kind", ["LIST", "List.", "list"])
def test_a_misspelt_list_is_not_skipped_with_its_items(simulate, kind):
    result = simulate(m.node("n1"), {"apiVersion": "v1", "kind": kind, "items": [m.pod("p", cpu=99)]})
    assert result.code == 2
    assert 'is not a kind of list; use "List"' in result.err
