"""Short ways to set a scene in the in-memory harness: configuration, placement rules, volumes and gangs."""

import json
from datetime import UTC, datetime

import msgspec

from scheduler.model import resource as kinds
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness, make_pod

HOST, ZONE = m.HOSTNAME, m.ZONE
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def config(*, without=(), **args):
    """A configuration with each keyword's plugin enabled, and given that keyword's args."""
    optional = [{"name": name} for name in args if name in ("CrossNodePreemption", "Coscheduling")]
    plugins = {"multiPoint": {"enabled": optional, "disabled": [{"name": name} for name in without]}}
    if "Coscheduling" in args:
        plugins["queueSort"] = {"disabled": [{"name": "PrioritySort"}]}
    profile = {"plugins": plugins, "pluginConfig": [{"name": name, "args": given} for name, given in args.items()]}
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return json.dumps(head | {"profiles": [profile]})


def scene(*items, plugins=(), seed=0, **options):
    harness = Harness(*plugins, config=config(**options), seed=seed)
    harness.add(*items)
    return harness


def engine_of(harness):
    """For the tests that play the daemon's part themselves."""
    return harness._engine


def find(harness, name):
    """A pod as the cluster has it now."""
    cache = engine_of(harness).cache
    pod = next(pod for pod in cache.pods.values() if pod.name == name)
    return cache.placed.get(pod.uid) or pod


def fitting(harness, pod):
    """The names of the nodes that pass every filter, as one string."""
    names = {node.name for node in engine_of(harness).cache.nodes.nodes.values()}
    return " ".join(sorted(names - harness.rejections(pod).keys()))


def wakes(harness, *, add=(), remove=()):
    """Whether a change earns a waiting pod another attempt."""
    harness.run()
    assert harness.pending
    waiting, before = set(harness.pending), len(harness.attempts)
    harness.add(*add)
    harness.remove(*remove)
    harness.run()
    return any(name in waiting for name, _ in harness.attempts[before:])


changed = msgspec.structs.replace


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def term(key, app, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def avoiding(key, app, **fields):
    return {"podAntiAffinity": {REQUIRED: [term(key, app, **fields)]}}


def near(key, app, **fields):
    return {"podAffinity": {REQUIRED: [term(key, app, **fields)]}}


def spread(key, app, **fields):
    return term(key, app) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields}


def app_pod(name, app, node=None, *, labels=None, **fields):
    return make_pod(name, labels={"app": app, **(labels or {})}, node=node, **fields)


def bound_claim(name, *, access_modes=("ReadWriteOnce",), **volume):
    """A claim and its volume, both of this name."""
    return m.volume(name, claim=name, **volume), m.claim(name, volume=name, access_modes=access_modes)


def budget(app, allowed, *, name=None, **status):
    return m.disruption_budget(name or app, match_labels={"app": app}, status={"disruptionsAllowed": allowed, **status})


def pod_group(name, members, *, topology=None, created=None, **spec):
    annotations = topology and {"berth/topology-key": topology}
    head = m.reference(kinds.POD_GROUPS, name, namespace="default", annotations=annotations, creationTimestamp=created)
    return head | {"spec": {"minMember": members, **spec}}


def member(gang, number, *, labels=None, **fields):
    return make_pod(f"{gang}-{number}", labels={POD_GROUP_LABEL: gang, **(labels or {})}, **fields)


def gang(name, size, *, topology=None, **fields):
    """A PodGroup and just enough equal members."""
    return pod_group(name, size, topology=topology), *(member(name, number, **fields) for number in range(size))
