"""Kinds, indexes, reservations and required data, as a user's plugin meets them."""

from collections import Counter
from unittest.mock import AsyncMock

import pytest

from scheduler import framework as f
from scheduler.cache.pod_index import PodIndex
from scheduler.config import InputError
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness, make_node, make_pod
from tests.support.scenes import changed, config, engine_of, find, gang, member, scene


class Count(f.Index):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.pods = Counter()

    def pod_added(self, pod, row):
        self.pods[pod.labels.get("team")] += int(pod.labels.get("cost", "1"))

    def pod_removed(self, pod, row):
        self.pods[pod.labels.get("team")] -= int(pod.labels.get("cost", "1"))


class TwoPerTeam(f.FilterPlugin):
    indexes = (Count,)

    def filter(self, pod, cluster, nodes):
        if "team" in pod.labels and cluster.index(Count).pods[pod.labels["team"]] >= 2:
            yield f.Rejection(cluster.nodes, "team is full")


def team_pod(name, **fields):
    return make_pod(name, labels={"team": "a"}, **fields)


def test_an_index_counts_the_earlier_members_of_a_gang():
    harness = scene(make_node("n1"), *gang("g", 3, labels={"team": "a"}), plugins=[TwoPerTeam()], Coscheduling={})
    assert harness.run() == {}
    assert "needs 3 members, and 2 fit" in harness.pending["g-0"].message
    assert harness.cluster.index(Count).pods["a"] == 0


def test_an_index_counts_a_nominee_against_pods_that_it_outranks():
    harness = scene(make_node("n1", cpu=1), victim := make_pod("victim", cpu=1, node="n1"), plugins=[TwoPerTeam()])
    harness.add(team_pod("running", node="n1"), team_pod("nominee", cpu=1, priority=5))
    harness.run(victims_linger=True)
    assert harness.rejections(team_pod("low")) == {"n1": ["team is full"]}
    assert harness.rejections(team_pod("high", priority=9)) == {}
    harness.remove(victim)
    assert harness.run() == {"nominee": "n1"}
    assert harness.cluster.index(Count).pods["a"] == 2


def test_a_faulty_index_fails_only_its_readers_and_recovers():
    bad = make_pod("bad", node="n1", labels={"cost": "much"})
    harness = scene(make_node("n1"), bad, team_pod("reader"), make_pod("other"), plugins=[TwoPerTeam()])
    assert harness.run() == {"other": "n1"}
    assert "Count failed on pod default/bad" in harness.pending["reader"].message
    harness.remove(bad)
    harness.advance(11)
    assert harness.run() == {"reader": "n1"}


def test_an_undeclared_index_is_named():
    plugin = TwoPerTeam()
    plugin.indexes = ()
    assert "has Count in its `indexes`" in scene(make_node("n1"), plugins=[plugin]).verdict(team_pod("p")).message


class Nameless(f.Object):
    pass


class Undecodable(f.Object):
    resource = f.Resource("Thing", "example.com/v1", "things")
    spec: dict[str, int] | Counter


@pytest.mark.parametrize(
    ("attribute", "value", "problem"),
    [
        ("watches", (Nameless,), "each with a `resource"),
        ("watches", (f.Pod.resource,), "subclasses of Object"),
        ("watches", f.Claim, "must be a tuple of"),
        ("watches", (Undecodable,), "cannot be decoded"),
    ],
)
def test_a_wrong_declaration_is_refused_at_start(attribute, value, problem):
    plugin = TwoPerTeam()
    setattr(plugin, attribute, value)
    with pytest.raises(InputError, match=problem):
        Harness(plugin)


def test_a_plugin_may_use_the_names_of_declarations_for_its_own_data():
    class Own(f.NodeFilter, f.RefreshPlugin):
        indexes, permissions, gauges = {"rack": 1}, ["get pods"], None

        async def refresh(self, api): ...

        def check(self, pod, node):
            return None

    harness = scene(make_node("n1"), make_pod("p"), plugins=[Own()])
    assert harness.run() == {"p": "n1"}
    assert "get pods" not in engine_of(harness).profiles["berth"].permissions


def test_an_index_that_is_built_late_counts_no_pod_twice():
    class OnKnownNodes(f.Index):
        count = 0

        def pod_added(self, pod, row):
            self.count += bool(self.cluster.nodes[row])

        def node_changed(self, old, new, row):
            self.count += len(self.cluster.pods_on(new.name))

    plugin = TwoPerTeam()
    plugin.indexes = (Count, OnKnownNodes)
    harness = scene(make_pod("early", node="n1"), make_node("n1"), make_pod("late", node="n1"), plugins=[plugin])
    assert harness.cluster.index(OnKnownNodes).count == 2
    engine_of(harness).cache.indexes.drop_all()
    assert harness.cluster.index(OnKnownNodes).count == 2


class OneAtATime(f.FilterPlugin, f.ReservePlugin):
    wakes_on = f.Change.NODE_LABELS

    def filter(self, pod, cluster, nodes):
        if cluster.reserved("turn"):
            yield f.Rejection(cluster.nodes, "another pod is starting", resolvable=False)

    def reserve(self, pod, cluster, row):
        return {"turn": pod.name}


def test_a_pod_wakes_when_the_reservation_that_blocked_it_ends():
    harness = scene(make_node("n1"), make_pod("a"), plugins=[OneAtATime()])
    engine = engine_of(harness)
    engine.commit(unit := engine.next_unit(), engine.schedule(unit))
    harness.add(make_pod("b"))
    assert harness.run() == {}
    harness.add(make_pod("a", node="n1"))
    assert harness.run() == {"b": "n1"}


def test_a_reservation_ends_with_placement():
    harness = scene(make_node("n1"), make_pod("a"), make_pod("b"), plugins=[OneAtATime()])
    assert harness.run() == {"a": "n1", "b": "n1"}
    assert harness.cluster.reserved("turn") is None


@pytest.mark.parametrize("key", [("default", "db"), ("local",), "local"])
def test_a_plugins_reservation_is_not_taken_for_a_volumes(key):
    class Reserves(f.ReservePlugin):
        def reserve(self, pod, cluster, row):
            return {key: f.ClaimRef("default", "other") if len(key) == 1 else "gone"}

    storage = m.storage_class("slow"), m.claim("db", storage_class="slow"), m.volume("local", storage_class="slow")
    harness = scene(make_node("n1"), *storage, make_pod("a"), plugins=[Reserves()])
    engine = engine_of(harness)
    engine.commit(unit := engine.next_unit(), engine.schedule(unit))
    assert harness.cluster.reserved(key)
    (placement,) = engine.schedule([make_pod("b", claims=["db"])])
    assert list(placement.reserved) == [f.VolumeHold("local"), key]


class Caps(f.NodeFilter, f.RefreshPlugin):
    refresh_required = True
    closed = frozenset()

    async def refresh(self, api):
        self.closed = set((await api.get(f.Node.resource, "caps"))["closed"])

    def check(self, pod, node):
        return "closed" if node.name in self.closed else None


def test_required_data_holds_the_profile_and_new_data_wakes_pods():
    harness, api = scene(make_node("n1"), make_pod("p"), plugins=[Caps()]), AsyncMock()
    assert harness.run() == {}
    assert "waiting for the data of Caps" in harness.pending["p"].message
    api.get.return_value = {"closed": ["n1"]}
    harness.refresh(api)
    assert harness.run() == {}
    assert "1 closed" in harness.pending["p"].message
    api.get.return_value = {"closed": []}
    harness.refresh(api)
    assert harness.run() == {"p": "n1"}


def test_a_nominee_keeps_its_room_while_its_profile_waits_for_data():
    harness = scene(make_node("n1"), pod := changed(make_pod("p"), nominated_node="n1"), plugins=[Caps()])
    assert harness.run() == {}
    assert harness.cluster.nominated_node(pod) == "n1"


def test_the_harness_hides_a_kind_that_no_plugin_watches():
    harness = scene(*gang("g", 2))
    assert not harness.cluster.all(f.PodGroup)


def test_a_verdict_sees_the_rest_of_the_gang():
    harness = scene(make_node("n1"), *gang("g", 2)[:2], Coscheduling={})
    assert harness.verdict(member("g", 1)).node == "n1"


def test_a_plugins_exception_keeps_its_traceback():
    class Broken(f.NodeFilter):
        def check(self, pod, node):
            return node.labels["rack"]

    harness = scene(make_node("n1"), make_pod("p"), plugins=[Broken()])
    harness.run()
    with pytest.raises(KeyError) as raised:
        raise harness.errors[0]
    assert raised.traceback[-1].name == "check"


@pytest.mark.parametrize("labels", [{}, {"team": "a"}, f.Selector.of({"team": "a"})])
def test_a_pod_selector_takes_a_dict_and_a_list(labels):
    harness = scene(team_pod("p", node="n1"), team_pod("q", node="n1", namespace="other"))
    assert [pod.name for pod in harness.cluster.pods(f.PodSelector(labels, ["default"]))] == ["p"]


def test_storage_answers_without_the_volume_plugins():
    class Reader(f.NodeFilter):
        watches = (f.Claim, f.Volume)

        def check(self, pod, node):
            return None

    off = ["VolumeBinding", "VolumeZone", "VolumeRestrictions", "NodeVolumeLimits"]
    harness = Harness(Reader(), config=config(without=off))
    harness.add(make_node("n1"), m.volume("v", claim="c"), m.claim("c", volume="v"))
    harness.add(make_pod("p", node="n1", claims=["c"]))
    assert harness.cluster.storage.attached(m.DRIVER)[harness.cluster.row("n1")] == 1


@pytest.mark.parametrize(("failures", "placed"), [(1, {"small": "n1"}), (100, {})], ids=["once", "always"])
def test_a_change_that_raises_leaves_the_cache_whole(monkeypatch, failures, placed):
    harness = scene(make_node("n1", cpu=4), make_pod("old", cpu=3, node="n1"), make_pod("small", cpu=2))
    assert harness.run() == {}
    charge, left = PodIndex._charge, [failures]

    def faulty(self, pod, row, sign):
        if pod.requests.amounts.get("cpu") == 1000 and left[0]:
            left[0] -= 1
            raise MemoryError
        charge(self, pod, row, sign)

    monkeypatch.setattr(PodIndex, "_charge", faulty)
    harness.add(changed(find(harness, "old"), requests=make_pod("shrunk", cpu=1).requests))
    assert harness.run() == placed
    harness.remove(make_pod("old"))
    harness.run()
    assert harness.cluster.requested("cpu").sum() == 2000
