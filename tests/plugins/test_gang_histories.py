"""Random histories of many Jobs, with failures, deletions, preemption, late watches and restarts."""

from random import Random

import pytest

from scheduler.framework import Pod
from scheduler.plugins.coscheduling.members import FinishedMember
from scheduler.plugins.gangs import controller
from scheduler.testing import make_node
from tests.support.jobs import JobCluster, is_active, phase
from tests.support.scenes import pod_group

TIMEOUT = 20


class History:
    """With `lockstep`, a member succeeds only while its gang is whole, and `evictPartialGangs` ends deadlocks."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.lockstep = bool(seed % 2)
        nodes = [make_node(f"n{number}", cpu=2) for number in range(4)]
        self.cluster = JobCluster(nodes, evictPartialGangs=self.lockstep)
        self.cluster.on_evict = self.check_eviction
        self.minimum = {f"g{number}": random.randint(2, 4) for number in range(5)}
        self.latest = {}
        """The Job that uses each PodGroup now."""
        self.short_since = {}
        for name, minimum in self.minimum.items():
            self.cluster.add_group(pod_group(name, minimum, scheduleTimeoutSeconds=TIMEOUT))
            self.start_job(name)

    def start_job(self, group):
        random, name = self.random, f"{group}x{len(self.cluster.jobs)}"
        size = min(self.minimum[group] + random.randint(0, 1), 4)
        options = {"cpu": random.randint(1, 2), "priority": random.choice([0, 0, 10])}
        self.cluster.add_job(name, size, group=group, completions=size + random.randint(0, 3), **options)
        self.latest[group] = self.cluster.jobs[name]

    def is_whole(self, job):
        return len(self.cluster.placed(job.name)) + job.succeeded >= self.minimum[job.group]

    def unfinished(self):
        return [job for job in self.latest.values() if job.succeeded < job.completions]

    def schedule(self):
        cluster = self.cluster
        before = {job.name: cluster.placed(job.name) for job in self.latest.values()}
        bound = cluster.schedule()
        for job in self.latest.values():
            if new := [name for name in bound if name.startswith(f"{job.name}-")]:
                assert len(before[job.name]) + len(new) + job.succeeded >= self.minimum[job.group], job

    def note_short_gangs(self):
        for job in self.latest.values():
            if self.is_whole(job) or not self.cluster.placed(job.name):
                self.short_since.pop(job.name, None)
            else:
                self.short_since.setdefault(job.name, self.cluster.now)

    def check_eviction(self, pod):
        job = self.cluster.jobs[pod.controller.name]
        assert self.lockstep
        assert not self.is_whole(job)
        assert self.cluster.waiting(job.name)
        assert self.cluster.now - self.short_since[job.name] >= TIMEOUT

    def succeed(self, job, late=None):
        if (placed := self.cluster.placed(job.name)) and (self.is_whole(job) or not self.lockstep):
            self.cluster.end(*self.random.sample(placed, self.random.randint(1, len(placed))), late=late)

    def remove_terminating(self):
        self.cluster.delete(
            *(name for name, pod in self.cluster.pods.items() if "deletionTimestamp" in pod["metadata"])
        )

    def disturb(self):
        cluster, random = self.cluster, self.random
        job = random.choice(list(self.latest.values()))
        placed, late = cluster.placed(job.name), random.choice([None, Pod, FinishedMember])
        match random.choice(["succeed", "succeed", "fail", "delete", "terminate", "gone", "gone", "collect"]):
            case _ if job.succeeded == job.completions:
                if random.random() < 0.5:
                    cluster.delete(*(pod["metadata"]["name"] for pod in cluster.pods_of(job.name)))
                self.start_job(job.group)
            case "succeed":
                self.succeed(job, late)
            case "fail" if placed:
                cluster.end(*random.sample(placed, random.choice([1, 1, len(placed)])), phase="Failed", late=late)
            case "delete" if placed:
                cluster.delete(random.choice(placed))
            case "terminate" if placed:
                cluster.terminate(random.choice(placed))
            case "gone":
                self.remove_terminating()
            case "collect":
                ended = (pod for pod in cluster.pods_of(job.name) if phase(pod) in ("Succeeded", "Failed"))
                cluster.delete(*(pod["metadata"]["name"] for pod in ended))

    async def step(self, change, seconds):
        cluster = self.cluster
        change()
        self.note_short_gangs()
        self.schedule()
        for job in self.unfinished():
            if self.random.random() < 0.7:
                cluster.reconcile(job.name)
        self.schedule()
        cluster.catch_up()
        self.schedule()
        self.note_short_gangs()
        await cluster.settle()
        await cluster.settle(seconds)
        for job in self.latest.values():
            self.check_status(job)

    def check_status(self, job):
        cluster, minimum = self.cluster, self.minimum[job.group]
        pods = cluster.pods_of(job.name)
        placed, failed = len(cluster.placed(job.name)), sum(phase(pod) == "Failed" for pod in pods)
        if placed:
            phases = ["Running"] if self.is_whole(job) else ["Scheduling", "Unknown"]
        elif any(is_active(pod) or phase(pod) == "Running" for pod in pods):
            phases = ["Pending"]
        else:
            phases = ["Finished" if job.succeeded >= minimum else "Failed" if failed else "Pending"]
        assert cluster.status(job.group) in [(each, placed, job.succeeded, failed) for each in phases], job

    def work(self):
        self.remove_terminating()
        for job in self.unfinished():
            self.succeed(job)


@pytest.mark.parametrize("seed", range(12))
async def test_every_job_finishes_none_starts_in_part_and_every_status_is_true(seed, monkeypatch):
    monkeypatch.setattr(controller, "PASS_SECONDS", 0)
    history = History(seed)
    cluster, random = history.cluster, history.random
    for _ in range(3):
        async with cluster.leading():
            await cluster.settle()
            for _ in range(30):
                await history.step(history.disturb, random.choice([1, 1, 2, 15]))
        history.disturb()
        history.note_short_gangs()
        cluster.restart(lambda objects: random.sample(objects, len(objects)))
    async with cluster.leading():
        await cluster.settle()
        for _ in range(100):
            await history.step(history.work, 10)
            if not history.unfinished():
                break
    assert history.unfinished() == []
    assert {cluster.status(group)[0] for group in history.minimum} == {"Finished"}
    assert not cluster.harness.cluster.holds
