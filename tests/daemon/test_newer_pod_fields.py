"""Fields that the test's API server does not know yet, added to its replies by the proxy."""

import json

from scheduler.sandbox import manifests as m
from tests.support.daemon import bound, pending

FEATURE = "UserNamespacesHostNetworkSupport"


def newer(**parts):
    return {"newer": json.dumps(parts)}


def add_newer_fields(item):
    for part, fields in json.loads(item["metadata"].get("annotations", {}).get("newer", "{}")).items():
        item[part] |= fields


async def test_declared_features_a_pod_level_resize_and_a_comparing_toleration(admin, berth, proxy):
    proxy.on("GET|WATCH", "/(pods|nodes)$").rewrite(add_newer_fields)
    node = await admin.create(m.node("n1", cpu=4, taints=[m.taint("sla", "950")]))
    resizing = newer(spec={"resources": {"requests": {"cpu": "1"}}}, status={"resources": {"requests": {"cpu": "3"}}})
    shrinking = await admin.create(m.pod("shrinking", node="n1", annotations=resizing))
    await berth(kubeconfig=proxy.kubeconfig)

    spec = {"hostNetwork": True, "hostUsers": False, "tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]}
    pod = await admin.create(m.pod("new", cpu=2, annotations=newer(spec=spec)))
    await pending(admin, pod, "1 Insufficient cpu")
    await admin.patch(shrinking, {"metadata": {"annotations": newer(spec={"resources": {"requests": {"cpu": "1"}}})}})
    await pending(admin, pod, "1 node(s) didn't match Pod's required features")
    await admin.patch(node, {"metadata": {"annotations": newer(status={"declaredFeatures": [FEATURE]})}})
    assert await bound(admin, pod) == "n1"
