"""Keeps the state of every node, and chooses which nodes to write within `maxTaintedNodes`. It does no I/O."""

import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

import msgspec

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.pacing import Backoff
from scheduler.taints.delays import Delays, Rule
from scheduler.taints.nodes import ConditionStatus, Node, Taints, TaintUpdate

NodeGroup = frozenset[tuple[str, str]]
"""The nodes with these labels; the empty set means all nodes. A share in `maxTaintedNodes` applies to each group."""


@dataclass(slots=True, eq=False)
class NodeState:
    node: Node
    """The newest version, from the watch or from the answer to a write, without its labels and status."""
    owned: Taints
    delays: Delays
    groups: tuple[NodeGroup, ...] = ()
    conditions: dict[str, ConditionStatus] = field(default_factory=dict)
    unconfirmed: TaintUpdate | None = None
    """A write that may have been stored. Until that is settled, the node counts as tainted."""
    may_block: bool = False
    """Whether the limit lets the node have NoSchedule and NoExecute taints."""
    retry_at: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(first=0.5, longest=60.0))

    @property
    def counts_against_limit(self) -> bool:
        return bool(self.owned) or self.unconfirmed is not None

    def allowed(self, now: float) -> Taints:
        """The taints to write: those that the rules want, less those that the limit holds back."""
        wanted = self.delays.wanted(self.owned, now)
        return wanted if self.may_block else wanted - _blocking(wanted)


@dataclass(slots=True)
class TaintDecisions:
    writes: list[NodeState] = field(default_factory=list)
    held_back: list[NodeState] = field(default_factory=list)
    tainted: int = 0
    next_at: float = math.inf
    """When to decide again if no node changes."""


class TaintTracker:
    """The reconciler gives it each version of a node through `observe`, and asks `decide` what to write."""

    def __init__(self, config: ConditionTaints) -> None:
        self.nodes: dict[str, NodeState] = {}  # by UID
        self._config = config
        self._rules = [Rule(rule, config) for rule in config.rules]
        self._conditions = {rule.condition for rule in config.rules}
        self._groups = {frozenset(), *(rule.selector for rule in self._rules if config.max_tainted_nodes.is_share)}

    def observe(self, node: Node, now: float, *, listed: bool = False) -> bool:
        """Take in the watch's next version of a node, and say whether it may change the decisions.

        A `listed` node may have flipped while nobody watched it, so its delays start again.
        """
        labels = node.metadata.labels.items()
        rules = [rule for rule in self._rules if labels >= rule.selector]
        state = self.nodes.get(node.metadata.uid)
        if state is None:
            owned = node.owned(self._config.prefix)
            state = self.nodes[node.metadata.uid] = NodeState(_slim(node), owned, Delays(rules, owned, now))
        before = state.groups, state.conditions, state.node.spec, state.delays.wanted(state.owned, now)
        due_before = state.delays.next_change(now)
        self.store(state, node)
        if listed:
            state.delays = Delays(rules, state.owned, now)
        state.groups = tuple(group for group in self._groups if labels >= group)
        state.conditions = node.conditions_of(self._conditions)
        state.delays.update(rules, state.conditions, now)
        after = state.groups, state.conditions, state.node.spec, state.delays.wanted(state.owned, now)
        return before != after or due_before != state.delays.next_change(now)

    def store(self, state: NodeState, node: Node) -> None:
        """Note a node's taints. The watch lags behind writes, so a version older than the last write is ignored."""
        if int(node.metadata.resource_version) <= int(state.node.metadata.resource_version):
            return
        if node.spec != state.node.spec:
            state.retry_at = 0.0
            state.backoff.reset()
        state.node = _slim(node)
        if not self._config.dry_run:
            state.owned = node.owned(self._config.prefix)

    def decide(self, existing: Set[str], now: float) -> TaintDecisions:
        """The longest unhealthy nodes come first. A node counts against the limit until its untainting is stored.

        Nodes with only PreferNoSchedule taints still take pods, so they do not count against a blocking taint.
        """
        states = [state for uid, state in self.nodes.items() if uid in existing]
        decisions = TaintDecisions()
        sizes = Counter(group for state in states for group in state.groups)
        spare = Counter({group: self._config.max_tainted_nodes.of(size) for group, size in sizes.items()})
        spare_blocking = spare.copy()
        due: list[NodeState] = []
        for state in states:
            state.may_block = bool(_blocking(state.owned)) or (state.may_block and state.unconfirmed is not None)
            if state.counts_against_limit:
                decisions.tainted += bool(state.owned)
                spare.subtract(state.groups)
                if state.may_block:
                    spare_blocking.subtract(state.groups)
            elif state.delays.unhealthy_since == math.inf:
                continue
            decisions.next_at = min(decisions.next_at, state.delays.next_change(now))
            if state.delays.wanted(state.owned, now) == state.owned and state.unconfirmed is None:
                continue
            if now < state.retry_at:
                decisions.next_at = min(decisions.next_at, state.retry_at)
            else:
                due.append(state)
        blocking = {state for state in due if _blocking(state.delays.wanted(state.owned, now))}
        for state in sorted(due, key=lambda state: (state not in blocking, state.delays.unhealthy_since)):
            if state in blocking and not state.may_block and all(spare_blocking[group] > 0 for group in state.groups):
                state.may_block = True
                spare_blocking.subtract(state.groups)
            admitted = state.may_block or state.counts_against_limit or all(spare[group] > 0 for group in state.groups)
            if admitted and (state.allowed(now) != state.owned or state.unconfirmed is not None):
                decisions.writes.append(state)
                if not state.counts_against_limit:
                    spare.subtract(state.groups)
            if not admitted or (state in blocking and not state.may_block):
                decisions.held_back.append(state)
        return decisions


def _blocking(taints: Taints) -> Taints:
    return frozenset(taint for taint in taints if taint.effect != "PreferNoSchedule")


def _slim(node: Node) -> Node:
    return Node(metadata=msgspec.structs.replace(node.metadata, labels={}), spec=node.spec)
