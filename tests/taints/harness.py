"""A condition-taint controller in the test's own process, and the node changes that drive it."""

from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.events import EventRecorder
from scheduler.kube.informer import Informer
from scheduler.kube.wire import identify
from scheduler.model.resource import EVENTS, NODES
from scheduler.sandbox import manifests
from scheduler.taints.controller import TaintController
from tests.support.waiting import eventually, running

SICK = "condition.berth/Sick:NoSchedule"


def rule(condition="Sick", *, hold_for="0s", **fields):
    return {"condition": condition, "for": hold_for, "clearAfter": "0s", **fields}


def configuration(*rules, **fields):
    return ConditionTaints.model_validate({"rules": list(rules), "maxTaintedNodes": "100%", **fields})


def conditions(**statuses):
    return {"conditions": [{"type": name, "status": str(status)} for name, status in statuses.items()]}


def node(name, *, sick=False, **fields):
    return manifests.node(name, status=conditions(Ready=True, Sick=sick), **fields)


async def set_sick(admin, name, sick):
    await admin.patch_status(manifests.reference(NODES, name), conditions(Ready=True, Sick=sick))


async def taints(admin):
    """The taints of every node that has any."""
    return {
        each["metadata"]["name"]: {f"{taint['key']}:{taint['effect']}" for taint in each["spec"]["taints"]}
        for each in await admin.list(NODES)
        if each["spec"].get("taints")
    }


async def expect_taints(admin, expected):
    __tracebackhide__ = True

    async def reached():
        assert await taints(admin) == expected
        return True

    await eventually(reached)


async def events(admin, reason):
    """Each Event with this reason, as (node, note)."""
    return sorted((e["regarding"]["name"], e["note"]) for e in await admin.list(EVENTS) if e["reason"] == reason)


class Harness:
    def __init__(self, config, client, *, cache_client=None):
        """An informer stands in for the scheduler's cache. It reads through `cache_client`, if there is one."""
        self._nodes = {}
        self._cache_client = cache_client or client
        self._registry = CollectorRegistry()
        self._recorder = EventRecorder(client, instance="test")
        self._controller = TaintController(
            config,
            client=client,
            recorder=self._recorder,
            registry=self._registry,
            reporter="berth",
            node_uids=self._nodes.keys,
        )

    @asynccontextmanager
    async def term(self):
        informer = Informer(
            self._cache_client,
            NODES,
            decode=identify,
            on_update=lambda node: self._nodes.update({node.uid: node}),
            on_delete=lambda node: self._nodes.pop(node.uid),
            known=self._nodes.values,
        )
        async with running(informer.run()):
            await informer.synced.wait()
            async with running(self._recorder.run()), running(self._controller.run()):
                yield self

    def metric(self, name):
        return self._registry.get_sample_value(f"berth_{name}")

    async def expect_counts(self, *, tainted, held_back=0):
        __tracebackhide__ = True

        def reached():
            assert (self.metric("tainted_nodes"), self.metric("taint_held_back_nodes")) == (tainted, held_back)
            return True

        await eventually(reached)
