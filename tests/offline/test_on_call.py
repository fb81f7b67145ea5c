"""`pending` and `explain` on a real API server, and what the daemon then does."""

import asyncio

import pytest
import yaml

from scheduler.framework import Object, Resource
from scheduler.kube.access import Permission
from scheduler.model import resource as kinds
from scheduler.offline.live import Access, connect
from scheduler.sandbox import manifests as m
from tests.support.accounts import account_token, grant
from tests.support.commands import CONFIG, GANGS, command, workload, write
from tests.support.daemon import bound, events, metric, pending, pod_group, pod_group_definition, until
from tests.support.workloads import indexed, replica, stateful

PLUGIN = """\
import pathlib
from scheduler.framework import NodeFilter
pathlib.Path({marker!r}).touch()
class Picky(NodeFilter):
    def check(self, pod, node):
        return "displeased Picky"
"""


@pytest.fixture
def ask(plane, admin):
    async def ask(*args, kubeconfig=plane.kubeconfig, output="json"):
        return await asyncio.to_thread(command, *args, "--kubeconfig", kubeconfig, "-o", output)

    return ask


def installed(config, *, name="berth", namespace="default", **files):
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": "berth"}}
    data = {"config.yaml": yaml.safe_dump(CONFIG | config), **files}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def causes(result):
    return {
        f"{row['kind']}/{row['name']}": [(it["type"], it["pods"]) for it in row["causes"]]
        for row in result.json["workloads"]
    }


async def test_the_daemon_does_what_the_commands_said(admin, proxy, kubelet, berth, ask):
    config, pool = {"profiles": [GANGS]}, {"pool": "train"}
    await admin.create_all(
        [pod_group_definition(), m.namespace("shop"), m.priority_class("high", 9), installed(config)]
    )
    await until(lambda: admin.create(pod_group("train", 2)))
    nodes = [m.node("t1", labels=pool), m.node("t2", labels=pool), m.node("spare", cpu=2)]
    nodes += [m.node(name, labels={"only": name}, taints=[m.taint(name)]) for name in ("search", "db")]

    def only(name):
        return {"nodeSelector": {"only": name}, "tolerations": [{"key": name, "operator": "Exists"}]}

    members = [indexed("train", i, gang="train", cpu=4, nodeSelector=pool) for i in range(2)]
    search = [replica("search", i, namespace="shop", cpu=3, **only("search")) for i in range(3)]
    db, low = stateful("db", 0, cpu=4, priority_class="high", **only("db")), m.pod("low", cpu=1, node="db")
    web = [replica("web", i, cpu=1, node=f"t{i}") for i in (1, 2)]
    await admin.create_all([*nodes, *web, low, db, *members, *search, m.pod("typo", scheduler="breth")])

    listed = await ask("pending", "-A", kubeconfig=proxy.kubeconfig)
    assert (listed.code, listed.json["configuration"]) == (0, "ConfigMap default/berth")
    assert causes(listed) == {
        "sts/db": [("preemption", 1)],
        "podgroup/train": [("rejected", 2)],
        "deploy/search": [("rejected", 2), ("fits", 1)],
        "pod/typo": [("unserved", 1)],
    }
    assert {request.method for request in proxy.requests} == {"GET"}
    # Gangs' finished members are listed apart, by their label.
    assert sum("labelSelector" not in request.query for request in proxy.seen("GET", "/api/v1/pods")) == 1
    assert list(causes(await ask("pending", "-n", "shop"))) == ["deploy/search"]

    daemon = await berth(config=config)
    assert await bound(admin, db) == "db"
    await pending(admin, members[0], "0 fit")

    async def one_replica_is_bound():
        return await metric(daemon, "berth_namespace_pending_pods", pod_namespace="shop") == 2

    await until(one_replica_is_bound)
    assert await metric(daemon, "berth_waiting_gangs") == 1
    assert await metric(daemon, "scheduler_scheduling_algorithm_duration_seconds_count") > 0
    asked = await ask("explain", "deploy/search", "-n", "shop")
    assert (asked.code, asked.json["workload"]) == (
        1,
        {"kind": "deploy", "name": "search", "pods": 3, "pending": 2},
    )
    await pending(admin, m.pod(asked.json["name"], namespace="shop"), asked.json["message"])
    assert (await ask("explain", "statefulset.apps/db")).json["verdict"] == "bound"

    await events(admin, low, "Preempted")
    gone = await ask("explain", "low")
    assert (gone.code, gone.json["verdict"]) == (1, "ended")
    assert [gone.json["preempted"][key] for key in ("by", "node", "scheduler")] == ["default/db-0", "db", "berth"]
    assert "by berth for the pod default/db-0 on db" in (await ask("explain", "default/low", output="text")).out

    plan = (await ask("explain", "podgroup/train")).json["plan"]
    assert plan == (await ask("explain", "job/train")).json["plan"]
    assert (plan["order"], plan["cordon"]) == ("cordon", ["t1", "t2"])
    for name in plan["cordon"]:
        await admin.patch(m.node(name), {"spec": {"unschedulable": True}})
    await admin.delete_all(m.pod(move["name"]) for move in plan["moves"])
    for number, move in enumerate(plan["moves"], 10):
        assert await bound(admin, await admin.create(replica("web", number, cpu=1))) == move["newNode"]
    for name in plan["cordon"]:
        await admin.patch(m.node(name), {"spec": {"unschedulable": False}})
    assert {await bound(admin, member) for member in members} == {each["node"] for each in plan["admitted"]}


async def test_a_namespace_may_be_named_like_a_kind(admin, ask):
    await admin.create_all([m.namespace("job"), m.node("n1")])
    await admin.create_all([m.pod("x", namespace="job"), indexed("x", 0), replica("web", 0)])
    assert (await ask("explain", "job/x")).json["namespace"] == "job"
    assert (await ask("explain", "job/x", "-n", "default")).json["name"] == "x-0"
    for args, error in [
        (["deploy/web", "-n", "job"], "has no unfinished pod in namespace job; did you mean -n default?"),
        (["deploy/wev"], 'did you mean "deploy/web"?'),
        (["web"], 'did you mean "deploy/web"?'),
    ]:
        missing = await ask("explain", *args)
        assert (missing.code, missing.out) == (2, "")
        assert error in missing.err


async def test_explain_names_a_workload_that_it_cannot_expand(ask, tmp_path):
    rollout = workload("Rollout", "web", m.pod("")) | {"apiVersion": "argoproj.io/v1alpha1"}
    result = await ask("explain", "-f", write(tmp_path / "rollout.yaml", rollout))
    assert (result.code, "the pods of Rollout default/web are not simulated" in result.err) == (2, True), result.err


async def test_installed_code_runs_only_when_asked_for(admin, plane, proxy, ask, tmp_path):
    marker = tmp_path / "ran"
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Picky"}]}}, "pluginConfig": [{"name": "Picky"}]}
    config = {"profiles": [profile], "extenders": [{"urlPrefix": f"{proxy.url}/extender", "filterVerb": "filter"}]}
    code = {"picky.py": PLUGIN.format(marker=str(marker))}
    await admin.create_all([installed(config, **code), m.node("n1"), m.pod("p"), m.pod("q", scheduler="other")])

    careful = await ask("explain", "p")
    assert (careful.code, careful.json["verdict"], careful.json["unchecked"][0][:5]) == (1, "unknown", "Picky")
    assert "Extenders are not called" in careful.json["notes"][0]
    assert (await ask("pending")).json["unchecked"] == careful.json["unchecked"]
    for args in ["q"], ["p", "--installed", "none"]:
        plain = await ask("explain", *args)
        assert (plain.code, plain.json["unchecked"]) == (0, [])
        assert plain.json["configuration"].startswith("kube-scheduler's default plugins")

    await admin.create(installed({"futureField": 1}, name="second"))
    assert (await ask("explain", "p", "--run-installed-plugins")).code == 2
    broken = await ask("explain", "p", "--installed", "default/second")
    assert (broken.code, "ConfigMap default/second/config.yaml:2" in broken.err) == (2, True), broken.err
    assert not marker.exists()
    trusting = await ask("explain", "p", "--run-installed-plugins", "--installed", "default/berth")
    assert (trusting.json["causes"][0]["reasons"], marker.exists(), proxy.requests) == (["displeased Picky"], True, [])

    await admin.delete(installed({}))
    assert "is not usable" in (await ask("pending")).json["configuration"]
    kubeconfig = plane.kubeconfig_for(token=await account_token(admin, "on-call"))
    await grant(plane, admin, "on-call", Permission("list", kinds.PODS), Permission("list", kinds.NODES))
    assert "you may not read the ConfigMap" in (await ask("pending", kubeconfig=kubeconfig)).json["configuration"]


class Narrowed(Object, frozen=True):
    resource = Resource("ConfigMap", "example.com/v2", "configmaps")
    optional = True
    other_versions = ("v1",)
    label_selector = "app.kubernetes.io/name=berth"
    field_selector = "metadata.name!=skipped"


class Absent(Object, frozen=True):
    resource = Resource("Absent", "example.com/v1", "absents")
    optional = True


async def test_a_kind_is_listed_as_it_asks_and_an_optional_one_may_be_absent(admin, plane):
    await admin.create_all([installed({}), installed({}, name="skipped")])
    async with connect(Access(plane.kubeconfig)) as live:
        assert [item.name for item in await live.objects([Narrowed, Absent])] == ["berth"]
        assert (list(live.unavailable), live.notes, live.forbidden) == ([Absent], [], set())
