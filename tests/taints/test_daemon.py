"""Condition taints through a real `berth run`."""

import re
import signal
from pathlib import Path

import yaml

from scheduler.config import load_config
from scheduler.sandbox.manifests import pod
from tests.support.daemon import bound, metric, pending
from tests.support.waiting import eventually
from tests.taints.harness import SICK, expect_taints, node, rule, set_sick

ELECTED = {"leaderElection": {"leaderElect": True}}
DOCUMENTS = [{"apiVersion": "berth/v1", "kind": "ConditionTaints", "maxTaintedNodes": 1, "rules": [rule()]}]


async def test_only_the_leader_taints_and_a_waiting_pod_binds_on_recovery(admin, proxy, berth):
    await admin.create(node("a"))
    leader = await berth(config=ELECTED, documents=DOCUMENTS)
    await eventually(lambda: metric(leader, "leader_election_master_status"))
    standby = await berth(config=ELECTED, documents=DOCUMENTS, kubeconfig=proxy.kubeconfig)
    await set_sick(admin, "a", True)
    await expect_taints(admin, {"a": {SICK}})
    await eventually(lambda: metric(leader, "berth_tainted_nodes"))
    waiting = await admin.create(pod("waiting"))
    await pending(admin, waiting, "untolerated taint")
    assert not proxy.seen("PATCH", "/nodes")

    leader.send_signal(signal.SIGTERM)
    await eventually(lambda: not leader.running)
    assert "stopped" in leader.output()
    await eventually(lambda: metric(standby, "berth_tainted_nodes"))
    await set_sick(admin, "a", False)
    assert await bound(admin, waiting) == "a"


async def test_scheduling_goes_on_while_the_controller_fails(admin, proxy, berth):
    await admin.create_all([node("a"), node("b", sick=True, unschedulable=True)])
    discovery = proxy.on("GET", "^/api$").answer(500)  # Only kopf asks for it.
    daemon = await berth(documents=DOCUMENTS, kubeconfig=proxy.kubeconfig)
    await eventually(lambda: metric(daemon, "berth_taint_controller_restarts_total"))
    assert await bound(admin, await admin.create(pod("p"))) == "a"
    discovery.release()
    await expect_taints(admin, {"b": {SICK}})


def test_the_manuals_rule_set_loads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/condition-taints.md").read_text()
    [text] = [block for block in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if "ConditionTaints" in block]
    (path := tmp_path / "berth.yaml").write_text(text)
    loaded = load_config(path)
    assert len(loaded.condition_taints.rules) == len(yaml.safe_load(text)["rules"]) > 0
    assert not loaded.warnings
