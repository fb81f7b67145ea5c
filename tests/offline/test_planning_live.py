"""A plan's answer is what the daemon and the controllers then do on a real API server."""

import asyncio

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.offline.manifests.test_expansion import of_kind
from tests.offline.manifests.test_operators import GPU, LWS, annotated, leader_worker_set
from tests.offline.test_planning import PACKING, UNREACHABLE
from tests.support.commands import CONFIG, command, workload, write
from tests.support.daemon import bound, pending, required, spread, until


async def simulated(plane, *args):
    options = "--from-cluster", "--kubeconfig", plane.kubeconfig, "-ojson"
    return (await asyncio.to_thread(command, "simulate", *options, *args)).json


def app_of(name):
    return name.partition("-")[0]


def first_reason(message):
    return message.partition(" preemption:")[0]


async def test_an_outage(private_plane, berth):
    def template(app, **spec):
        at_once = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}
        term = {"matchExpressions": [{"key": m.HOSTNAME, "operator": "In", "values": ["a1"]}]}
        first = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
        spec["affinity"] = {"nodeAffinity": first, **spec.get("affinity", {})}
        return m.pod("", labels={"app": app}, **{"tolerations": [at_once], **spec})

    alone = required("podAntiAffinity", {"app": "lone"}, "region")
    workloads = [
        workload("Deployment", "web", template("web", topologySpreadConstraints=spread({"app": "web"})), replicas=2),
        workload("Deployment", "api", template("api")),
        workload("Deployment", "lone", template("lone", affinity=alone)),
        workload("Deployment", "rooted", template("rooted", tolerations=[{"key": UNREACHABLE, "operator": "Exists"}])),
        workload("StatefulSet", "db", template("db")),
    ]
    plane = await private_plane()
    async with plane.admin() as admin:
        await admin.create_all([*(m.node(f"{zone}1", zone=zone, labels={"region": "r"}) for zone in "ab"), *workloads])
        controllers = "deployment replicaset statefulset nodelifecycle taint-eviction-controller"
        plane.start_controller_manager(controllers.split(), args=["--node-monitor-period=200ms"])
        await berth(kubeconfig=plane.kubeconfig)

        async def holds(expected):
            found = []
            for pod in await admin.list(kinds.PODS):
                if "deletionTimestamp" not in pod["metadata"]:
                    why = "".join(each.get("message", "") for each in pod["status"].get("conditions", ()))
                    found.append((app_of(pod["metadata"]["name"]), pod["spec"].get("nodeName") or first_reason(why)))
            assert sorted(found) == sorted(expected)
            return True

        untouched = [("web", "b1"), ("rooted", "a1")]
        await until(lambda: holds([*untouched, *((app, "a1") for app in ("web", "api", "lone", "db"))]))
        answer = await simulated(plane, "--outage", f"{m.ZONE}=a")
        predicted = {app_of(pod["name"]): pod["node"] or first_reason(pod["message"]) for pod in answer["pods"]}
        assert [app for app, outcome in predicted.items() if outcome != "b1"] == ["lone", "web"]
        assert answer["outage"]["needForceDelete"] == ["default/db-0"]
        assert list(map(app_of, answer["outage"]["staying"])) == ["default/rooted"]

        await admin.patch_status(m.node("a1"), {"conditions": [{"type": "Ready", "status": "Unknown"}]})
        await until(lambda: holds([*untouched, *(each for each in predicted.items() if each[0] != "db")]))
        await admin.delete(m.pod("db-0"))
        await until(lambda: holds([*untouched, *predicted.items()]))


async def test_the_fewest_nodes_for_a_leader_worker_set(plane, admin, berth, tmp_path):
    def node(name):
        return m.node(name, resources={GPU: 4})

    # All six pods would fit on two nodes, but each group wants one to itself.
    serving = annotated(leader_worker_set(3), {f"{LWS}/exclusive-topology": m.HOSTNAME})
    await admin.create_all([node("gpu"), m.pod("huge", cpu=99)])
    answer = await simulated(plane, "-f", write(tmp_path / "in.yaml", serving), "--add-nodes", "gpu=auto")
    assert [pod["name"] for pod in answer["incurable"]] == ["huge"]
    *fewer, last = (each["name"] for each in answer["nodes"][1:])

    pods = [pod.body for pod in of_kind("Pod", serving)]
    await admin.create_all(map(node, fewer))
    await berth()
    for pod in pods:
        pod["metadata"] = {key: pod["metadata"][key] for key in ("name", "namespace", "labels")}
        pod["spec"]["schedulerName"], pod["spec"]["containers"][0]["image"] = "berth", m.IMAGE
        await admin.create(pod)
    await pending(admin, pods[-1], "anti-affinity")
    await admin.create(node(last))
    assert {await bound(admin, pod) for pod in pods} == {pod["node"] for pod in answer["pods"] if pod["node"]}
    await pending(admin, m.pod("huge"), "Insufficient cpu")


async def test_rescheduling_every_namespace(plane, admin, berth, tmp_path):
    """Nodes of different sizes leave no ties."""
    names = [(namespace, f"p{i}") for namespace in ("default", "team") for i in range(2)]
    await admin.create_all([m.namespace("team"), *(m.node(f"n{i}", cpu=2 + i) for i in range(4))])
    running = [m.pod(name, namespace=space, cpu=1, node=f"n{i}") for i, (space, name) in enumerate(names)]
    await admin.create_all(running)
    config = write(tmp_path / "packing.yaml", CONFIG | {"profiles": [PACKING | {"schedulerName": "berth"}]})
    answer = await simulated(plane, "--reschedule-all", "--config", config)

    await admin.delete_all(running)
    await admin.create_all(m.pod(name, namespace=space, cpu=1) for space, name in names)
    await berth(config={"profiles": [PACKING | {"schedulerName": "berth"}]})
    used = sorted([await bound(admin, pod) for pod in running])
    assert used == sorted(pod["node"] for pod in answer["pods"])
    assert (answer["rescheduling"]["nodesInUseBefore"], answer["rescheduling"]["nodesInUseAfter"]) == (
        4,
        len(set(used)),
    )
