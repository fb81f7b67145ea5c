"""What a scheduler made of one pod, in terms that both can be read into."""

from dataclasses import dataclass, field, fields


@dataclass(kw_only=True)
class Outcome:
    feasible: frozenset = frozenset()
    """The nodes that the pod may take. Just its nominated node, if it fits there."""
    totals: dict = field(default_factory=dict)
    """By node. Empty unless there was a choice."""
    scores: dict = field(default_factory=dict)
    """Weighted, by plugin and node. Zeroes are left out, so that a skipped plugin equals one that gives nothing."""
    message: str = ""
    nominated: str = ""
    victims: frozenset = frozenset()

    @property
    def best(self):
        top = max(self.totals.values(), default=0)
        return sorted(node for node in self.feasible if self.totals.get(node, 0) == top)

    @property
    def kind(self):
        return "placed" if self.feasible else "nominated" if self.nominated else "refused"

    @property
    def refusal(self):
        """The message without its part on preemption."""
        return self.message.partition(" preemption: ")[0]


def differences(theirs, ours):
    """A line for each side of each field that differs."""
    lines = []
    for name in (each.name for each in fields(Outcome)):
        left, right = getattr(theirs, name), getattr(ours, name)
        # Scores are relative, so they say nothing once the nodes differ.
        if left == right or (isinstance(left, dict) and theirs.feasible != ours.feasible):
            continue
        if isinstance(left, dict):
            keys = sorted(key for key in left.keys() | right.keys() if left.get(key) != right.get(key))
            left, right = ({key: side.get(key) for key in keys} for side in (left, right))
        elif isinstance(left, frozenset):
            left, right = sorted(left), sorted(right)
        lines += [f"{name}, kube-scheduler: {left}", f"{name}, Berth:          {right}"]
    return lines
