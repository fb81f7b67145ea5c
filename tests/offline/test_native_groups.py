"""What `simulate` and `explain` make of native PodGroups."""

import pytest

from scheduler.cli.explain_page import print_explanation
from scheduler.offline.pending.survey import survey
from scheduler.plugins.native_gangs.kinds import V1ALPHA2
from scheduler.sandbox import manifests as m
from tests.support.commands import command, write
from tests.support.explaining import explained, snapshot_of
from tests.support.native_gangs import V1BETA1, native_group, native_members

HIGH = {"priorityClassName": "high"}


def simulated(tmp_path, *objects):
    return command("simulate", "-f", write(tmp_path / "in.yaml", m.node("n1", cpu=2), *objects))


@pytest.mark.parametrize(
    ("group", "members", "is_default", "expected"),
    [
        (HIGH, HIGH, False, "2 of 2 pods placed"),
        ({}, {}, True, "2 of 2 pods placed"),
        ({"version": V1ALPHA2}, HIGH, False, "2 of 2 pods placed"),
        (HIGH, {}, False, "must have its priority 100, and one has 0"),
        ({}, HIGH, False, "must have its priority 0, and one has 100"),
    ],
)
def test_a_new_group_gets_its_priority_as_at_admission(tmp_path, group, members, is_default, expected):
    high = m.priority_class("high", 100, globalDefault=is_default)
    assert expected in simulated(tmp_path, high, native_group("g", 2, **group), *native_members("g", 2, **members)).out


@pytest.mark.parametrize("spec", [None, "gang", {"schedulingPolicy": {"basic": {}}, "priorityClassName": ["high"]}])
@pytest.mark.parametrize("version", [V1BETA1, V1ALPHA2])
def test_a_malformed_spec_is_an_error_with_its_place(tmp_path, spec, version):
    result = simulated(tmp_path, native_group("g", version=version) | {"spec": spec})
    assert (result.code, "in.yaml:" in result.err, "spec" in result.err) == (2, True, True)


@pytest.mark.parametrize("version", [V1BETA1, "scheduling.k8s.io/v1alpha3"])
def test_an_empty_field_is_absent_and_a_misspelt_one_is_an_error(tmp_path, version):
    members = native_members("g", 2)
    assert simulated(tmp_path, native_group("g", 2, version=version, resourceClaims=None), *members).code == 0
    result = simulated(tmp_path, native_group("g", 2, version=version, schedulingConstraint={"topology": []}), *members)
    assert (result.code, 'did you mean "schedulingConstraints"?' in result.err) == (2, True)


@pytest.mark.parametrize("min_count", [None, 1])
def test_explain_calls_only_a_group_with_a_minimum_a_gang(capsys, min_count):
    (pod,) = native_members("g", 1, cpu=3)
    print_explanation(explained(pod, m.node("n1", cpu=2), native_group("g", min_count)), only_node=None)
    out = capsys.readouterr().out
    assert ("cpu" in out, "0 placed, 1 waiting" in out) == (True, bool(min_count))


def test_pending_says_why_a_gang_fails_inside_its_domain():
    group = native_group("g", 2, schedulingConstraints={"topology": [{"key": m.ZONE}]})
    nodes = m.node("a1", zone="a"), m.node("b1", zone="b")
    (row,) = survey(snapshot_of(group, *native_members("g", 2, cpu=4), *nodes), None).workloads
    assert [(each.text, each.plugin) for each in row.causes] == [("1 of 2 fit: Insufficient cpu", "NodeResourcesFit")]
