"""The profiles that both schedulers run."""

from scheduler.model.node import HOSTNAME, ZONE
from tests.parity.dice import GPU, HUGE_PAGES, LICENCE


def _profile(name, **args):
    """Without DynamicResources, kube-scheduler's messages can be compared to the letter. `devices.py` covers it."""
    return {
        "schedulerName": name,
        "plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}},
        "pluginConfig": [{"name": plugin, "args": each} for plugin, each in args.items()],
    }


def _weights(weights):
    return [{"name": name, "weight": weight} for name, weight in weights.items()]


def _term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


_SHAPE = [{"utilization": u, "score": score} for u, score in ((10, 0), (45, 7), (70, 10), (97, 3))]

PROFILES = [
    _profile("default"),
    _profile(
        "most-allocated",
        NodeResourcesFit={
            "scoringStrategy": {"type": "MostAllocated", "resources": _weights({"cpu": 3, "memory": 1, GPU: 5})}
        },
    ),
    _profile(
        "capacity-ratio",
        NodeResourcesFit={
            "scoringStrategy": {
                "type": "RequestedToCapacityRatio",
                "resources": _weights({"cpu": 2, "memory": 3, "ephemeral-storage": 1, GPU: 4, HUGE_PAGES: 1}),
                "requestedToCapacityRatio": {"shape": _SHAPE},
            }
        },
    ),
    _profile(
        "other-args",
        NodeResourcesFit={"ignoredResourceGroups": [LICENCE.partition("/")[0]]},
        NodeResourcesBalancedAllocation={
            "resources": _weights({"cpu": 1, "memory": 1, "ephemeral-storage": 1, GPU: 1})
        },
        InterPodAffinity={"hardPodAffinityWeight": 40, "ignorePreferredTermsOfExistingPods": True},
        NodeAffinity={
            "addedAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_term("rank", "NotIn", "1")]},
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 30, "preference": _term("disk", "In", "ssd")}
                ],
            }
        },
        PodTopologySpread={
            "defaultingType": "List",
            "defaultConstraints": [
                {"topologyKey": ZONE, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"},
                {"topologyKey": HOSTNAME, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"},
                {"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"},
            ],
        },
    ),
]
NAMES = [profile["schedulerName"] for profile in PROFILES]
