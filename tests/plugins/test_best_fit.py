import pytest

from scheduler.plugins.best_fit import BestFit
from scheduler.testing import Harness
from scheduler.testing.objects import decode
from tests.support.sharing import GPU, gpu_node, gpu_pod


@pytest.mark.parametrize(
    ("resources", "scores"),
    [
        ([{"name": GPU}], {"empty": 12.5, "half": 62.5, "small": 87.5}),
        ([{"name": GPU}, {"name": "cpu", "weight": 3}], {"empty": 21.875, "half": 34.375, "small": 96.875}),
        ([{"name": "example.com/absent"}], {"empty": 100, "half": 100, "small": 100}),
        ([], {"empty": 12.5, "half": 12.5, "small": 50}),
    ],
    ids=["GPUs", "weights", "no node has it", "cpu and memory by default"],
)
def test_the_least_left_over_as_a_share_of_the_largest_node_scores_highest(resources, scores):
    harness = Harness(BestFit(BestFit.Args(resources=resources)))
    harness.add(gpu_node("empty"), gpu_node("half"), gpu_node("small", 2, cpu=16), gpu_pod("a-old", 4, node="half"))
    assert harness.scores(decode(gpu_pod("a-new", cpu=16)), "BestFit") == scores
