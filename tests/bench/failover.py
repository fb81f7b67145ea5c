"""How long no pod is bound when the leader goes, beside 150,000 running pods."""

import signal
import time
from contextlib import ExitStack
from functools import partial

from tests.bench import workloads
from tests.bench.clusters import fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender, until_ready, watch_pending
from tests.bench.figures import take_turns, with_range
from tests.support.waiting import eventually

HEADING = ("Beside 150,000 pods", "Until a standby binds a pod, s")
_ENDINGS = {"the leader gets SIGTERM": signal.SIGTERM, "the leader is killed": signal.SIGKILL}


class _Replicas(ExitStack):
    """After each failover the standby is the leader, and a new standby joins it."""

    def __init__(self, plane):
        super().__init__()
        self._plane = plane
        self.leader = None

    async def start(self):
        replica = self.enter_context(contender("Berth", self._plane, leader_election=True))
        await until_ready(replica)
        await until_quiet(replica, self._plane.apiserver)
        return replica


async def _measure(replicas, admin, pending, ending):
    leader, replicas.leader = replicas.leader, await replicas.start()
    began, bound = time.monotonic(), len(pending.bound_at)
    leader.send_signal(_ENDINGS[ending])
    await eventually(lambda: not leader.running, timeout=60)
    await admin.create(workloads.pod(f"pod-{bound}"))
    return (await pending.until_bound(bound + 1, replicas.leader) - began,)


async def rows(runs):
    saved = await snapshot((workloads.nodes, workloads.running))
    async with fresh_plane(saved) as plane, plane.admin() as admin, watch_pending(admin) as pending:
        with _Replicas(plane) as replicas:
            replicas.leader = await replicas.start()
            results = await take_turns(_ENDINGS, partial(_measure, replicas, admin, pending), runs)
    for ending, found in results.items():
        yield ending, with_range([seconds for (seconds,) in found], ".1f")
