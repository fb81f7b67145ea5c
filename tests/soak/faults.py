"""The faults, one at a time. Each ends by itself. The two replicas are never killed, since their memory is measured."""

import asyncio
import signal
from contextlib import suppress
from typing import NamedTuple

from scheduler.sandbox.berth import Berth
from tests.support.proxy import Proxy

WRITES = "POST|PATCH|DELETE"


class Replica(NamedTuple):
    daemon: Berth
    proxy: Proxy


class Faults:
    def __init__(self, plane, replicas, random, *, start_replica):
        self._plane = plane
        self._replicas = replicas
        self._random = random
        self._start_replica = start_replica

    def shuffled(self):
        """Every fault, the mild ones several times, shuffled."""
        mild = [self.lost_replies, self.lost_requests, self.throttling, self.server_errors, self.unauthorized]
        mild += [self.refused_bindings, self.cut_watches, self.expired_watches, self.delayed_watches]
        mild += [self.slow_relist]
        severe = [self.silent_watch, self.failed_renewals, self.frozen_leader, self.killed_leader, self.server_restart]
        faults = mild * 2 + severe
        self._random.shuffle(faults)
        return faults

    async def _for_a_while(self, effect, method=".*", path="", *, share=0.5):
        rules = [
            effect(replica.proxy.on(method, path, where=lambda request: self._random.random() < share))
            for replica in self._replicas
        ]
        await asyncio.sleep(self._random.uniform(1, 4))
        for rule in rules:
            rule.release()

    async def _leader(self):
        while True:
            for replica in self._replicas:
                if await _leads(replica.daemon):
                    return replica
            await asyncio.sleep(0.5)

    async def lost_replies(self):
        await self._for_a_while(lambda rule: rule.drop_reply(), f"{WRITES}|PUT")

    async def lost_requests(self):
        await self._for_a_while(lambda rule: rule.drop_request())

    async def throttling(self):
        await self._for_a_while(lambda rule: rule.answer(429, retry_after=1))

    async def server_errors(self):
        status, stored = self._random.choice([500, 502, 503, 504]), self._random.random() < 0.5
        await self._for_a_while(lambda rule: rule.answer(status, after_forwarding=stored), f"{WRITES}|GET")

    async def unauthorized(self):
        await self._for_a_while(lambda rule: rule.answer(401), share=1)

    async def refused_bindings(self):
        await self._for_a_while(lambda rule: rule.answer(422), "POST", "/binding$")

    async def cut_watches(self):
        for replica in self._replicas:
            replica.proxy.cut_watches()

    async def expired_watches(self):
        await asyncio.gather(self._for_a_while(lambda rule: rule.answer(410), "WATCH", share=1), self.cut_watches())

    async def slow_relist(self):
        """The leader's watches end in good order, so that a 410 is its only warning, and the lists then take long."""
        proxy, kind = (await self._leader()).proxy, self._random.choice(["/pods$", "/nodes$"])
        rules = [proxy.on("WATCH", kind).answer(410), proxy.on("GET", kind).hold_reply()]
        proxy.end_watches(kind)
        await asyncio.sleep(self._random.uniform(2, 6))
        for rule in rules:
            rule.release()

    def _some_kind(self):
        return self._random.choice(["/pods$", "/nodes$", "/persistentvolume", "/podgroups$", ""])

    async def delayed_watches(self):
        proxy = (await self._leader()).proxy
        proxy.silence_watches(self._some_kind())
        await asyncio.sleep(self._random.uniform(1, 5))
        proxy.resume_watches()

    async def silent_watch(self):
        """Nothing ends it but the replica's own deadline."""
        proxy, kind = (await self._leader()).proxy, self._some_kind()
        silenced = set(proxy.watches(kind))
        proxy.silence_watches(kind)
        while any(not watch.transport.is_closing() for watch in silenced.intersection(proxy.watches())):
            await asyncio.sleep(0.5)
        proxy.resume_watches()

    async def failed_renewals(self):
        leader = await self._leader()
        rule = leader.proxy.on(path="/leases/").drop_request()
        while await _leads(leader.daemon):
            await asyncio.sleep(0.5)
        await self._leader()
        rule.release()

    async def frozen_leader(self):
        daemon = (await self._leader()).daemon
        daemon.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._random.uniform(2, 15))
        daemon.send_signal(signal.SIGCONT)

    async def killed_leader(self):
        """A third replica is made the leader, and killed while it binds."""
        async with Proxy(self._plane, record=False) as proxy:
            third = self._start_replica(proxy)
            await third.ready()
            rules = [replica.proxy.on(path="/leases/").drop_request() for replica in self._replicas]
            while not await _leads(third):
                await asyncio.sleep(0.5)
            binding = proxy.on("POST", "/binding$", skip=self._random.randrange(10)).hold_reply()
            with suppress(TimeoutError):
                async with asyncio.timeout(15):
                    while not binding.hits:
                        await asyncio.sleep(0.01)
            third.stop()
            for rule in (binding, *rules):
                rule.release()

    async def server_restart(self):
        await self._plane.restart_apiserver()


async def _leads(daemon):
    _, text = await daemon.get("/metrics")
    return 'leader_election_master_status{name="berth"} 1' in text
