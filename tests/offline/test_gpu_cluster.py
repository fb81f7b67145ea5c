"""Packing, quotas and backfill as `simulate` and `explain` show them, and the manual's examples."""

import re
from collections import Counter

import pytest
import yaml

from scheduler.assembly import build_profiles
from scheduler.config import load_config
from scheduler.sandbox import manifests as m
from tests.bench import trace
from tests.support.commands import CONFIG, command, workload, write
from tests.support.explaining import explained
from tests.support.sharing import CHART, GPU, example_profile, gpu_node, gpu_pod, gpu_pods, quota

DOCS = CHART.parents[1] / "docs"
LONG_PENDING = {
    "metadata": {"uid": "large", "resourceVersion": "1", "creationTimestamp": "2020-01-01T00:00:00Z"},
    "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
}


def examples(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    return [document for block in blocks for document in yaml.safe_load_all(block)]


@pytest.fixture
def simulate(tmp_path):
    def simulate(*objects, profile=None):
        config = write(tmp_path / "config.yaml", CONFIG | {"profiles": [profile or example_profile()]})
        return command("simulate", "-f", write(tmp_path / "in.yaml", *objects), "--config", config, "-ojson")

    return simulate


@pytest.fixture
def explain(tmp_path):
    config = load_config(write(tmp_path / "config.yaml", CONFIG | {"profiles": [example_profile()]}))
    return lambda pod, *cluster: explained(pod, *cluster, profile=build_profiles(config)[0])


def placed(result):
    return Counter(pod["namespace"] for pod in result.json["pods"] if pod["node"])


@pytest.mark.parametrize(
    ("profile", "per_node"),
    [
        (example_profile(), [2, 8]),
        (examples("configuration.md")[0]["profiles"][0], [2, 8]),
        ({"schedulerName": "berth"}, [1, 1, 1, 1, 1, 1, 2, 2]),
    ],
    ids=["the chart's example", "the manual's example", "the default spreads"],
)
def test_a_deployment_is_packed(simulate, profile, per_node):
    nodes = [gpu_node(f"n{number}", zone="ab"[number % 2]) for number in range(8)]
    deployment = workload("Deployment", "serve", gpu_pod("serve", cpu=2, memory="8Gi"), replicas=10)
    result = simulate(*nodes, deployment, profile=profile)
    assert sorted(Counter(pod["node"] for pod in result.json["pods"]).values()) == per_node


def test_the_manuals_two_teams_share_as_it_says(simulate):
    objects = [each for each in examples("gpu-clusters.md") if "kind" in each]
    quotas = [each for each in objects if each["kind"] == "ElasticQuota"]
    nodes = [gpu_node(f"n{number}") for number in range(4)]
    borrowers = [
        m.pod(f"sweep-{number}", namespace="vision", requests={GPU: 1}, node=f"n{number // 8}") for number in range(24)
    ]
    queued = [m.pod(f"sweep-{number}", namespace="vision", requests={GPU: 1}) for number in range(32)]
    assert placed(simulate(*nodes, *quotas, *queued)) == {"vision": 24}
    result = simulate(*nodes, *objects, *borrowers)
    assert (placed(result), len(result.json["victims"])) == ({"speech": 2}, 8)


def test_simulate_shares_idle_room_by_min(simulate):
    queued = [*gpu_pods("a", 8), *gpu_pods("b", 8)]
    assert placed(simulate(gpu_node("n1"), quota("a", 1), quota("b", 3), *queued)) == {"a": 2, "b": 6}


def test_a_quota_is_checked_and_without_the_plugin_has_no_effect(simulate):
    objects = [gpu_node("n1"), quota("a", most=1), *gpu_pods("a", 2)]
    assert placed(simulate(*objects)) == {"a": 1}
    assert placed(simulate(*objects, profile={"schedulerName": "berth"})) == {"a": 2}
    result = simulate(quota("a", most="lots"))
    assert (result.code, "in.yaml:" in result.err, '"lots" is not a quantity' in result.err) == (2, True, True)


def test_explain_gives_the_usage_behind_a_max(explain):
    report = explain(gpu_pod("a-new", 2), gpu_node("n1"), quota("a", most=4), gpu_pod("a-old", 3, node="n1"))
    assert report.verdict == "does-not-fit"
    assert "would add 2 nvidia.com/gpu to the 3 that a uses, of at most 4" in str(report.nodes[0].failures)


def test_explain_names_whom_a_pod_would_reclaim_from(explain):
    report = explain(gpu_pod("a-new"), gpu_node("n1"), quota("a", 1), gpu_pod("b-old", 8, node="n1", priority=9))
    assert [victim.name for victim in report.preemption.victims] == ["b-old"]


def test_both_say_who_holds_what(simulate, explain):
    cluster = [gpu_node("n1"), gpu_pod("x-old", node="n1"), gpu_pod("a-large", 8, **LONG_PENDING)]
    held = "Backfill holds 8 nvidia.com/gpu on n1 for pod a/a-large."
    assert held in simulate(*cluster, gpu_pod("b-small")).json["pods"][1]["message"]
    assert held in explain(gpu_pod("b-small"), *cluster).message
    assert held in explain(cluster[-1], *cluster[:-1]).message


def test_the_trace_benchmark_reports_packing_and_waits(tmp_path, capsys):
    (tmp_path / "node_list.csv").write_text("sn,cpu_milli,memory_mib,gpu\nn1,96000,393216,8\n")
    heading = "cpu_milli,memory_mib,num_gpu,creation_time,scheduled_time,deletion_time\n"
    rows = [f"1000,1024,{8 if number == 19 else 1},0,,{900 + 240 * (number % 7)}\n" for number in range(20)]
    (tmp_path / "pod_list.csv").write_text(heading + "".join(rows))
    trace.main([str(tmp_path), "--hours=3", "--longest=1", "--holders", "0", "1"])
    table = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert ["The example", "0", "100.00%", "0 of 0"] in table
    assert [row[5].startswith("0 of") for row in table[-2:]] == [True, False], "only a hold lets the large pods start"
