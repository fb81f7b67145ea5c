"""The node table: one stable row a node, and the indexes over labels, taints and images."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, KeysView, Mapping
from typing import NamedTuple

import numpy as np

from scheduler.cache.collections import Memo, count
from scheduler.cache.columns import (
    Categories,
    Columns,
    Indexes,
    Mask,
    Numbers,
    ResourceColumns,
    Rows,
    padded,
    read_only,
)
from scheduler.model.node import Node, Taint, Toleration, tolerated_by
from scheduler.model.selectors import NodeSelector, Requirement, Selector, as_integer


class Topology:
    """Nodes divided into domains by the value of one label. Domain 0 holds the nodes that lack the label."""

    def __init__(self, key: str, column: Categories[str]) -> None:
        self.key = key
        self._column = column

    @property
    def domains(self) -> Indexes:
        """Each node's domain."""
        return self._column.ids

    @property
    def labelled(self) -> Mask:
        return np.not_equal(self.domains, 0)

    def per_domain(self, per_node: Numbers) -> Numbers:
        """Sums a value over each domain, leaving out the nodes that lack the label."""
        sums = np.bincount(self.domains, weights=per_node, minlength=len(self._column.values))
        sums[0] = 0
        return sums

    def around(self, per_node: Numbers) -> Numbers:
        """For each node, the sum of a value over its domain."""
        return self.per_domain(per_node).take(self.domains)

    def describe(self, row: int) -> str:
        value = self._column.values[self.domains[row]]
        return f"no {self.key} label" if value is None else f"{self.key}={value}"


class Capacity(NamedTuple):
    """One resource's allocatable amounts, with what scores would otherwise work out from them for every pod."""

    amounts: Numbers
    divisor: Numbers
    """The amounts as floats, with 1 in place of 0."""
    offered: Mask | bool
    """The nodes that have any, or True if all do."""
    largest: int


class NodeTable:
    """A row outlives its node while a pod or a volume still names it, so that kinds may arrive in any order."""

    def __init__(self) -> None:
        self.rows = Rows()
        self.columns = Columns(self.rows)
        self.row_of: dict[str, int] = {}
        self.names: dict[int, str] = {}
        self.nodes: dict[int, Node] = {}
        self.version = 0
        """Changes whenever the answer to a selector or a toleration might."""
        self._present: Mask = np.zeros(0, dtype=np.bool_)
        self.present = read_only(self._present)
        self._holds: dict[str, int] = {}
        self._labels: dict[str, dict[int, str]] = {}
        self._images: dict[str, list[int]] = {}
        """The rows that have each image. Nodes list many, and a list takes a fifth of the memory of a set."""
        self._taints: Categories[tuple[Taint, ...]] = Categories(self.rows)
        self._label_columns: Memo[str, Categories[str]] = Memo(512)
        self._no_label: Categories[str] = Categories(self.rows)
        self._allocatable = ResourceColumns(self.rows)
        self._image_columns: Memo[str, Numbers] = Memo(256)
        self._capacities: Memo[str, Capacity] = Memo(32)
        self._answers: Memo[Hashable, Numbers] = Memo(1024)
        self._label_ranks: Memo[str, tuple[list[int], Numbers]] = Memo(64)

    def hold(self, name: str) -> int:
        """The row for a name, kept until each hold is released."""
        if count(self._holds, name, 1) == 1:
            row = self.row_of[name] = self.rows.take()
            self.names[row] = name
            self.columns.touch(row)
            if row >= len(self._present):
                self._present = padded(self._present, self.rows.size)
                self.present = read_only(self._present)
                self._image_columns.clear()
                self._forget_answers()
        return self.row_of[name]

    def release(self, name: str) -> None:
        if not count(self._holds, name, -1):
            row = self.row_of.pop(name)
            del self.names[row]
            self.rows.give_back(row)

    def get(self, name: str) -> Node | None:
        return self.nodes.get(self.row_of.get(name, -1))

    def put(self, node: Node) -> None:
        old = self.get(node.name)
        row = self.row_of[node.name] if old else self.hold(node.name)
        self.nodes[row] = node
        if old is None:
            self._present[row] = True
            self._forget_answers()
        self._reindex(row, old or Node(name=node.name), node)

    def remove(self, name: str) -> None:
        row = self.row_of[name]
        self._reindex(row, self.nodes.pop(row), Node(name=name))
        self._present[row] = False
        self._forget_answers()
        self.release(name)

    def _reindex(self, row: int, old: Node, new: Node) -> None:
        self.columns.touch(row)
        if old.labels != new.labels:
            for key in _move(self._labels, row, old.labels, new.labels):
                if column := self._label_columns.get(key):
                    column.set(row, new.labels.get(key))
            self._forget_answers()
        if old.taints != new.taints:
            self._taints.set(row, new.taints or None)
            self._forget_answers()
        if old.allocatable != new.allocatable:
            self._allocatable.add(row, new.allocatable, 1)
            self._allocatable.add(row, old.allocatable, -1)
            self._capacities.clear()
        if old.images != new.images:
            self._reindex_images(row, old.images, new.images)

    def _reindex_images(self, row: int, old: Mapping[str, int], new: Mapping[str, int]) -> None:
        for image in old.keys() | new.keys():
            if image not in old:
                self._images.setdefault(image, []).append(row)
            elif image not in new:
                self._images[image].remove(row)
                if not self._images[image]:
                    del self._images[image]
            if old.get(image) != new.get(image):
                self._image_columns.pop(image, None)

    def _forget_answers(self) -> None:
        self.version += 1
        self._answers.clear()
        self._label_ranks.clear()
        self._capacities.clear()

    def allocatable(self, resource: str) -> Numbers:
        return self._allocatable.get(resource)

    def capacity(self, resource: str) -> Capacity:
        def compute() -> Capacity:
            amounts = self.allocatable(resource)
            offered = read_only(amounts > 0)
            divisor = read_only(np.maximum(amounts, 1).astype(np.float64))
            everywhere = int(np.count_nonzero(offered)) == len(self.nodes)
            return Capacity(amounts, divisor, everywhere or offered, int(amounts.max(initial=0)))

        return self._capacities.recall(resource, compute)

    def cordoned(self) -> Mask:
        nodes = self.nodes
        return self.columns.get("cordoned", lambda row: row in nodes and nodes[row].unschedulable) > 0

    def declaring(self, features: frozenset[str]) -> Mask:
        nodes = self.nodes
        return self.columns.get(features, lambda row: row in nodes and features <= nodes[row].declared_features) > 0

    def topology(self, key: str) -> Topology:
        return Topology(key, self._label_column(key))

    def _label_column(self, key: str) -> Categories[str]:
        if key not in self._labels:
            return self._no_label
        return self._label_columns.recall(key, lambda: Categories(self.rows, self._labels[key]))

    @property
    def label_keys(self) -> KeysView[str]:
        """The keys that some node has."""
        return self._labels.keys()

    def matching(self, selector: Selector | NodeSelector) -> Mask:
        return self._answers.recall((selector._fields, selector), lambda: read_only(self._match(selector)))

    def _match(self, selector: Selector | NodeSelector) -> Mask:
        if isinstance(selector, Selector):
            found = self._present.copy()
            for requirement in selector.requirements:
                found &= self._meeting(requirement)
            return found
        found = np.zeros_like(self._present)
        for term in selector.terms:
            meets = self._match(term.labels)
            for field in term.fields.requirements:
                named = self.named(field.values if field.key == "metadata.name" else ())
                meets &= named if field.operator == "In" else ~named
            found |= meets
        return found

    def _meeting(self, requirement: Requirement) -> Mask:
        column = self._label_column(requirement.key)
        match requirement.operator:
            case "In":
                return column.having(requirement.values)
            case "NotIn":
                return ~column.having(requirement.values)
            case "Exists":
                return np.not_equal(column.ids, 0)
            case "DoesNotExist":
                return np.equal(column.ids, 0)
        return self._comparing(requirement, column)

    def _comparing(self, requirement: Requirement, column: Categories[str]) -> Mask:
        """Gt and Lt. Each key's values are sorted once, so that a comparison does not parse them all."""

        def compute() -> tuple[list[int], Numbers]:
            numbers = {at: number for value, at in column.id_of.items() if (number := as_integer(value)) is not None}
            ranks = np.full(len(column.values), np.nan)
            ranks[sorted(numbers, key=numbers.__getitem__)] = range(len(numbers))
            return sorted(numbers.values()), ranks.take(column.ids)

        key, operator, values = requirement
        if operator not in ("Gt", "Lt") or len(values) != 1 or (bound := as_integer(values[0])) is None:
            return np.zeros_like(self._present)
        numbers, ranks = self._label_ranks.recall(key, compute)
        return ranks >= bisect_right(numbers, bound) if operator == "Gt" else ranks < bisect_left(numbers, bound)

    def named(self, names: Iterable[str]) -> Mask:
        found = np.zeros_like(self._present)
        found[[self.row_of[name] for name in names if name in self.row_of]] = True
        return found & self._present

    def untolerated(self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> Numbers:
        def compute() -> Numbers:
            tolerated = tolerated_by(tolerations)
            counts = [sum(t.effect in effects and not tolerated(t) for t in each or ()) for each in self._taints.values]
            return read_only(np.array(counts, dtype=np.int32)[self._taints.ids])

        return self._answers.recall((Toleration, tolerations, effects), compute)

    def image(self, name: str) -> tuple[Numbers, int] | None:
        """An image's size on each node, and how many nodes have it."""
        if not (rows := self._images.get(name)):
            return None

        def compute() -> Numbers:
            column = np.zeros(self.rows.size)
            column[rows] = [self.nodes[row].images[name] for row in rows]
            return read_only(column)

        return self._image_columns.recall(name, compute), len(rows)


def _move(index: dict[str, dict[int, str]], row: int, old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Brings a row's entries up to date in an index by key, and returns the keys that changed."""
    changed = [key for key in old.keys() | new.keys() if old.get(key) != new.get(key)]
    for key in changed:
        if key in new:
            index.setdefault(key, {})[row] = new[key]
        else:
            del index[key][row]
            if not index[key]:
                del index[key]
    return changed
