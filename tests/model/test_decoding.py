import json

import pytest

from scheduler.model.disks import VolumeId
from scheduler.model.pod import ClaimUse, HostPort
from scheduler.model.pod_json import decode_pod, opaque_pod
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from scheduler.testing.objects import decode
from tests.support.scenes import ZONE, app_pod, avoiding, scene, spread, timestamp

UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}
PORTS = [{"containerPort": 1}, {"containerPort": 2, "hostPort": 53, "protocol": "UDP", "hostIP": "10.0.0.1"}]


@pytest.mark.parametrize(
    ("fields", "attribute", "value"),
    [
        ({"image": "nginx"}, "images", ("nginx:latest",)),
        ({"image": "host:5000/nginx"}, "images", ("host:5000/nginx:latest",)),
        ({"image": "nginx@sha256:ab"}, "images", ("nginx@sha256:ab",)),
        ({"containers": [m.container(ports=PORTS)]}, "host_ports", (HostPort("UDP", 53, "10.0.0.1"),)),
        ({"claims": ["a", "a"]}, "claims", (ClaimUse("a"),)),
        ({"volumes": [{"name": "tmp", "ephemeral": {}}]}, "claims", (ClaimUse("p-tmp", ephemeral=True),)),
        ({"volumes": [{"name": "a", "csi": {"driver": "d"}}, {"name": "b", "emptyDir": {}}]}, "inline_volumes", ()),
        ({"preemptionPolicy": "Never"}, "may_preempt", False),
        ({"terminationGracePeriodSeconds": 0}, "grace_period", 0),
        ({"schedulingGates": [{"name": "quota"}]}, "gates", ("quota",)),
        ({"metadata": {"deletionTimestamp": timestamp(90)}}, "deleted", 90),
        ({"status": {"startTime": "1970-01-01T00:01:00Z"}}, "started", 60),
        ({"status": {"phase": "Failed"}}, "finished", True),
        ({"status": {"conditions": [UNSCHEDULED]}}, "unscheduled", ("Unschedulable", "no room")),
        ({"fieldOfTheFuture": {"a": 1}}, "unsupported", ()),
    ],
)
def test_pod_fields(fields, attribute, value):
    assert getattr(make_pod("p", **fields), attribute) == value


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "spec.resourceClaims"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "spec.schedulingGroup"),
        ({"workloadRef": {"name": "w"}}, "spec.workloadRef"),
        ({"tolerations": [{"key": "k", "operator": "Like", "value": "1"}]}, "the toleration operator Like"),
    ],
)
def test_a_pod_that_asks_for_something_unsupported_is_never_bound(fields, named):
    harness = scene(make_node("n1"), without=("DynamicResources", "GangScheduling"))
    outcome = harness.verdict(make_pod("p", **fields))
    assert outcome.message == f"Berth does not support {named}, so it will not bind this pod"


def test_replicas_share_their_parts():
    rules = {"cpu": 1, "affinity": avoiding(ZONE, "x"), "topologySpreadConstraints": [spread(ZONE, "x")]}
    one, other = app_pod("a", "x", **rules), app_pod("b", "x", **rules)
    assert one.shape == other.shape
    assert all(
        getattr(one, part) is getattr(other, part) for part in ("labels", "requests", "affinity_terms", "spread")
    )
    with pytest.raises(TypeError, match="read-only"):
        one.labels["app"] = "y"


def test_a_term_without_namespaces_means_its_own():
    terms = [make_pod("p", namespace=name, affinity=avoiding(ZONE, "x")).affinity_terms[0] for name in "ab"]
    assert [term.pods.namespaces for term in terms] == [{"a"}, {"b"}]


def test_a_pod_that_cannot_be_read_fills_its_node():
    raw = json.dumps(m.pod("odd", node="n1", cpu="lots")).encode()
    with pytest.raises(ValueError, match="'lots' is not a quantity"):
        decode_pod(raw)
    outcome = scene(make_node("n1"), opaque_pod(raw, "bad cpu")).verdict(make_pod("p", priority=10**9))
    assert "Too many pods" in outcome.message
    assert not outcome.victims


@pytest.mark.parametrize(
    ("source", "labels", "driver", "handle"),
    [
        ({"awsElasticBlockStore": {"volumeID": "aws://a/vol-1"}}, {}, "ebs.csi.aws.com", "vol-1"),
        ({"cinder": {"volumeID": "v"}}, {}, "cinder.csi.openstack.org", "v"),
        ({"azureDisk": {"diskURI": "/d"}}, {}, "disk.csi.azure.com", "/d"),
        (
            {"gcePersistentDisk": {"pdName": "d"}},
            {ZONE: "us-east1-b__us-east1-c"},
            "pd.csi.storage.gke.io",
            "projects/UNSPECIFIED/regions/us-east1/disks/d",
        ),
    ],
)
def test_in_tree_volumes_count_as_their_csi_drivers_do(source, labels, driver, handle):
    assert decode(m.volume("v", driver=None, labels=labels, **source)).id == VolumeId(driver, handle)
