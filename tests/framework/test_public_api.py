"""These names are promises. Adding one is a decision, and removing one breaks somebody's plugin."""

import pytest

from scheduler import framework, testing

FRAMEWORK = """
    ANY_CHANGE MAX_SCORE SKIP STUCK_AFTER Api Area Attempt BindError BindPlugin Binding Blockers Candidate Change Claim
    Cluster DisruptionBudget Event FilterPlugin Finding Gang GangPlugin Hint Indexes Mask Namespace Narrowed Node
    NodeFilter NodeScore Numbers PlacedPods Plugin PluginArgs Pod PodGroup PodSelector PodSet PostBindPlugin
    PostFilterPlugin PreBindPlugin PreEnqueuePlugin Proposal QueueSortPlugin RefreshPlugin Refusal Rejection Requirement
    ReservePlugin Resource ScorePlugin Selector Service Skip Storage StorageClass Topology Trial Victim Volume
    VolumeHold count_reasons normalized summarize
"""
TESTING = "Harness Outcome make_node make_pod"


@pytest.mark.parametrize(("package", "names"), [(framework, FRAMEWORK), (testing, TESTING)], ids=["plugins", "kit"])
def test_the_public_names_are_these(package, names):
    assert sorted(package.__all__) == sorted(names.split())
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
