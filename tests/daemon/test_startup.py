"""What the daemon makes of its settings and of the cluster that it finds."""

import signal
import socket
import time

from scheduler.sandbox import manifests as m
from tests.support.daemon import bound, exit_code, logged, pending

GPU = "example.com/gpu"


async def test_a_pod_larger_than_its_shrunken_node_still_counts(admin, berth):
    await admin.create_all([m.node("n1", resources={GPU: 3}), big := m.pod("big", requests={GPU: 4}, node="n1")])
    small = await admin.create(m.pod("small", requests={GPU: 1}))
    await berth()

    await pending(admin, small, f"Insufficient {GPU}")
    await admin.delete(big)
    await bound(admin, small)


async def test_only_needed_kinds_are_watched_and_a_newer_server_gets_a_warning(admin, berth, proxy):
    proxy.on("GET", "^/version$").rewrite(lambda version: version.update(minor="99+", gitVersion="v1.99.0"))
    enabled = [{"name": name} for name in ("PrioritySort", "NodeResourcesFit", "DefaultBinder")]
    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": enabled, "disabled": [{"name": "*"}]}}}]}
    daemon = await berth(kubeconfig=proxy.kubeconfig, config=config)

    await logged(daemon, "v1.99.0")
    assert "the API server is newer" in daemon.output()
    assert {request.path for request in proxy.seen("GET|WATCH", "^/api")} == {"/api/v1/pods", "/api/v1/nodes"}
    daemon.send_signal(signal.SIGINT)
    assert await exit_code(daemon) == 0


async def test_qps_is_honoured(admin, berth, proxy, audit):
    await admin.create_all(m.pod(f"p{i}") for i in range(30))
    config = {"clientConnection": {"qps": 20, "burst": 1}}
    await berth(kubeconfig=proxy.kubeconfig, config=config)
    # No Binding can leave before the node exists, so a slow machine only makes the bound below easier to meet.
    start = time.monotonic()
    await admin.create(m.node("n1"))
    await audit.passes()

    bindings = proxy.seen("POST", "/binding$")
    assert len(bindings) == 30
    assert all(request.at - start >= earlier / 20 for earlier, request in enumerate(bindings))


async def test_a_port_in_use_is_reported_without_a_traceback(berth):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        daemon = berth.start(args=["--listen", address])
        assert await exit_code(daemon) == 1
    assert f"cannot listen on {address}: Address already in use" in daemon.output()
    assert "Traceback" not in daemon.output()
