"""What `kube-scheduler --write-config-to` writes loads unchanged.

1.34 writes its own file. The additions of later releases, which are read from their source, are made to that.
"""

import pytest
import yaml

from scheduler.assembly import assemble
from scheduler.config import load_config
from tests.support.waiting import eventually

SHAPE = [{"utilization": 0, "score": 10}, {"utilization": 100, "score": 0}]
BEHIND_GATES = [
    {"name": "GangScheduling", "weight": 0},
    {"name": "TopologyPlacementGenerator", "weight": 0},
    {"name": "PodGroupPodsCount", "weight": 1},
    {"name": "DeferredPodScheduling", "weight": 0},
]


@pytest.fixture
async def written(plane, tmp_path):
    process = plane.start_kube_scheduler(args=[f"--write-config-to={tmp_path / 'written.yaml'}"])
    await eventually(lambda: not process.running, timeout=120)
    assert process.exit_code == 0, process.output()
    return yaml.safe_load((tmp_path / "written.yaml").read_text())


def test_each_release_gives_the_default_profile(written, tmp_path):
    def check(warnings=0):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(written))
        config = load_config(tmp_path / "c.yaml")
        assembly = assemble(config)
        assert assembly.effective["default-scheduler"] == assemble(load_config(None)).effective["berth"]
        assert [warning.place.path[-1] for warning in config.warnings] == ["schedulerName"]
        assert len(assembly.warnings) == warnings

    [profile] = written["profiles"]
    enabled = profile["plugins"]["multiPoint"]["enabled"]
    args = {each["name"]: each["args"] for each in profile["pluginConfig"]}
    assert assemble(load_config(tmp_path / "written.yaml")).warnings == []

    # 1.36
    [devices] = [each for each in enabled if each["name"] == "DynamicResources"]
    devices["weight"] = 2
    profile["plugins"] |= {"placementGenerate": {}, "placementScore": {}}
    enabled.append({"name": "NodeDeclaredFeatures", "weight": 0})
    args["DynamicResources"]["bindingTimeout"] = "10m0s"
    check()

    # 1.37
    profile["plugins"]["podGroupPostFilter"] = {}
    args["VolumeBinding"]["shape"] = SHAPE
    check()

    enabled += BEHIND_GATES
    check(warnings=3)
