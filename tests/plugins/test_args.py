import pytest

from scheduler.config import InputError
from tests.support.scenes import REQUIRED, ZONE, scene

BY_ZONE = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
RATIO = {"type": "RequestedToCapacityRatio"}


def shaped(*points):
    return {"scoringStrategy": RATIO | {"requestedToCapacityRatio": {"shape": points}}}


def added(**requirement):
    return {"addedAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", **requirement}]}]}}}


@pytest.mark.parametrize(
    ("plugin", "args", "named"),
    [
        ("NodeResourcesFit", {"scoringStrategy": {}}, "scoringStrategy.type"),
        ("NodeResourcesFit", {"scoringStrategy": RATIO}, "needs requestedToCapacityRatio.shape"),
        ("NodeResourcesFit", shaped({"utilization": 50}, {"utilization": 50}), "must rise"),
        ("NodeResourcesFit", shaped({"score": 11}), "score"),
        ("NodeResourcesFit", {"ignoredResourceGroups": ["a.io/b"]}, "before the /"),
        ("NodeResourcesBalancedAllocation", {"resources": [{"name": "cpu", "weight": 2}]}, "must be 1"),
        ("NodeResourcesBalancedAllocation", {"resources": [{"name": "cpu"}] * 2}, "listed twice"),
        ("NodeAffinity", added(operator="In"), "at least one value"),
        ("NodeAffinity", added(operator="Exists", values=["a"]), "takes no values"),
        ("NodeAffinity", added(operator="Gt", values=["1", "2"]), "one whole number"),
        ("InterPodAffinity", {"hardPodAffinityWeight": 101}, "hardPodAffinityWeight"),
        ("PodTopologySpread", {"defaultConstraints": [BY_ZONE]}, "needs defaultingType: List"),
        ("PodTopologySpread", {"defaultingType": "List", "defaultConstraints": [BY_ZONE] * 2}, "same topologyKey"),
        ("PodTopologySpread", {"defaultConstraints": [BY_ZONE | {"labelSelector": {}}]}, "labelSelector"),
        ("VolumeBinding", {"bindTimeoutSeconds": -1}, "bindTimeoutSeconds"),
        ("NodeVolumeLimits", {"waitForDrivers": True}, "waitForDrivers"),
        ("DefaultPreemption", {"minCandidateNodesPercentage": 0, "minCandidateNodesAbsolute": 0}, "both be 0"),
        ("DefaultPreemption", {"maxVictims": 1}, "maxVictims"),
        ("CrossNodePreemption", {"maxVictims": 0}, "maxVictims"),
        ("CrossNodePreemption", {"maxTrials": 0}, "maxTrials"),
        ("CrossNodePreemption", {"maxRounds": 0}, "maxRounds"),
        ("Coscheduling", {"permitWaitingTimeSeconds": -1}, "permitWaitingTimeSeconds"),
    ],
)
def test_wrong_args_are_refused_by_name(plugin, args, named):
    with pytest.raises(InputError, match=named):
        scene(**{plugin: args})
