"""The alerts, the dashboard and the manual's table against a real daemon, Prometheus and promtool."""

import json
import re
import shutil

import aiohttp
import pytest
import yaml

from scheduler.sandbox import binaries
from scheduler.sandbox import manifests as make
from scheduler.sandbox.process import Process, free_port
from tests.deployment.chart import NAMESPACE, ROOT, render, run
from tests.support.daemon import bound, pending
from tests.support.waiting import eventually

TAINTS = {"rules": [{"condition": "Sick"}]}
BROKEN_PLUGIN = """\
from scheduler.framework import NodeFilter


class Broken(NodeFilter):
    def check(self, pod, node):
        assert pod.name != "breaks-a-plugin"
"""

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from the prometheus package")


@pytest.fixture
async def rendered():
    enabled = {"enabled": True, "labels": {"release": "monitoring"}}
    rules = enabled | {"namespacesThatMayWait": ["ci", "batch-.*"]}
    return await render(conditionTaints=TAINTS, serviceMonitor=enabled, prometheusRule=rules, dashboard=enabled)


@pytest.fixture
def rule_file(rendered, tmp_path):
    (path := tmp_path / "rules.yaml").write_text(yaml.safe_dump(rendered.one("PrometheusRule")["spec"]))
    return path


@pytest.fixture
async def daemon(admin, proxy, berth, tmp_path):
    """A daemon that has had both successes and failures."""
    (plugin := tmp_path / "broken.py").write_text(BROKEN_PLUGIN)
    proxy.on("POST", "/binding", times=1).answer(500)
    await admin.create(make.node("a"))
    daemon = await berth(
        kubeconfig=proxy.kubeconfig,
        config={"profiles": [{"plugins": {"filter": {"enabled": [{"name": "Broken"}]}}}]},
        documents=[{"apiVersion": "berth/v1", "kind": "ConditionTaints", **TAINTS}],
        args=["--plugin", plugin],
    )
    await bound(admin, await admin.create(make.pod("fits")))
    for pod in make.pod("breaks-a-plugin"), make.pod("too-big", cpu=100):
        await pending(admin, await admin.create(pod))
    return daemon


def alerts(rendered):
    return {rule["alert"]: rule for rule in rendered.one("PrometheusRule")["spec"]["groups"][0]["rules"]}


def dashboard_queries(rendered, variables):
    dashboard = json.loads(rendered.one("ConfigMap", "berth-dashboard")["data"]["berth.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"]:
        queries += re.findall(r"label_values\((.*), \w+\)", variable["query"])
    return [re.sub(r"\$(\w+)", lambda match: variables[match[1]], query) for query in queries]


async def test_every_alert_and_dashboard_query_returns_data(rendered, rule_file, daemon, tmp_path):
    # What the Prometheus Operator makes of the ServiceMonitor: the job is the Service's name.
    service, monitor = rendered.one("Service"), rendered.one("ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    labels = {"job": service["metadata"]["name"], "namespace": service["metadata"]["namespace"]}
    target = {"targets": [daemon.url.removeprefix("http://")], "labels": labels}
    scrape = {"job_name": "test", "metrics_path": monitor["endpoints"][0]["path"], "static_configs": [target]}
    config = {"global": {"scrape_interval": "500ms"}, "rule_files": [str(rule_file)], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))

    # An alert is silent while all is well, so ask for the value that it compares, with no fallback.
    values = [re.sub(r" [<>] [\d.]+$| or vector\(0\)", "", rule["expr"]) for rule in alerts(rendered).values()]
    queries = values + dashboard_queries(rendered, labels | {"__rate_interval": "1m"})
    address = f"127.0.0.1:{free_port()}"
    options = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    program = await binaries.install("prometheus") / "prometheus"
    prometheus = Process([program, *options, f"--web.listen-address={address}"], log_file=tmp_path / "prometheus.log")

    async def has_data(query):
        try:
            async with aiohttp.request("GET", f"http://{address}/api/v1/query", params={"query": query}) as answer:
                return answer.ok and (await answer.json())["data"]["result"]
        except aiohttp.ClientConnectionError:
            return False

    async def all_have_data():
        assert [query for query in queries if not await has_data(query)] == []
        return True

    try:
        await eventually(all_have_data, timeout=90, interval=0.5)
    finally:
        prometheus.stop()


async def test_the_manual_lists_every_metric_and_alert(rendered, daemon):
    manual = (ROOT / "docs/operations.md").read_text()
    exposed = set(re.findall(r"^# TYPE (?!process_)(\w+)", (await daemon.get("/metrics"))[1], re.MULTILINE))
    assert set(re.findall(r"^\| `((?:berth|scheduler|leader)_\w+)`", manual, re.MULTILINE)) == exposed
    assert set(re.findall(r"^\| `(Berth\w+)`", manual, re.MULTILINE)) == set(alerts(rendered))


@needs_promtool
async def test_promtool_accepts_the_metrics(daemon):
    status, text = await daemon.get("/metrics")
    assert status == 200
    await run("promtool", "check", "metrics", stdin=text)


OLDEST = "berth_namespace_oldest_pending_pod_age_seconds"
# For each alert: a series, its values while all is well, and its values in trouble.
TROUBLE = {
    "BerthNoLeader": ("leader_election_master_status{%s}", "1+0x30", "1 stale"),
    "BerthPodPendingTooLong": (OLDEST + '{%s,pod_namespace="shop",may_wait="false"}', "60+0x30", "0+60x30"),
    "BerthPartialGang": ("berth_partial_gangs{%s}", "0+0x27 1+0x2", "1+0x30"),
    "BerthPluginErrors": ('berth_plugin_errors_total{%s,plugin="Mine"}', "0 1+0x29", "0+1x30"),
    "BerthSchedulingErrors": ('scheduler_schedule_attempts_total{%s,result="error"}', "0 1+0x29", "0+1x30"),
    "BerthApiErrors": ('berth_api_requests_total{%s,code="<error>"}', "0+1x30", "0+60x30"),
    "BerthKubeletRejections": ("berth_kubelet_rejections_total{%s}", "3+0x30", "0+0x25 1+0x5"),
    "BerthTaintsHeldBack": ("berth_taint_held_back_nodes{%s}", "0+0x30", "1+0x30"),
    "BerthTaintControllerFailing": ("berth_taint_write_failures_total{%s}", "0 1+0x29", "0+1x30"),
}


@needs_promtool
async def test_each_alert_fires_in_its_own_trouble_only(rendered, rule_file, tmp_path):
    assert set(TROUBLE) == set(alerts(rendered))
    ours = f'job="berth",namespace="{NAMESPACE}"'
    cases = []
    for troubled in TROUBLE:
        series = [{"series": f"berth_taint_controller_restarts_total{{{ours}}}", "values": "0+0x30"}]
        for queued in 'pod_namespace="shop",may_wait="true"', 'pod_namespace="batch-7",may_wait="false"':
            series.append({"series": f"{OLDEST}{{{ours},{queued}}}", "values": "9000+60x30"})
        for alert, (name, well, bad) in TROUBLE.items():
            series.append({"series": name % ours, "values": bad if alert == troubled else well})
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "30m",
            "exp_samples": [{"labels": f'{{alertname="{troubled}"}}', "value": 1}],
        }
        cases.append({"interval": "1m", "input_series": series, "promql_expr_test": [firing]})
    (path := tmp_path / "cases.yaml").write_text(yaml.safe_dump({"rule_files": [rule_file.name], "tests": cases}))
    assert "SUCCESS" in await run("promtool", "check", "rules", rule_file)
    assert "SUCCESS" in await run("promtool", "test", "rules", path)
