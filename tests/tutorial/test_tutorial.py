"""The code in docs/plugins.md runs as printed, and the reference there leaves no public name out."""

import asyncio
import importlib
import json
import re
import shlex
import sys
import tomllib

import pytest

from scheduler import framework, testing
from scheduler.framework import Resource
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness, make_node, make_pod
from tests.support.commands import command, write
from tests.support.daemon import bound, define, events, pending, profile
from tests.support.scenes import config
from tests.tutorial.listings import FILES, MANUAL, write_files


def block(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def test_every_listing_names_its_file():
    assert len(FILES) == len(re.findall("```(?:python|yaml)", MANUAL))


@pytest.mark.parametrize("file", [name for name in FILES if name.startswith("test_")])
def test_the_printed_tests_pass(file):
    module = importlib.import_module(file.removesuffix(".py"))
    (test,) = (member for name, member in vars(module).items() if name.startswith("test_"))
    test()


def test_the_printed_commands_apply_the_args(folder):
    (folder / "manifests").mkdir()
    write(folder / "manifests/all.yaml", m.node("n1", labels={"example.com/repair": "fan"}), m.pod("web"))
    checked, simulated = (command(*shlex.split(line)[1:]) for line in block("sh").splitlines())
    assert (checked.code, checked.err, simulated.code) == (0, "", 1)
    assert "1 node(s) were in maintenance" in simulated.out


def test_the_printed_entry_point_needs_no_flag(folder):
    ((group, entries),) = tomllib.loads(block("toml"))["project"]["entry-points"].items()
    (installed := folder / "mine-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("\n".join([f"[{group}]", *map("=".join, entries.items())]))
    assert ", Maintenance\n" in command("check-config", "berth.yaml").out


@pytest.mark.parametrize("module", ["maintenance", "maintenance_at_once"])
def test_both_forms_of_the_filter_agree(module):
    harness = Harness(importlib.import_module(module).Maintenance())
    harness.add(make_node("n1", labels={"example.com/maintenance": "disk"}), make_node("n2"))
    assert harness.rejections(make_pod("web")) == {"n1": ["node(s) were in maintenance"]}
    assert harness.rejections(make_pod("fixer", annotations={"example.com/maintenance-ok": ""})) == {}


async def test_the_plugins_work_in_the_daemon_and_in_explain(admin, plane, berth, folder):
    await admin.create_all(
        [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "carbon"}, "data": {"a": "10", "b": "300"}},
            m.node("cleanest", zone="a", labels={"example.com/maintenance": "disk"}),
            m.node("clean", zone="b", cpu=2),
            m.node("roomy", zone="c", cpu=64),
        ]
    )
    enabled = [{"name": "Maintenance"}, {"name": "Carbon", "weight": 5}]
    flags = "--plugin", str(folder / "maintenance_at_once.py"), "--plugin", str(folder / "carbon.py")
    daemon = await berth(config={"profiles": [{"plugins": {"multiPoint": {"enabled": enabled}}}]}, args=flags)
    assert await bound(admin, await admin.create(m.pod("web", cpu=1))) == "clean"

    args = "explain", "web", "--node", "cleanest", "--config", daemon.config_file, "--kubeconfig", plane.kubeconfig
    assert "is in maintenance for its disk" in (await asyncio.to_thread(command, *args, *flags)).out


def team(limit):
    return importlib.import_module("test_team_limit").team(limit)


def job(name, **fields):
    return m.pod(name, requests={"nvidia.com/gpu": 2}, labels={"example.com/team": "ml"}, **fields)


def test_the_team_limit_is_short_and_uses_only_public_names():
    assert len(FILES["team_limit.py"].splitlines()) < 60
    assert re.findall(r"^from (scheduler\S*)", FILES["team_limit.py"], re.MULTILINE) == ["scheduler.framework"]


def test_simulate_reads_a_custom_kind_and_names_a_bad_one(folder):
    write(folder / "berth.yaml", json.loads(config()) | {"profiles": [profile("TeamLimit")]})
    args = "simulate", "-f", "all.yaml", "--config", "berth.yaml", "--plugin", "team_limit.py"
    others = m.node("n1", resources={"nvidia.com/gpu": 8}), job("a"), job("b")
    write(folder / "all.yaml", team(2), *others)
    assert "1 node(s) would take the team past its GPU limit" in command(*args).out
    write(folder / "all.yaml", team(4), *others)
    assert command(*args).code == 0
    write(folder / "all.yaml", team(2) | {"apiVersion": "example.com/v2"}, *others)
    assert "use example.com/v1" in command(*args).err
    write(folder / "all.yaml", team("many"), *others)
    refused = command(*args)
    assert (refused.code, "all.yaml:1" in refused.err, "$.spec.maxGpus" in refused.err) == (2, True, True)


async def test_the_team_limit_works_in_the_daemon_and_in_explain(admin, plane, berth, folder):
    await define(admin, Resource("Team", "example.com/v1", "teams", namespaced=False))
    limit = await admin.create(team(2))
    await admin.create_all([m.node("n1", resources={"nvidia.com/gpu": 8}), m.priority_class("high", 10)])
    flags = "--plugin", str(folder / "team_limit.py")
    daemon = await berth(config={"profiles": [profile("TeamLimit")]}, args=flags)
    await bound(admin, first := await admin.create(job("first", terminationGracePeriodSeconds=0)))
    await pending(admin, second := await admin.create(job("second")), "past its GPU limit")

    args = "explain", "second", "--config", daemon.config_file, "--kubeconfig", plane.kubeconfig
    assert "fits on none" in (await asyncio.to_thread(command, *args, *flags)).out

    await bound(admin, await admin.create(job("urgent", priorityClassName="high")))
    await events(admin, first, "Preempted")
    await admin.patch(limit, {"spec": {"maxGpus": 4}})
    await bound(admin, second)


def test_the_reference_names_everything_public():
    members = [name for kind in (framework.Cluster, framework.Attempt, framework.Api, Harness) for name in vars(kind)]
    names = [*framework.__all__, *testing.__all__, *framework.Change.__members__, *members]
    code = " ".join(re.findall(r"`([^`\n]+)`", MANUAL))
    assert [name for name in names if not name.startswith("_") and not re.search(rf"\b{name}\b", code)] == []
