"""Nothing is decided or sent while the cache is known to be behind."""

from scheduler.sandbox import manifests as m
from tests.support.daemon import SAMPLE_PLUGINS, bound, metric, pending, profile, reaches, until


def is_main(request):
    return "phase!=" in request.query.get("fieldSelector", "")


async def test_a_410_stops_the_loop_the_tasks_under_way_and_the_plugins(admin, berth, proxy, audit, priorities):
    def on(node):
        return {"nodeSelector": {m.HOSTNAME: node}}

    await admin.create_all(m.node(name, cpu=1) for name in ("scratch", "taken", "freed", "retried"))
    victim = await admin.create(m.pod("victim", cpu=1, node="freed"))
    waiting = await admin.create(m.pod("waiting", cpu=1, nodeSelector={"late": "yes"}))
    config = {"profiles": [profile("Turnstile")]}
    daemon = await berth(kubeconfig=proxy.kubeconfig, config=config, args=SAMPLE_PLUGINS)
    await pending(admin, waiting)

    # A Binding that is being repeated, and an eviction that is one write short of its deletion.
    throttled = proxy.on("POST", "/binding$").answer(429)
    marking = proxy.on("PATCH", "/victim/status$").hold()
    retried = await admin.create(m.pod("retried", cpu=1, **on("retried")))
    await admin.create(m.pod("urgent", cpu=1, priority_class="high", **on("freed")))
    await until(lambda: throttled.hits and marking.hits and any(is_main(w.request) for w in proxy.watches("/pods$")))

    # The server ends the watch in good order, so the 410 is the only sign that anything is wrong.
    proxy.on("WATCH", "/pods$", times=1, where=is_main).answer(410)
    listing = proxy.on("GET", "^/api/v1/pods$", where=is_main).hold()
    proxy.end_watches("/pods$")
    await until(lambda: listing.hits)
    await admin.create_all(m.pod(f"unseen-{node}", cpu=1, node=node) for node in ("taken", "retried"))
    await admin.patch(m.node("taken"), {"metadata": {"labels": {"late": "yes"}}})
    await reaches(daemon, "sample_held_back", 3)
    mark = len(proxy.requests)
    throttled.release()
    marking.release()
    await reaches(daemon, "sample_held_back", await metric(daemon, "sample_held_back") + 20)
    assert not [each.path for each in proxy.requests[mark:] if each.matches("POST|PATCH|DELETE", "^/api/v1/")]
    assert (await daemon.get("/readyz"))[0] == 200

    await admin.delete(victim)
    listing.release()
    await pending(admin, waiting, "Insufficient cpu")
    await pending(admin, retried, "Insufficient cpu")
    assert await bound(admin, m.pod("urgent")) == "freed"
    assert not proxy.seen("DELETE")
    assert {each.query["timeout"] for each in proxy.seen("PATCH", "/scratch/status$")} == {"5000ms"}
