from random import Random

import msgspec
import pytest

from scheduler.model.node import Taint, Toleration
from scheduler.model.selectors import NodeSelectorFields, Requirement, Selector, SelectorFields
from scheduler.testing import make_node
from tests.support.scenes import scene

VALUES = {"none": None, "empty": "", "five": "5", "ten": "10", "word": "a"}


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("5", "a"), "five word"),
        ("In", ("",), "empty"),
        ("In", (), ""),
        ("NotIn", ("5", "a"), "none empty ten"),
        ("Exists", (), "empty five ten word"),
        ("DoesNotExist", (), "none"),
        ("Gt", ("5",), "ten"),
        ("Lt", ("+10",), "five"),
        ("Gt", ("a",), ""),
        ("Gt", ("1", "2"), ""),
        ("Near", ("5",), ""),
    ],
)
def test_operators_mean_the_same_for_one_object_and_for_all_nodes(operator, values, accepted):
    selector = Selector((Requirement("k", operator, values),))
    nodes = [make_node(name, labels={"k": value}) for name, value in VALUES.items()]
    cluster = scene(*nodes).cluster
    assert [node.name for node in nodes if selector.matches(node.labels)] == accepted.split()
    assert [node.name for node in nodes if cluster.matching(selector)[cluster.row(node.name)]] == accepted.split()


def read(selector):
    return Selector.parse(msgspec.convert(selector, SelectorFields | None))


def test_an_absent_selector_picks_nothing_and_an_empty_one_everything():
    assert [read(each).matches({"a": "b"}) for each in (None, {})] == [False, True]


def test_selectors_that_mean_the_same_are_one_key():
    spelled_out = {"matchExpressions": [{"key": key, "operator": "In", "values": ["1"]} for key in "ba"]}
    assert len({read({"matchLabels": {"a": "1", "b": "1"}}), read(spelled_out)}) == 1


HAS_A, HAS_B = ({"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab")


def named(operator, name):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ([], False),
        ([{}], False),
        ([HAS_B], False),
        ([HAS_B, {}, HAS_A], True),
        ([HAS_A | named("In", "n1")], True),
        ([HAS_A | named("NotIn", "n1")], False),
        ([named("In", "n2")], False),
    ],
)
def test_a_node_must_meet_all_of_one_term(terms, matches):
    selector = msgspec.convert({"nodeSelectorTerms": terms}, NodeSelectorFields).canonical()
    node = make_node("n1", labels={"a": "1"})
    assert selector.matches(node.name, node.labels) == matches
    assert scene(node).cluster.matching(selector).any() == matches


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "k", "operator": "Exists", "value": "other"}, True),
        ({"key": "k", "value": "v"}, True),
        ({"key": "k", "operator": "Equal", "value": "v", "effect": "NoSchedule"}, True),
        ({"key": "k"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "k", "operator": "Gt", "value": "v"}, False),
    ],
)
def test_tolerations(toleration, tolerates):
    assert Toleration(**toleration).tolerates(Taint("k", "v", "NoSchedule")) == tolerates


@pytest.mark.parametrize("seed", range(10))
def test_a_long_selector_matches_as_its_requirements_do_one_by_one(seed):
    random = Random(seed)
    padding = [Requirement(f"unused-{i}", "DoesNotExist") for i in range(20)]
    operators = {"In": 2, "NotIn": 1, "Exists": 0, "DoesNotExist": 0, "Gt": 1}
    for _ in range(100):
        chosen = random.choices(list(operators), k=random.randrange(4))
        rules = [Requirement(random.choice("ab"), op, tuple(random.sample("123", operators[op]))) for op in chosen]
        labels = {key: random.choice("123") for key in random.sample("abc", 2)}
        selector = Selector.of({}, rules + padding)
        assert selector.matches(labels) == all(each.accepts(labels.get(each.key)) for each in rules)
        assert {selector} == {Selector(tuple(selector.requirements))}
