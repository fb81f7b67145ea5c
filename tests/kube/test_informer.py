import asyncio
import json
import shutil
import signal
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from scheduler.kube.access import Permission
from scheduler.kube.informer import Informer
from scheduler.kube.listing import list_all
from scheduler.model.resource import PODS, Resource
from scheduler.sandbox import manifests as m
from scheduler.sandbox.control_plane import ControlPlane
from tests.support.accounts import account_token, grant
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, running

BAD = {"metadata": {"labels": {"bad": "yes"}}}


def decode(raw):
    meta = json.loads(bytes(raw))["metadata"]
    if "bad" in meta.get("labels", {}):
        raise ValueError("bad label")
    return SimpleNamespace(
        uid=meta["uid"], namespace=meta["namespace"], name=meta["name"], resource_version=meta["resourceVersion"]
    )


class Mirror:
    """An informer's caller and observer."""

    def __init__(self):
        self.objects, self.calls, self.counts = {}, [], Counter()

    def update(self, item):
        self.calls.append(f"+{item.name}")
        if item.name == "poison":
            raise RuntimeError("a bug")
        self.objects[item.uid] = item

    def delete(self, item):
        self.calls.append(f"-{item.name}")
        self.objects.pop(item.uid, None)

    def listed(self, resource, seconds):
        self.counts["lists"] += 1

    def watch_restarted(self, resource):
        self.counts["restarts"] += 1

    def event(self, resource, kind):
        self.counts[kind] += 1

    def undecodable(self, resource):
        self.counts["undecodable"] += 1

    def names(self):
        return sorted(item.name for item in self.objects.values())

    async def holds(self, *names):
        await eventually(lambda: self.names() == sorted(names))


@asynccontextmanager
async def following(client, resource=PODS, *, synced=True, **options):
    mirror = Mirror()
    callbacks = {"on_update": mirror.update, "on_delete": mirror.delete, "known": mirror.objects.values}
    mirror.informer = Informer(client, resource, decode=decode, observer=mirror, **callbacks, **options)
    async with running(mirror.informer.run()):
        if synced:
            await eventually(mirror.informer.synced.is_set)
        yield mirror


@pytest.fixture
async def proxied(proxy, connect):
    return await connect(proxy.kubeconfig)


async def test_it_lists_in_pages_then_follows_changes(admin, proxy, proxied):
    pods = await admin.create_all(m.pod(name) for name in "abcde")

    async with following(proxied, page_size=2) as mirror:
        assert mirror.names() == list("abcde")
        await admin.patch(pods[0], {"metadata": {"annotations": {"large": "x" * 200_000}}})
        await admin.delete(pods[1])
        await admin.create(m.pod("f"))
        await mirror.holds(*"acdef")

    assert mirror.calls[5] == "+a"
    assert [request.query["limit"] for request in proxy.seen("GET")] == ["2", "4"]
    assert [mirror.counts[what] for what in ("lists", "ADDED", "DELETED")] == [1, 1, 1]


async def test_an_object_that_stops_matching_the_selector_is_deleted(admin, client):
    await admin.create_all([m.pod("a"), m.pod("b"), m.pod("placed", node="n")])
    selected = [decode(raw).name async for raw in list_all(client, PODS, field_selector="spec.nodeName=", page_size=1)]
    assert selected == ["a", "b"]

    async with following(client, field_selector="spec.nodeName=") as mirror:
        await admin.bind(m.pod("a"), "n")
        await mirror.holds("b")


async def test_a_cut_watch_resumes_without_a_list(admin, proxy, proxied):
    async with following(proxied) as mirror:
        await admin.create(m.pod("a"))
        await mirror.holds("a")
        proxy.silence_watches()
        await admin.create(m.pod("b"))
        proxy.cut_watches()
        await mirror.holds("a", "b")

    assert mirror.calls == ["+a", "+b"]
    assert mirror.counts["lists"] == 1
    assert mirror.informer.problem is None


async def test_a_silent_watch_is_given_up(admin, proxy, proxied):
    async with following(proxied, watch_seconds=1) as mirror:
        await eventually(proxy.watches)
        proxy.silence_watches()
        await admin.create(m.pod("a"))
        await mirror.holds("a")

    assert mirror.counts["lists"] == 1


async def test_bookmarks_move_the_point_of_resumption(admin, proxy, proxied):
    async with following(proxied, field_selector="metadata.name=other", watch_seconds=4):
        version = int((await admin.create(m.pod("unselected")))["metadata"]["resourceVersion"])
        await eventually(lambda: any(int(watch.query["resourceVersion"]) >= version for watch in proxy.seen("WATCH")))

    assert len(proxy.seen("GET")) == 1


async def test_after_a_410_what_was_missed_is_found(admin, proxy, proxied):
    _, changed, gone, reborn = await admin.create_all(m.pod(name) for name in ("same", "changed", "gone", "reborn"))
    async with following(proxied) as mirror:
        await eventually(proxy.watches)
        proxy.silence_watches()
        await admin.patch(changed, {"metadata": {"labels": {"a": "b"}}})
        await admin.delete_all([gone, reborn])
        await admin.create(m.pod("reborn"))
        mirror.calls.clear()

        proxy.on("WATCH", times=1).answer(410)
        proxy.cut_watches()
        await eventually(lambda: mirror.counts["lists"] == 2)

    assert mirror.calls == ["+changed", "-reborn", "+reborn", "-gone"]


async def test_it_is_behind_until_it_has_what_changed_during_a_long_list(admin, proxy, proxied, monkeypatch):
    monkeypatch.setattr("scheduler.kube.informer._LONG_LIST_SECONDS", 0)
    monkeypatch.setattr("scheduler.kube.informer._CAUGHT_UP_SECONDS", 600)
    listing, watching = proxy.on("GET", times=1).hold_reply(), proxy.on("WATCH").hold()
    async with following(proxied, synced=False) as mirror:
        await eventually(lambda: proxy.requests and proxy.requests[0].status)
        await admin.create(m.pod("late"))
        listing.release()
        await eventually(lambda: watching.hits)
        assert mirror.informer.behind

        watching.release()
        await mirror.holds("late")
        await admin.create(m.pod("later"))
        await eventually(lambda: not mirror.informer.behind)


async def test_it_is_behind_while_its_watches_end_at_once_with_nothing(admin, proxy, proxied, monkeypatch):
    monkeypatch.setattr("scheduler.kube.informer._HEALTHY_WATCH_SECONDS", 600)
    async with following(proxied) as mirror:
        await eventually(proxy.watches)
        watching = proxy.on("WATCH").hold()
        proxy.end_watches()
        await eventually(lambda: watching.hits)
        assert mirror.informer.behind
        assert "ended at once" in mirror.informer.problem

        watching.release()
        await eventually(lambda: not mirror.informer.behind)
    assert mirror.counts["lists"] == 1


async def test_an_expired_continue_token_restarts_the_list(admin, proxy, proxied):
    await admin.create_all(m.pod(name) for name in "abc")
    expired = proxy.on("GET", times=1, where=lambda request: "continue" in request.query).answer(410)

    async with following(proxied, page_size=2) as mirror:
        assert (mirror.calls, expired.hits) == (["+a", "+b", "+c"], 1)


async def test_a_list_that_fails_half_way_deletes_nothing(admin, proxy, proxied):
    await admin.create_all(m.pod(name) for name in "abc")
    async with following(proxied, page_size=2) as mirror:
        proxy.on("GET", times=2, where=lambda request: "continue" in request.query).answer(503)
        await mirror.informer.request_list().wait()

    assert mirror.calls == ["+a", "+b", "+c"]


@pytest.mark.parametrize("status", [401, 429, 500, 504])
async def test_refusals_are_outlasted(admin, proxy, proxied, status):
    proxy.on("GET", times=1).answer(status)
    refused = proxy.on("WATCH", times=1).answer(status)

    async with following(proxied) as mirror:
        await eventually(lambda: refused.hits and proxy.watches())
        await admin.create(m.pod("a"))
        await mirror.holds("a")
        assert mirror.informer.problem is None


async def test_relist_catches_up_with_a_watch_that_lags(admin, proxy, proxied):
    async with following(proxied) as mirror:
        await eventually(proxy.watches)
        proxy.silence_watches()
        await admin.create(m.pod("a"))

        await asyncio.gather(mirror.informer.request_list().wait(), mirror.informer.request_list().wait())

        assert mirror.names() == ["a"]
        await admin.create(m.pod("b"))
        await mirror.holds("a", "b")


async def test_relist_is_not_satisfied_by_a_list_that_began_earlier(admin, proxy, proxied):
    held = proxy.on("GET", times=1).hold_reply()
    async with following(proxied, synced=False) as mirror:
        await eventually(lambda: proxy.requests and proxy.requests[0].status)
        await admin.create(m.pod("late"))
        proxy.on("WATCH").hold()

        asyncio.get_running_loop().call_soon(held.release)
        await mirror.informer.request_list().wait()

        assert mirror.names() == ["late"]


async def test_bad_objects_are_skipped_and_their_deletion_is_honoured(admin, client):
    await admin.create_all([m.pod("listed-bad", labels={"bad": "yes"}), m.pod("poison"), m.pod("turns-bad")])

    with capture_logs() as logs:
        async with following(client) as mirror:
            await admin.patch(m.pod("turns-bad"), BAD)
            await admin.create(m.pod("good"))
            await mirror.holds("good", "turns-bad")
            await mirror.informer.request_list().wait()
            assert mirror.names() == ["good", "turns-bad"]

            await admin.delete(m.pod("turns-bad"))
            await mirror.holds("good")

    assert sorted(entry["name"] for entry in logs) == ["listed-bad", "poison", "turns-bad"]
    assert mirror.counts["undecodable"] >= 4


async def test_an_object_nested_thousands_deep_is_watched_and_listed(plane, connect):
    client = await connect(plane.kubeconfig)
    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "DEEP"}
    pod = json.dumps(m.pod("deep", metadata={"managedFields": [entry]}))
    pod = pod.replace('"DEEP"', '{"f:a":' * 3000 + "{}" + "}" * 3000)

    async with following(client) as watching:
        try:
            await client.request("POST", PODS, namespace="default", body=pod.encode())
            await watching.holds("deep")
            async with following(client) as listing:
                assert listing.names() == ["deep"]
        finally:
            await client.request("DELETE", PODS, namespace="default", name="deep")
        await watching.holds()


async def test_an_event_without_an_identity_causes_a_list(admin, proxy, proxied):
    proxy.on("WATCH", times=1).rewrite(lambda pod: pod.pop("metadata"))

    async with following(proxied) as mirror:
        await admin.create(m.pod("a"))
        await mirror.holds("a")
        await eventually(lambda: mirror.counts["lists"] == 2)


async def test_missing_permissions_are_named_once_and_may_be_granted_later(plane, admin, proxy, connect):
    client = await connect(proxy.kubeconfig_for(token=await account_token(admin, "blind")))

    with capture_logs() as logs:
        async with following(client, synced=False) as mirror:
            await eventually(lambda: len(proxy.requests) >= 3)
            assert (mirror.informer.problem, len(logs)) == ("cannot list pods: forbidden by RBAC", 1)
            assert not mirror.informer.synced.is_set()

            await grant(plane, admin, "blind", Permission("list", PODS))
            await eventually(lambda: mirror.informer.problem == "cannot watch pods: forbidden by RBAC")

            await grant(plane, admin, "blind", Permission("watch", PODS))
            await eventually(lambda: mirror.informer.problem is None)


async def test_a_missing_crd_is_named_and_may_be_installed_later(admin, client):
    widgets = Resource("Widget", "example.com/v1", "widgets")
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"kind": "Widget", "plural": "widgets"}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(widgets)},
        "spec": {"group": widgets.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }

    async with following(client, widgets, synced=False) as mirror:
        assert "CRD" in await eventually(lambda: mirror.informer.problem)
        assert mirror.informer.problem_status == 404
        await admin.create(definition)
        await admin.create(m.reference(widgets, "w"))
        await mirror.holds("w")


async def test_a_server_restored_from_a_backup_is_noticed(connect, tmp_path):
    async with ControlPlane(data_dir=tmp_path / "live") as live, live.admin() as admin, Proxy(live) as proxy:
        await admin.create(m.pod("old"))
        await eventually(lambda: b"/registry/pods/default/old" in (tmp_path / "live/member/snap/db").read_bytes())
        live.etcd.send_signal(signal.SIGSTOP)
        shutil.copytree(tmp_path / "live", tmp_path / "backup")
        live.etcd.send_signal(signal.SIGCONT)
        for index in range(100):
            await admin.patch(m.pod("old"), {"metadata": {"labels": {"index": str(index)}}})
        await admin.create(m.pod("lost"))

        async with following(await connect(proxy.kubeconfig)) as mirror:
            await eventually(proxy.watches)
            # The informer sees no outage: its one connection breaks, and the next reaches the restored server.
            async with ControlPlane(data_dir=tmp_path / "backup") as restored:
                proxy.redirect(restored)
                proxy.cut_watches()
                await mirror.holds("old")
