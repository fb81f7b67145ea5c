"""`berth simulate` on classes, slices, claims and templates."""

import re
from pathlib import Path

import pytest
import yaml

from scheduler.plugins.devices.kinds import FINALIZER
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.devices.live import allocated_to, gpu_node
from tests.devices.rig import gpus
from tests.support.commands import command, workload, write


@pytest.fixture
def simulate(tmp_path):
    def run(*manifests, args=(), form="json"):
        path = write(tmp_path / "all.yaml", d.device_class(extendedResourceName="example.com/gpu"), *manifests)
        return command("simulate", "-f", path, "-o", form, *args)

    return run


def replicas(count, name="train", **pod):
    return workload("Deployment", name, m.pod(name, **d.using(templates=["gpu"]), **pod), replicas=count)


def dumped(name, node, device, **pod):
    """A running pod and its claim from the template `gpu`, as `kubectl get -o yaml` shows them."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": True}
    status = allocated_to(node, device) | {"reservedFor": [{"resource": "pods", "name": name, "uid": name}]}
    claim = d.claim(f"{name}-gpu") | {"status": status}
    claim["metadata"] |= {"ownerReferences": [owner], "finalizers": [FINALIZER]}
    claim["metadata"]["annotations"] = {"resource.kubernetes.io/pod-claim-name": "gpu"}
    made = {"phase": "Running", "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]}
    metadata = {"uid": name, "resourceVersion": "1", "ownerReferences": [owner | {"kind": "Other", "name": "x"}]}
    return m.pod(name, node=node, **d.using(templates=["gpu"]), status=made, metadata=metadata, **pod), claim


def nodes_of(report):
    return {pod["name"]: pod["node"] for pod in report["pods"]}


def test_replicas_get_a_claim_each_and_copied_nodes_get_devices(simulate):
    cluster = *gpu_node("n1", gpus(2)), d.template("gpu"), replicas(5)
    text = simulate(*cluster, form="text").out
    assert re.search(r"Devices in use, by class\n.*gpu\n *all nodes +2/2 100%", text)
    report = simulate(*cluster, args=["--add-nodes", "n1=auto"]).json
    assert (report["fits"], report["addedNodes"][0]["count"]) == (True, 2)
    assert report["devices"] == {"gpu": {"requested": 5, "allocatable": 6}}


def test_an_extended_resource_is_reported_against_the_classs_devices(simulate):
    report = simulate(*gpu_node("n1", gpus(4)), m.pod("p", requests={"example.com/gpu": 3})).json
    assert report["resources"]["example.com/gpu"] == report["devices"]["gpu"] == {"requested": 3, "allocatable": 4}


def test_a_drained_pod_gets_new_devices_even_without_its_template(simulate):
    cluster = *gpu_node("n1", gpus(1)), *gpu_node("n2", gpus(2)), *dumped("a", "n1", "g0"), *dumped("b", "n2", "g0")
    report = simulate(*cluster, args=["--drain", "n1"]).json
    assert (nodes_of(report), report["devices"]["gpu"]) == ({"a": "n2"}, {"requested": 2, "allocatable": 2})


@pytest.mark.parametrize(("named", "node"), [(False, "n2"), (True, None)], ids=["from a template", "named"])
def test_a_pod_on_an_unreachable_node_keeps_the_claim_that_it_names(simulate, named, node):
    pod, claim = dumped("a", "n1", "g0")
    if named:
        pod["spec"] |= d.using("a-gpu")
        del claim["metadata"]["ownerReferences"], pod["status"]["resourceClaimStatuses"]
    cluster = *gpu_node("n1", gpus(1)), *gpu_node("n2", gpus(1)), pod, claim
    assert nodes_of(simulate(*cluster, args=["--outage", "n1"]).json) == {"a": node}
    assert nodes_of(simulate(*cluster, args=["--drain", "n1"]).json) == {"a": "n2"}


def test_a_victim_is_replaced_on_another_device(simulate):
    urgent = m.pod("urgent", **d.using("urgent"), priority=10, nodeSelector={m.HOSTNAME: "n1"})
    cluster = *gpu_node("n1", gpus(1)), *gpu_node("n2", gpus(1)), *dumped("a", "n1", "g0"), d.claim("urgent"), urgent
    report = simulate(*cluster).json
    assert (nodes_of(report), len(report["victims"])) == ({"a": "n2", "urgent": "n1"}, 1)


def test_what_the_input_lacks_is_named(simulate):
    result = simulate(*gpu_node("n1", gpus(1)), dumped("absent", "n1", "g0")[1], replicas(2))
    assert result.err.count("there is no ResourceClaimTemplate default/gpu") == 1
    assert "such as default/absent-gpu, count as freed" in result.json["notes"][0]
    assert result.code == 1


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (d.template("t", d.request(allocationmode="All")), 'allocationmode: unknown field; did you mean "allocationM'),
        (d.claim("c", d.request(count="2")), "exactly.count: expected a whole number"),
        (d.resource_slice("n1", gpus(1, memory="80GB")), '"80GB" is not a quantity'),
        (d.claim("c") | {"apiVersion": "resource.k8s.io/v1beta1"}, "use resource.k8s.io/v1"),
        (m.pod("p", resourceClaims=[{"name": "gpu"}]), "give either resourceClaimName or"),
    ],
)
def test_a_mistake_is_reported_at_its_line(simulate, manifest, message):
    result = simulate(manifest)
    assert result.code == 2
    assert re.search(rf"all\.yaml:\d+: .*{re.escape(message)}", result.err), result.err


def test_the_manuals_example(simulate):
    manual = (Path(__file__).parents[2] / "docs/devices.md").read_text(encoding="utf-8")
    example = yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    nodes = *gpu_node("small", gpus(4, memory="24Gi")), *gpu_node("large", gpus(4, memory="80Gi"))
    assert nodes_of(simulate(*nodes, *example).json) == {"trainer": "large"}
