import pytest

from scheduler.config import InputError
from scheduler.framework import NodeFilter, NodeScore, PluginArgs
from scheduler.testing import Harness, Outcome, make_node, make_pod

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


class Racks(NodeFilter, NodeScore):
    class Args(PluginArgs):
        max_rack: int = 2

    def check(self, pod, node):
        return "node(s) were in a far rack" if int(node.labels["rack"]) > self.args.max_rack else None

    def rate(self, pod, node):
        return 50 * int(node.labels["rack"])


def racks(harness):
    harness.add(*(make_node(f"n{rack}", labels={"rack": str(rack)}) for rack in (1, 2, 3)))
    return harness


def test_a_plugin_joins_the_default_profile():
    harness, pod = racks(Harness(Racks())), make_pod("web")
    assert harness.rejections(pod) == {"n3": ["node(s) were in a far rack"]}
    assert harness.scores(pod, "Racks") == {"n1": 50, "n2": 100}
    assert harness.verdict(pod) == Outcome(node="n2")
    assert harness.cluster.pods_on("n2") == []


def test_a_configuration_enables_a_plugin_from_a_file():
    profile = "{plugins: {filter: {enabled: [{name: Racks}]}}, pluginConfig: [{name: Racks, args: {maxRack: 1}}]}"
    harness = racks(Harness(config=f"{HEADER}profiles: [{profile}]", plugin_sources=[__file__]))
    assert set(harness.rejections(make_pod("web"))) == {"n2", "n3"}


def test_running_places_pods_and_carries_evictions_out():
    harness = Harness()
    harness.add(make_node("n1", cpu=1), make_pod("low", cpu=1, node="n1"))
    harness.add(make_pod("high", cpu=1, priority=5), make_pod("late", cpu=1))
    assert harness.run() == {"high": "n1"}
    assert harness.evicted == ["low"]
    assert list(harness.pending) == ["late"]
    assert harness.pending["late"].message.startswith("0/1 nodes are available: 1 Insufficient cpu.")


def test_mistakes_are_named():
    with pytest.raises(InputError, match="paralelism"):
        Harness(config=f"{HEADER}paralelism: 1")
    with pytest.raises(ValueError, match="does not read the kind 'Secret'"):
        Harness().add({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})
    with pytest.raises(ValueError, match="no score plugin Racks"):
        Harness().scores(make_pod("web"), "Racks")
