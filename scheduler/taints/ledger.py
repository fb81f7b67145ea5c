"""Owns what is known of every node, and the choice of which to write within `maxTaintedNodes`. It does no I/O."""

import math
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from scheduler.config.condition_taints import ConditionTaints
from scheduler.taints.delays import Delays, Rule
from scheduler.taints.nodes import Change, Node, Reading, Taints

Pool = frozenset[tuple[str, str]]
"""The nodes with these labels."""

_ALL_NODES: Pool = frozenset()
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60.0


@dataclass(slots=True, eq=False)
class Entry:
    node: Node
    """The newest version, from the watch or from the answer to a write, less its labels and status."""
    owned: Taints
    pools: tuple[Pool, ...] = ()
    readings: dict[str, Reading] = field(default_factory=dict)
    delays: Delays = field(default_factory=Delays)
    unconfirmed: Change | None = None
    """A write that may have been stored. Until that is settled, the node counts as tainted."""
    retry_at: float = 0.0
    retry_delay: float = _FIRST_RETRY_SECONDS

    @property
    def takes_room(self) -> bool:
        return bool(self.owned) or self.unconfirmed is not None

    def put_off(self, now: float) -> None:
        self.retry_at = now + self.retry_delay
        self.retry_delay = min(2 * self.retry_delay, _LONGEST_RETRY_SECONDS)


@dataclass(slots=True)
class Plan:
    writes: list[Entry] = field(default_factory=list)
    held_back: list[Entry] = field(default_factory=list)
    tainted: int = 0
    next_at: float = math.inf
    """When to plan again if no node changes."""


class Ledger:
    def __init__(self, config: ConditionTaints) -> None:
        self.entries: dict[str, Entry] = {}  # by UID
        self._config = config
        self._rules = [Rule(rule, config) for rule in config.rules]
        self._conditions = {rule.condition for rule in config.rules}
        self._pools = {_ALL_NODES, *(rule.selector for rule in self._rules if config.max_tainted_nodes.is_share)}

    def observe(self, node: Node, now: float) -> bool:
        """Take in the watch's next version of a node, and say whether it may change the plan."""
        labels = node.metadata.labels.items()
        rules = [rule for rule in self._rules if labels >= rule.selector]
        entry = self.entries.get(node.metadata.uid)
        if entry is None:
            entry = self.entries[node.metadata.uid] = Entry(_slim(node), node.owned(self._config.prefix))
            entry.delays.inherit(rules, entry.owned, now)
        before = entry.pools, entry.readings, entry.node.spec, entry.delays.wanted(entry.owned, now)
        due_before = entry.delays.next_change(now)
        entry.pools = tuple(pool for pool in self._pools if labels >= pool)
        entry.readings = node.readings(self._conditions)
        entry.delays.update(rules, entry.readings, now)
        self.store(entry, node)
        after = entry.pools, entry.readings, entry.node.spec, entry.delays.wanted(entry.owned, now)
        return before != after or due_before != entry.delays.next_change(now)

    def store(self, entry: Entry, node: Node) -> None:
        """Note a node's taints. The watch lags behind writes, and an older version must not free the node's room."""
        if int(node.metadata.resource_version) <= int(entry.node.metadata.resource_version):
            return
        if node.spec != entry.node.spec:
            entry.retry_at, entry.retry_delay = 0.0, _FIRST_RETRY_SECONDS
        entry.node = _slim(node)
        if not self._config.dry_run:
            entry.owned = node.owned(self._config.prefix)

    def plan(self, now: float) -> Plan:
        """Room goes to the nodes that have been sick longest, and is free again only once a removal is stored."""
        plan = Plan()
        sizes = Counter(pool for entry in self.entries.values() for pool in entry.pools)
        room = {pool: self._config.max_tainted_nodes.of(size) for pool, size in sizes.items()}
        newcomers: list[Entry] = []
        for entry in self.entries.values():
            if entry.takes_room:
                plan.tainted += bool(entry.owned)
                for pool in entry.pools:
                    room[pool] -= 1
            elif entry.delays.sick_since == math.inf:
                continue
            plan.next_at = min(plan.next_at, entry.delays.next_change(now))
            if entry.delays.wanted(entry.owned, now) == entry.owned and entry.unconfirmed is None:
                continue
            if now < entry.retry_at:
                plan.next_at = min(plan.next_at, entry.retry_at)
            else:
                (plan.writes if entry.takes_room else newcomers).append(entry)
        for entry in sorted(newcomers, key=lambda entry: entry.delays.sick_since):
            if all(room[pool] > 0 for pool in entry.pools):
                plan.writes.append(entry)
                for pool in entry.pools:
                    room[pool] -= 1
            else:
                plan.held_back.append(entry)
        return plan


def _slim(node: Node) -> Node:
    return Node(metadata=msgspec.structs.replace(node.metadata, labels={}), spec=node.spec)
