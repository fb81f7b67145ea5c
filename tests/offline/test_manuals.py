"""The manuals of explain and simulate keep up with the code."""

import re
from pathlib import Path

import msgspec
import pytest

from scheduler.offline.explain import Explanation
from scheduler.offline.pending import Backlog
from scheduler.offline.simulate import Simulation
from scheduler.sandbox import manifests as m
from tests.support.commands import command, write


def manual(name):
    return (Path(__file__).parents[2] / f"docs/{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "page", "report"),
    [("pending", "explain", Backlog), ("explain", "explain", Explanation), ("simulate", "simulate", Simulation)],
)
def test_every_flag_and_json_field_is_documented(name, page, report):
    flags = set(re.findall(r"--[a-z-]+", command(name, "--help").out)) - {"--help", "--output"}
    fields = {field for part in msgspec.json.schema(report)["$defs"].values() for field in part["properties"]}
    assert [word for word in sorted(flags | fields) if not re.search(f"`{word}[` ]", manual(page))] == []


def test_the_smallest_node_takes_pods(tmp_path):
    node = re.search(r"```yaml\n(.*?)```", manual("simulate"), re.DOTALL)[1]
    result = command("simulate", "-f", "-", write(tmp_path / "pod.yaml", m.pod("p", cpu=8)), stdin=node)
    assert (result.code, result.err) == (0, "")
