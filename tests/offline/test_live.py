"""Explain and simulate against a real API server."""

import asyncio

import pytest

from scheduler.kube.access import Permission
from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from scheduler.sandbox.process import free_port
from tests.support.accounts import account_token, grant
from tests.support.commands import CONFIG, GANGS, command, workload, write
from tests.support.daemon import bound, pending
from tests.support.waiting import eventually


@pytest.fixture
def ask(plane, admin):
    async def ask(*args, kubeconfig=plane.kubeconfig):
        return await asyncio.to_thread(command, *args, "--kubeconfig", kubeconfig, "-o", "json")

    return ask


async def test_both_commands_only_read_and_refresh_runs_once(admin, proxy, ask, tmp_path):
    (tmp_path / "banned.py").write_text(
        "from scheduler.framework import BindError, NodeFilter, RefreshPlugin, Resource\n"
        "from scheduler.testing import make_pod\n"
        "class Banned(NodeFilter, RefreshPlugin):\n"
        "    async def refresh(self, api):\n"
        "        self.data = (await api.get(Resource('ConfigMap', 'v1', 'configmaps'), 'banned', 'default'))['data']\n"
        "        await api.patch(make_pod('urgent'), {'metadata': {'labels': {'a': 'b'}}})\n"
        "    def check(self, pod, node):\n"
        "        return self.data.get(node.name)\n"
    )
    config = write(
        tmp_path / "c.yaml", CONFIG | {"profiles": [{"plugins": {"filter": {"enabled": [{"name": "Banned"}]}}}]}
    )
    banned = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "banned"}, "data": {"n2": "was banned"}}
    await admin.create_all([m.node("n1"), m.node("n2"), m.priority_class("high", 9), banned])
    await admin.create(m.pod("low", cpu=4, node="n1"))
    await admin.create(m.pod("urgent", cpu=2, priority_class="high", scheduler="default-scheduler"))
    options = "--config", config, "--plugin", tmp_path / "banned.py"

    explained = await ask("explain", "urgent", *options, kubeconfig=proxy.kubeconfig)
    assert (explained.code, explained.json["profile"], explained.json["schedulerName"]) == (
        1,
        "berth",
        "default-scheduler",
    )
    assert explained.json["causes"] == [
        {"reasons": ["Insufficient cpu"], "nodes": ["n1"]},
        {"reasons": ["was banned"], "nodes": ["n2"]},
    ]
    assert [victim["name"] for victim in explained.json["preemption"]["victims"]] == ["low"]
    assert "explain and simulate write nothing" in explained.json["notes"][0]

    simulated = await ask("simulate", "--from-cluster", *options, kubeconfig=proxy.kubeconfig)
    assert (simulated.code, [(pod["name"], pod["node"]) for pod in simulated.json["pods"]]) == (0, [("urgent", "n1")])
    assert {request.method for request in proxy.requests} == {"GET"}
    assert len(proxy.seen("GET", "/configmaps/banned")) == 2


async def test_pods_that_need_no_node_or_do_not_exist(admin, plane, ask, monkeypatch):
    await admin.create(m.namespace("team"))
    await admin.create_all(
        [
            m.node("n1"),
            m.pod("web-5d4f", namespace="team", node="n1"),
            m.pod("done", node="n1", status={"phase": "Failed", "reason": "OutOfcpu"}),
            m.pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
        ]
    )
    done, gated = await ask("explain", "pod/done"), await ask("explain", "gated")
    assert (done.json["verdict"], done.json["message"]) == ("ended", "It has ended: Failed OutOfcpu")
    assert (gated.code, gated.json["condition"]["reason"]) == (0, "SchedulingGated")
    assert "example.com/quota" in gated.json["waiting"][0]
    for args, error in [
        (["web-5d4f"], 'pod "web-5d4f": not found in namespace default; did you mean -n team?'),
        (["web", "-n", "team"], 'did you mean "web-5d4f"?'),
        (["../x"], "not found"),
        (["done", "--context", "absent"], "absent"),
    ]:
        missing = await ask("explain", *args)
        assert (missing.code, missing.out) == (2, ""), missing.err
        assert error in missing.err

    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig_for(namespace="team")))
    placed = await asyncio.to_thread(command, "explain", "web-5d4f")
    assert (placed.code, placed.out.splitlines()[0]) == (0, "Pod team/web-5d4f: It is already on n1.")


async def test_a_new_pod_gets_the_clusters_defaults(admin, ask, tmp_path):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    await admin.create_all(
        [
            m.node("n1"),
            m.pod("low", cpu=2, node="n1"),
            m.priority_class("high", 9),
            m.storage_class("disks"),
            {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "usual"}, "spec": limits},
        ]
    )
    templates = [{"metadata": {"name": "data"}, "spec": m.claim("", storage_class="disks")["spec"]}]
    db = workload("StatefulSet", "db", m.pod("", priority_class="high"), replicas=2, volumeClaimTemplates=templates)
    result = await ask("explain", "-f", write(tmp_path / "db.yaml", db))
    assert (result.code, result.err) == (1, "")
    assert [result.json[key] for key in ("name", "requests", "priority")] == ["db-0", {"cpu": "3"}, 9]
    assert result.json["causes"] == [{"reasons": ["Insufficient cpu"], "nodes": ["n1"]}]
    assert result.json["preemption"]["victims"][0]["name"] == "low"

    saved = await ask("explain", "-f", write(tmp_path / "low.yaml", await admin.get(m.pod("low"))))
    assert (saved.code, saved.json["verdict"]) == (0, "fits")
    assert "judged in its place" in saved.json["notes"][0]
    assert (await ask("explain", "-f", write(tmp_path / "none.yaml", m.claim("c")))).code == 2


async def test_missing_permissions_are_named_and_never_become_a_wrong_answer(admin, plane, ask):
    storage = m.volume("pv", claim="data"), m.claim("data", volume="pv")
    await admin.create_all([m.node("n1"), *storage, m.pod("plain"), m.pod("db", claims=["data"]), m.pod("big", cpu=9)])
    kubeconfig = plane.kubeconfig_for(token=await account_token(admin, "viewer"))

    async def viewer(*args):
        return await ask(*args, kubeconfig=kubeconfig)

    assert await viewer("explain", "db") == (1, "", "error: missing permission: get pods in namespace default\n")
    await grant(plane, admin, "viewer", Permission("get", kinds.PODS))
    assert await viewer("explain", "db") == (1, "", "error: missing permission: list nodes, list pods\n")
    await grant(plane, admin, "viewer", Permission("list", kinds.PODS), Permission("list", kinds.NODES))
    answers = {name: await viewer("explain", name) for name in ("plain", "db", "big")}
    assert {name: (each.code, each.json["verdict"]) for name, each in answers.items()} == {
        "plain": (0, "fits"),
        "db": (1, "unknown"),
        "big": (1, "does-not-fit"),
    }
    assert "VolumeRestrictions (missing permission: list persistentvolumeclaims)" in answers["db"].json["unchecked"]
    assert (
        "DefaultPreemption (missing permission: list poddisruptionbudgets.policy)" in answers["big"].json["unchecked"]
    )
    simulated = await viewer("simulate", "--from-cluster")
    assert (simulated.code, simulated.out) == (1, "")
    assert "list persistentvolumeclaims" in simulated.err


async def test_a_server_that_fails_is_a_failure_at_run_time(admin, plane, proxy, ask, tmp_path):
    await admin.create(m.pod("p"))
    url = f"https://127.0.0.1:{free_port()}"
    silent = await ask("explain", "p", kubeconfig=plane.kubeconfig_for(url=url))
    assert (silent.code, silent.out) == (1, "")
    assert silent.err.startswith(f"error: cannot read the cluster at {url}: ")

    proxy.on("GET", "/persistentvolumes").answer(500)
    broken = await ask("explain", "p", kubeconfig=proxy.kubeconfig)
    assert (broken.code, broken.out) == (1, "")
    assert "500" in broken.err

    gangs = await ask("explain", "p", "--config", write(tmp_path / "c.yaml", CONFIG | {"profiles": [GANGS]}))
    assert gangs.json["message"] == "no nodes available to schedule pods"
    assert "does not serve podgroups.scheduling.x-k8s.io" in gangs.json["notes"][0]


async def test_simulate_and_the_daemon_agree(admin, kubelet, berth, ask, tmp_path):
    """Nodes of different sizes leave no ties, and priorities fix the order."""
    spread = {"maxSkew": 1, "topologyKey": m.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    web = {
        "labels": {"app": "web"},
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}],
    }
    specs = {
        **{f"web-{i}": {"cpu": 1, "memory": "2Gi", **web} for i in range(4)},
        **{f"port-{i}": {"cpu": 0.5, "memory": "1Gi", "host_ports": [80]} for i in range(4)},
        "huge": {"cpu": 64},
        "trainer": {"cpu": 2, "nodeSelector": {"pool": "gpu"}, "tolerations": [{"operator": "Exists"}]},
    }
    classes = [m.priority_class(name, 100 - rank) for rank, name in enumerate(specs)]
    pods = [m.pod(name, priority_class=name, **spec) for name, spec in specs.items()]
    others = [
        m.node("a1", zone="a", cpu=3, memory="5Gi"),
        m.node("a2", zone="a", cpu=11, memory="23Gi"),
        m.node("b1", zone="b", cpu=7, memory="13Gi"),
        m.node("gpu", zone="b", cpu=2, labels={"pool": "gpu"}, taints=[m.taint("gpu")]),
        m.pod("low", cpu=1, node="gpu"),
    ]
    await admin.create_all([*classes, *others])
    await admin.create_all(pods)
    file = write(tmp_path / "all.yaml", *classes, *others, *pods)
    from_files = (await asyncio.to_thread(command, "simulate", "-f", file, "-o", "json")).json
    assert (await ask("simulate", "--from-cluster")).json == from_files
    assert [pod["name"] for pod in from_files["pods"] if not pod["node"]] == ["huge", "port-3"]
    assert [victim["name"] for victim in from_files["victims"]] == ["low"]

    await berth()
    for expected in from_files["pods"]:
        if expected["node"]:
            assert await bound(admin, m.pod(expected["name"])) == expected["node"]
        else:
            await pending(admin, m.pod(expected["name"]), expected["message"].partition(" preemption:")[0])

    async def evicted():
        return await admin.find(m.pod("low")) is None

    await eventually(evicted)
    explained = (await ask("explain", "huge")).json
    assert explained["message"] == explained["condition"]["message"]
