"""Applies the rules' `for` and `clearAfter` to one node: which taints it should have, and when that next changes.

Only time that Berth watched counts. `lastTransitionTime` can be missing, skewed or unchanged when the status flips,
so trusting it could shorten a delay.
"""

import math
from collections.abc import Mapping

from scheduler.config.condition_taints import ConditionTaints, TaintRule
from scheduler.model.node import Taint
from scheduler.taints.nodes import ConditionStatus, Taints


class Rule:
    def __init__(self, rule: TaintRule, config: ConditionTaints) -> None:
        self.condition = rule.condition
        self.status = rule.status
        self.hold_for = rule.hold_for
        self.clear_after = rule.clear_after
        self.selector = frozenset(rule.node_selector.items())
        self.taints = frozenset(Taint(key=f"{config.prefix}/{rule.condition}", effect=each) for each in rule.effects)

    def holds(self, conditions: Mapping[str, ConditionStatus]) -> bool:
        reading = conditions.get(self.condition)
        return reading is not None and reading.status == self.status

    def is_unknown(self, conditions: Mapping[str, ConditionStatus]) -> bool:
        reading = conditions.get(self.condition)
        return reading is not None and reading.status == "Unknown"


class Delays:
    """The running delays of one node."""

    def __init__(self, rules: list[Rule], present: Taints, now: float) -> None:
        """Start `clearAfter` for the taints that are `present`, since their condition may only just have ended."""
        self._holding_since: dict[Rule, float] = {}
        self._kept_until = {rule: now + rule.clear_after for rule in rules if rule.taints & present}

    def update(self, rules: list[Rule], conditions: Mapping[str, ConditionStatus], now: float) -> None:
        """`rules` are those that select the node. The taints of any other rule go without a delay."""
        unknown_before = (rule for rule, until in self._kept_until.items() if until == math.inf)
        kept = self._kept_until | {rule: now + rule.clear_after for rule in (*self._holding_since, *unknown_before)}
        # A probe that hangs reports Unknown. That is no recovery, so `clearAfter` waits for a definite status.
        kept |= {rule: math.inf for rule in kept if rule.is_unknown(conditions)}
        self._holding_since = {rule: self._holding_since.get(rule, now) for rule in rules if rule.holds(conditions)}
        self._kept_until = {
            rule: until
            for rule, until in kept.items()
            if until > now and rule in rules and rule not in self._holding_since
        }

    @property
    def unhealthy_since(self) -> float:
        """Infinity if no rule's condition holds."""
        return min(self._holding_since.values(), default=math.inf)

    def wanted(self, present: Taints, now: float) -> Taints:
        wanted: Taints = frozenset()
        for rule, since in self._holding_since.items():
            wanted |= rule.taints if now >= since + rule.hold_for else rule.taints & present
        for rule, until in self._kept_until.items():
            if now < until:
                wanted |= rule.taints & present
        return wanted

    def next_change(self, now: float) -> float:
        moments = [since + rule.hold_for for rule, since in self._holding_since.items()]
        return min((moment for moment in (*moments, *self._kept_until.values()) if moment > now), default=math.inf)
