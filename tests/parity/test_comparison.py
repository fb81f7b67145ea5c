"""A short run of the differential test, and proof that it can fail. `make parity` is the long run."""

from dataclasses import replace

import pytest

from scheduler.plugins.image_locality import ImageLocality
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from tests.parity import devices, report
from tests.parity.comparison import Comparison, Tally
from tests.parity.pair import both_schedulers
from tests.parity.profiles import PROFILES


async def test_berth_decides_as_kube_scheduler_does(plane, admin, tmp_path):
    async with both_schedulers(plane, admin, PROFILES) as pair:
        tally = await Comparison(pair, seed=1, dump_to=tmp_path).run(400)
    assert not report.failures(tally, min_rejections=1), "\n".join([*tally.unlisted, report.render(tally)])
    assert tally.verdicts.total() == 400
    assert tally.scores
    assert tally.victims


async def test_pods_with_claims_get_the_same_nodes_and_valid_devices(plane, admin):
    async with both_schedulers(plane, admin, devices.PROFILES) as pair:
        tally = await devices.compare_devices(pair, seed=1, count=50)
    assert not tally.unlisted
    assert min(tally.verdicts["placed"], tally.verdicts["refused"]) > 5


class LaxSpread(PodTopologySpread):
    name = PodTopologySpread.name

    def filter(self, spread, cluster, nodes):
        looser = [each._replace(max_skew=each.max_skew + 1) for each in spread.constraints]
        return super().filter(spread._replace(constraints=looser), cluster, nodes)


class GenerousImages(ImageLocality):
    """Never changes the winner, so only a comparison of every score can catch it."""

    name = ImageLocality.name

    def score(self, pod, cluster, rows):
        return super().score(pod, cluster, rows) + 1


@pytest.mark.parametrize(("broken", "symptom"), [(LaxSpread, "feasible|message"), (GenerousImages, "ImageLocality")])
async def test_a_rule_that_is_off_by_one_is_reported(plane, admin, tmp_path, broken, symptom):
    def swap(plugin):
        return broken(plugin.args) if plugin.name == broken.name else plugin

    def with_broken_plugin(profile):
        scores = [(swap(plugin), weight) for plugin, weight in profile.scores]
        return replace(profile, filters=list(map(swap, profile.filters)), scores=scores)

    async with both_schedulers(plane, admin, PROFILES, alter=with_broken_plugin) as pair:
        tally = await Comparison(pair, seed=1, dump_to=tmp_path).run(400, until=lambda tally: tally.unlisted)
    assert report.failures(tally, min_rejections=0) == ["1 unlisted difference(s)"]
    (difference,) = tally.unlisted
    assert any(word in difference for word in symptom.split("|"))
    assert "--seed 1 --count" in difference
    assert [str(path) in difference for path in tmp_path.iterdir()] == [True]


def test_a_run_fails_when_a_filter_was_hardly_exercised():
    tally = Tally()
    tally.rejections.update(dict.fromkeys(report.FILTERS, 200) | {"VolumeZone": 199})
    assert report.failures(tally, min_rejections=200) == ["VolumeZone rejected a node fewer than 200 times"]
