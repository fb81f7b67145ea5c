"""Looks on one node for victims that are enough and that the profile's `VictimLimitPlugin`s allow."""

from collections.abc import Callable, Hashable, Sequence

from scheduler.framework import Pod, Trial
from scheduler.plugins.preemption.state import PreemptionState

_MAX_STEPS = 300


class AllowedVictims:
    """Takes pods for as long as they are allowed, the cheapest first, and backtracks when the rest cannot stay.

    It assumes that part of an allowed set is allowed too. The set that it finds may hold pods that could be spared.
    """

    def __init__(self, state: PreemptionState, row: int, allows: Callable[[list[Pod]], bool]) -> None:
        self._state = state
        self._node = state.only(row)
        self._allows = allows
        self._steps = 0
        self.runs = 0
        """How often it has run the filters."""

    def run(self, awaited: Sequence[Pod], groups: list[list[Pod]]) -> list[Pod] | None:
        """`groups` is in the order of the reprieve. The pod must fit once all of them are gone."""
        seen: set[Pod] = set()
        choices = []
        for group in reversed(groups):
            if seen.isdisjoint(group):
                seen.update(group)
                choices.append(group)
        with self._state.attempt.trial() as trial:
            for pod in (*awaited, *(pod for group in choices for pod in group)):
                trial.remove(pod)
            return self._extend(trial, [], choices, set())

    def _extend(
        self, trial: Trial, taken: list[Pod], choices: list[list[Pod]], tried: set[Hashable]
    ) -> list[Pod] | None:
        """`taken` and `choices` are off the node. They are so again when it fails."""
        restored: list[Pod] = []
        for at, group in enumerate(choices):
            self._steps += 1
            if self._steps > _MAX_STEPS:
                break
            if (kind := self._kind(group)) not in tried and self._allows(taken + group):
                if found := self._extend(trial, taken + group, choices[at + 1 :], tried):
                    return found
                tried = tried | {kind}
            for pod in group:
                trial.restore(pod)
            restored += group
            self.runs += 1
            if not self._state.attempt.passing(self._node).any():
                break
        else:
            return taken
        for pod in restored:
            trial.remove(pod)
        return None

    def _kind(self, group: list[Pod]) -> Hashable:
        """Equal for replicas: if taking one leads nowhere, so does taking another in its place."""
        pod, incoming = group[0], self._state.pod
        if self._state.gangs.together[self._state.gangs.number_of(pod)] or len(group) > 1:
            return pod.uid
        labels = pod.labels if incoming.affinity_terms or incoming.spread or not pod.controller else None
        held = pod.requests, pod.host_ports, pod.claims, pod.disks, pod.inline_volumes, pod.device_claims
        return pod.namespace, pod.controller, pod.priority, pod.affinity_terms, labels, held
