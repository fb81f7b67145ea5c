"""`python -m tests.soak`: two replicas under churn and random faults. Exits 1 on a violation or on memory growth."""

import argparse
import asyncio
import itertools
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import psutil
import structlog

from scheduler.kube.client import ApiError, Client, KubeError, load_credentials
from scheduler.model.resource import NAMESPACES
from scheduler.sandbox import manifests as m
from scheduler.sandbox.admin import Admin
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.kubelet import Kubelet
from tests.soak.costly_scenes import COSTLY_SCENES
from tests.soak.device_scenes import DEVICE_SCENES
from tests.soak.faults import Faults, Replica
from tests.soak.scenes import SCENES, Stage
from tests.support.audit import Audit
from tests.support.daemon import pod_group_definition, profile
from tests.support.proxy import Proxy
from tests.support.webhook import SlowWebhook

MAX_GROWTH = 0.05
# The recorder remembers a warning for 6 minutes, so memory is not level before that.
WARM_UP_SECONDS = 7 * 60
SAMPLE_SECONDS = 2
# Memory swings with the number of open connections, so the medians of two minutes are compared.
SAMPLES_COMPARED = 60
SECONDS_BETWEEN_SCENES = 1.0
SCENES_AT_ONCE = 16
CONFIG = {
    "leaderElection": {"leaseDuration": "8s", "renewDeadline": "5s", "retryPeriod": "1s"},
    "profiles": [profile("Coscheduling", "CrossNodePreemption")],
}
TROUBLE = ("Traceback", "internal error", "failed to apply a change")


class PatientAdmin(Admin):
    """Carries on across restarts of the API server."""

    async def _send(self, method, target, **options):
        repeated = False
        while True:
            try:
                return await super()._send(method, target, **options)
            except KubeError as error:
                status = error.status if isinstance(error, ApiError) else None
                if repeated and (method, status) == ("POST", 409):
                    return await self.get(target)
                if status and not error.transient:
                    raise
            repeated = True
            await asyncio.sleep(0.5)

    async def list(self, resource, **options):
        while True:
            try:
                return await super().list(resource, **options)
            except KubeError as error:
                if isinstance(error, ApiError) and not error.transient:
                    raise
            await asyncio.sleep(0.5)

    async def finalize(self, namespace):
        """The namespace controller's last step. That controller would cost more than the rest together."""
        while found := await self.find(namespace):
            try:
                name = found["metadata"]["name"]
                await self.client.request(
                    "PUT", NAMESPACES, name=name, subresource="finalize", body=found | {"spec": {}}
                )
            except KubeError:
                await asyncio.sleep(0.5)


class Soak:
    def __init__(self, admin, audit, webhook, replicas, seed):
        self._admin, self._audit, self._webhook, self._replicas, self._seed = admin, audit, webhook, replicas, seed
        self._began = time.monotonic()
        self.scenes, self.faults = Counter(), Counter()
        self.evictions = 0
        self.memory = [[] for _ in replicas]
        """For each replica, pairs of the run's age and the resident bytes."""

    def age(self):
        return time.monotonic() - self._began

    async def churn(self, seconds, repertoire):
        """Plays the repertoire again and again, shuffled. Returns when the last scene has ended."""
        random, room = Random(self._seed), asyncio.Semaphore(SCENES_AT_ONCE)
        async with asyncio.TaskGroup() as scenes:
            rounds = (random.sample(repertoire, len(repertoire)) for _ in itertools.count())
            for number, scene in enumerate(itertools.chain.from_iterable(rounds)):
                await room.acquire()
                if self.age() > seconds or self._audit.violations:
                    return
                stage = Stage(f"s{number}", self._admin, self._audit, self._webhook, Random(random.random()))
                scenes.create_task(self._play(stage, scene)).add_done_callback(lambda _: room.release())
                await asyncio.sleep(random.expovariate(1 / SECONDS_BETWEEN_SCENES))

    async def _play(self, stage, scene):
        try:
            await stage.play(scene)
        except AssertionError as error:
            self._audit.violations.append(f"{stage.name} ({scene.__name__}): {error}\n{stage.describe()}")
        self.scenes[scene.__name__] += 1
        self.evictions += self._audit.evictions.pop(stage.name, 0)

    async def inject_faults(self, faults, fault_log):
        random = Random(self._seed)
        while True:
            for fault in faults.shuffled():
                await asyncio.sleep(random.uniform(2, 8))
                print(time.strftime("%H:%M:%S", time.gmtime()), fault.__name__, file=fault_log, flush=True)
                self.faults[fault.__name__] += 1
                await fault()

    async def measure(self):
        for tick in itertools.count():
            for replica, samples in zip(self._replicas, self.memory, strict=True):
                if replica.daemon.running:
                    samples.append((self.age(), psutil.Process(replica.daemon.pid).memory_info().rss))
                elif (text := f"a replica exited with {replica.daemon.exit_code}") not in self._audit.violations:
                    self._audit.violations.append(text)
            if tick % (60 // SAMPLE_SECONDS) == 0:
                sizes = " and ".join(f"{samples[-1][1] / 2**20:.1f}" for samples in self.memory)
                counts = f"{self._audit.bindings} bindings, {self.faults.total()} faults"
                print(f"{self.age() / 60:4.0f} min: {counts}, {sizes} MiB", flush=True)
            await asyncio.sleep(SAMPLE_SECONDS)

    def report(self):
        """Prints the figures, and returns the violations."""
        violations = list(self._audit.violations)
        print(f"seed {self._seed}, {self.age() / 60:.1f} minutes")
        print(f"{self._audit.bindings} bindings, {self.evictions} evictions")
        for title, counts in (("scenes", self.scenes), ("faults", self.faults)):
            print(f"{counts.total()} {title}: " + ", ".join(f"{name} {n}" for name, n in sorted(counts.items())))
        for number, (replica, samples) in enumerate(zip(self._replicas, self.memory, strict=True), 1):
            log = replica.daemon.output()
            violations += [f'replica {number} logged "{text}"' for text in TROUBLE if text in log]
            work = f"replica {number}: {log.count('] scheduling ')} terms, {log.count('] bound ')} bindings"
            sizes = [size for age, size in samples if age >= WARM_UP_SECONDS]
            if len(sizes) < 2 * SAMPLES_COMPARED:
                print(f"{work}; memory not checked, since warm-up takes {WARM_UP_SECONDS // 60} minutes")
                continue
            warm, last = statistics.median(sizes[:SAMPLES_COMPARED]), statistics.median(sizes[-SAMPLES_COMPARED:])
            growth = last / warm - 1
            print(f"{work}; {warm / 2**20:.1f} MiB after warm-up, {last / 2**20:.1f} MiB at the end ({growth:+.1%})")
            if growth >= MAX_GROWTH:
                violations.append(f"replica {number} grew by {growth:.1%}, and {MAX_GROWTH:.0%} is too much")
        return violations


async def soak(*, minutes, seed, repertoire, directory):
    async with AsyncExitStack() as stack:
        plane = await stack.enter_async_context(ControlPlane(apiserver_args=["--event-ttl=2m"]))
        client = await stack.enter_async_context(Client(await load_credentials(plane.kubeconfig)))
        admin, audit = PatientAdmin(client), Audit(client)
        await admin.create_all([pod_group_definition(), m.priority_class("high", 100)])
        webhook = await stack.enter_async_context(SlowWebhook(plane))
        await admin.create(webhook.configuration("pods/binding"))
        plane.start_controller_manager(["persistentvolume-binder-controller", "resourceclaim-controller"])

        def start_replica(proxy):
            daemon = Berth(proxy.kubeconfig, directory, config=CONFIG)
            stack.callback(daemon.stop)
            return daemon

        proxies = [await stack.enter_async_context(Proxy(plane, record=False)) for _ in range(2)]
        replicas = [Replica(start_replica(proxy), proxy) for proxy in proxies]
        for replica in replicas:
            await replica.daemon.ready()
        run = Soak(admin, audit, webhook, replicas, seed)
        faults = Faults(plane, replicas, Random(seed), start_replica=start_replica)
        fault_log = stack.enter_context((directory / "faults.log").open("w"))
        kubelet = Kubelet(client, termination_seconds=1)
        async with asyncio.TaskGroup() as tasks:
            works = (audit.run(), kubelet.run(), run.measure(), run.inject_faults(faults, fault_log))
            background = [tasks.create_task(work) for work in works]
            await run.churn(minutes * 60, repertoire)
            for task in background:
                task.cancel()
        return run.report()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of scenes and faults, not their timing")
    repertoire = (SCENES + DEVICE_SCENES) * 3 + COSTLY_SCENES
    parser.add_argument(
        "--scenes", nargs="+", choices=sorted({each.__name__ for each in repertoire}), help="only these"
    )
    options = parser.parse_args()
    chosen = [each for each in repertoire if not options.scenes or each.__name__ in options.scenes]
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    directory = Path(tempfile.mkdtemp(prefix="berth-soak-"))
    violations = asyncio.run(soak(minutes=options.minutes, seed=options.seed, repertoire=chosen, directory=directory))
    for violation in violations:
        print(f"VIOLATION: {violation}")
    if violations:
        sys.exit(f"The replicas' logs and the times of the faults are in {directory}")
    shutil.rmtree(directory)
    print("no violations")


if __name__ == "__main__":
    main()
