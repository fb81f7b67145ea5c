"""What the chart renders, with no cluster."""

import re
import tomllib

import pytest
import yaml

from scheduler.assembly import assemble
from scheduler.config import load_config
from scheduler.daemon.permissions import needed_permissions
from tests.deployment.chart import CHART, GENERATED, NAMESPACE, ROOT, Manifests, ToolFailed, helm, render, template


def names(*plugins):
    return [{"name": name} for name in plugins]


def profile(*, args=None, **plugins):
    configured = [{"name": name, "args": each} for name, each in (args or {}).items()]
    return {"config": {"profiles": [{"plugins": plugins, "pluginConfig": configured}]}}


def only(*plugins, args=None):
    return profile(
        multiPoint={"disabled": names("*"), "enabled": names("PrioritySort", "DefaultBinder", *plugins)}, args=args
    )


CROSS_NODE = {"enabled": names("CrossNodePreemption"), "disabled": names("DefaultPreemption")}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
TAINTS = {"rules": [{"condition": "KernelDeadlock"}]}
WATCHERS = (
    "VolumeRestrictions NodeVolumeLimits VolumeBinding VolumeZone PodTopologySpread InterPodAffinity DefaultPreemption"
)

# Only some clusters need these, so the daemon allocates devices without them.
FOR_NEWER_RELEASES = [
    *((verb, "resourceclaims") for verb in ("create", "delete")),
    *((verb, "resourceclaims/binding") for verb in ("patch", "update")),
]

CONFIGURATIONS = {
    "defaults": {},
    "no profile": {"config": {"profiles": []}},
    "almost no plugins": only(),
    **{f"only {name}": only(name) for name in WATCHERS.split()},
    "waiting for drivers": only("NodeVolumeLimits", args={"NodeVolumeLimits": {"waitForDriver": True}}),
    "no default spreading": profile(args={"PodTopologySpread": {"defaultingType": "List"}}),
    "own spreading": profile(args={"PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [SPREAD]}}),
    "no preemption": profile(postFilter={"disabled": names("*")}),
    "dry preemption": profile(args={"DefaultPreemption": {"dryRun": True}}),
    "budgets respected": profile(args={"DefaultPreemption": {"respectDisruptionBudgets": True}}),
    "across nodes": profile(postFilter=CROSS_NODE),
    "across nodes by deleting": profile(
        multiPoint=CROSS_NODE, args={"CrossNodePreemption": {"respectDisruptionBudgets": False}}
    ),
    "volumes without preBind": profile(preBind={"disabled": names("VolumeBinding")}),
    "affinity only scores": profile(filter={"disabled": names("*")}),
    "gangs as the queue sort": profile(
        multiPoint={"enabled": names("Coscheduling"), "disabled": names("PrioritySort")}
    ),
    "gangs at permit": profile(permit={"enabled": names("Coscheduling")}),
    "partial gangs evicted": profile(
        permit={"enabled": names("Coscheduling")}, args={"Coscheduling": {"evictPartialGangs": True}}
    ),
    "no native gangs": profile(multiPoint={"disabled": names("GangScheduling")}),
    "gangs not as the queue sort": profile(
        multiPoint={"enabled": names("Coscheduling")}, queueSort={"disabled": names("Coscheduling")}
    ),
    "the GPU example": yaml.safe_load((CHART / "examples/gpu-cluster.yaml").read_text()),
    "quotas alone": only("CapacityScheduling"),
    "quotas that respect budgets": only(
        "CapacityScheduling", args={"CapacityScheduling": {"respectDisruptionBudgets": True}}
    ),
    "two profiles": {
        "config": {"profiles": [{"schedulerName": "a"}, {"schedulerName": "b", "plugins": {"postFilter": CROSS_NODE}}]}
    },
    "taints": {"conditionTaints": TAINTS},
    "taints being cleared": {"conditionTaints": {"rules": []}},
    "dry taints": {"conditionTaints": TAINTS | {"dryRun": True}},
    "no election": {"replicas": 1, "config": {"leaderElection": {"leaderElect": False}}},
    "a lease elsewhere": {"config": {"leaderElection": {"resourceName": "mine", "resourceNamespace": "locks"}}},
}


@pytest.mark.parametrize("values", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
async def test_rbac_is_exactly_what_the_daemon_needs(values, tmp_path):
    rendered = await render(**values)
    rendered.mount(tmp_path)
    config = load_config(tmp_path / "config.yaml")
    needed = {
        (
            need.verb,
            need.resource.group,
            f"{need.resource.plural}/{need.subresource}".rstrip("/"),
            need.namespace,
            need.name,
        )
        for need in needed_permissions(config, assemble(config, ()).profiles, own_namespace=NAMESPACE)
    }
    granted = {
        (verb, group, resource, role["metadata"].get("namespace", ""), name)
        for role in rendered
        if role["kind"] in ("Role", "ClusterRole")
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }
    if any(resource == "resourceclaims" for _, _, resource, _, _ in needed):
        needed |= {(verb, "resource.k8s.io", resource, "", "") for verb, resource in FOR_NEWER_RELEASES}
    assert granted == needed


REFUSED = {
    "set replicas to 1": {"config": {"leaderElection": {"leaderElect": False}}},
    "remove config.clientConnection.kubeconfig": {"config": {"clientConnection": {"kubeconfig": "/etc/kubeconfig"}}},
    "set config.leaderElection.resourceName": {"config": {"profiles": [{"schedulerName": "kube-scheduler"}]}},
    "replicaCount": {"replicaCount": 3},
    "effects": {"conditionTaints": {"rules": [{"condition": "Sick", "effects": ["NoScheduling"]}]}},
    "escape": {"plugins": {"../escape": "pass"}},
}


@pytest.mark.parametrize(("message", "values"), REFUSED.items(), ids=REFUSED)
async def test_values_that_cannot_work_are_refused(message, values):
    with pytest.raises(ToolFailed, match=message):
        await render(**values)


async def test_the_pods_roll_when_a_mounted_file_changes_and_only_then():
    changes = [{}, {"config": {"podMaxBackoffSeconds": 5}}, {"conditionTaints": TAINTS}]
    changes += [{"plugins": {"mine": source}} for source in ("a = 1", "a = 2")]
    checksums = {(await render(**values)).pod["metadata"]["annotations"]["checksum/config"] for values in changes}
    assert len(checksums) == len(changes)
    assert await template(conditionTaints=TAINTS) == await template(conditionTaints=TAINTS)
    assert not [path for path in (CHART / "templates").iterdir() if re.search(r"\blookup\b", path.read_text())]


async def test_berth_can_run_when_it_is_down_and_its_taints_are_up():
    own = {"key": "dedicated", "operator": "Exists"}
    rules = [{"condition": "Sick"}, {"condition": "Sick", "effects": ["NoExecute"]}]
    spec = (await render(conditionTaints={"prefix": "example.com", "rules": rules}, tolerations=[own])).pod["spec"]
    assert spec["schedulerName"] == "default-scheduler"
    assert spec["tolerations"] == [own, {"key": "example.com/Sick", "operator": "Exists"}]


async def test_without_a_lease_two_pods_never_overlap():
    rendered = await render(**CONFIGURATIONS["no election"])
    assert rendered.one("Deployment")["spec"]["strategy"] == {"type": "Recreate"}
    assert not rendered.kinds() & {"Role", "FlowSchema"}


async def test_the_lease_may_live_in_another_namespace():
    rendered = await render(**CONFIGURATIONS["a lease elsewhere"])
    binding = rendered.one("RoleBinding")
    assert (binding["metadata"]["namespace"], binding["subjects"][0]["namespace"]) == ("locks", NAMESPACE)
    assert rendered.one("FlowSchema")["spec"]["rules"][0]["resourceRules"][0]["namespaces"] == ["locks"]


async def test_pod_settings_are_passed_through():
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}
    in_spec = {"nodeSelector": {"a": "b"}, "imagePullSecrets": names("pull"), "priorityClassName": "mine"}
    rendered = await render(
        **in_spec,
        image={"repository": "example.com/berth", "tag": "1"},
        listenHost="::",
        podLabels={"team": "x"},
        podAnnotations={"note": "hi"},
        extraEnv=[{"name": "A", "value": "b"}],
        extraVolumes=[{"name": "tls", "secret": {"secretName": "tls"}}],
        extraVolumeMounts=[{"name": "tls", "mountPath": "/tls"}],
        rbac={"extraRules": [rule]},
    )
    metadata, spec = rendered.pod["metadata"], rendered.pod["spec"]
    [container] = spec["containers"]
    assert {field: spec[field] for field in in_spec} == in_spec
    assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("x", "hi")
    assert (container["image"], container["env"][0]["name"]) == ("example.com/berth:1", "A")
    assert "--listen=[::]:10251" in container["args"]
    assert spec["volumes"][-1]["name"] == container["volumeMounts"][-1]["name"] == "tls"
    assert rendered.one("ClusterRole")["rules"][-1] == rule
    assert "PriorityClass" not in rendered.kinds()


async def test_the_chart_passes_lint_and_has_the_packages_version():
    assert "0 chart(s) failed" in await helm("lint", "--strict", CHART)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


async def test_the_plain_manifests_are_the_charts():
    assert Manifests(GENERATED.read_text()) == await render(), "run `make deploy`"


async def test_the_manuals_values_give_a_valid_configuration(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (path := tmp_path / "rendered.yaml").write_text(await template(**yaml.safe_load(example)))
        config = load_config(path)
        assert not [*config.warnings, *assemble(config, ()).warnings]
