"""The waiting members of a gang, sorted into kinds, and the orders in which they are worth trying."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice

from scheduler.engine.cycle import Cycle
from scheduler.engine.results import ExtenderResult
from scheduler.framework import AffinityTerm, Pod, VictimLimitPlugin
from scheduler.model.node import HOSTNAME

_MOST_TIES = 4


def attracting_terms(pod: Pod) -> list[AffinityTerm]:
    return [term for term in pod.affinity_terms if not term.weight and not term.repels]


def depends_on_peers(pod: Pod) -> bool:
    """Whether another pod's arrival may let it onto a node."""
    return bool(attracting_terms(pod)) or any(constraint.required for constraint in pod.spread)


class Members:
    """Members of one kind get the same answers from the filters, so they can stand in for each other."""

    def __init__(self, pods: Sequence[Pod], cycle: Cycle, extenders: Mapping[str, ExtenderResult]) -> None:
        self._cycle = cycle
        profile, numbers = cycle.profile, dict[Hashable, int]()
        readers = [*profile.filters, *profile.post_filters, *profile.reserve]
        self.kind = {
            pod.uid: numbers.setdefault(
                (cycle.cache.shape_of(pod, readers), pod.uid in extenders and pod.uid), len(numbers)
            )
            for pod in pods
        }
        """By UID."""
        self.pods = sorted(pods, key=lambda pod: pod.name, reverse=True)

    def by_kind(self, pods: Sequence[Pod]) -> list[list[Pod]]:
        kinds: dict[int, list[Pod]] = {}
        for pod in pods:
            kinds.setdefault(self.kind[pod.uid], []).append(pod)
        return list(kinds.values())

    def kinds_of(self, pods: Sequence[Pod]) -> tuple[int, ...]:
        return tuple(self.kind[pod.uid] for pod in pods)

    def ordered(self, pods: Sequence[Pod], needed: int, key: Callable[[Pod], tuple[float, ...]]) -> list[Pod]:
        """By priority if some may be left out, then the nominated ones, and then by `key`."""
        choosing, nominated = len(pods) > needed, self._cycle.cache.nominated_node
        return sorted(pods, key=lambda pod: (-pod.priority * choosing, not nominated(pod.uid), key(pod)))

    def sizes(self, pods: Sequence[Pod]) -> dict[str, float]:
        """By UID, the largest share that a member takes of the largest node."""
        sizes, capacity = dict[str, float](), self._cycle.cluster.capacity
        for kind in self.by_kind(pods):
            shares = (amount / max(capacity(name).largest, 1) for name, amount in kind[0].requests.amounts.items())
            sizes.update(dict.fromkeys((pod.uid for pod in kind), max(shares)))
        return sizes

    def preemptors(self, needed: int) -> Iterator[list[Pod]]:
        """The sets of members to preempt for, the strongest first. A set evicts only below its lowest priority."""
        sizes = self.sizes(self.pods)
        ranked = self.ordered(self.pods, 0, lambda pod: (not pod.may_preempt, sizes[pod.uid]))
        fewest = ranked[:needed]
        for priority in sorted({pod.priority for pod in ranked[needed - 1 :]}, reverse=True):
            pods = [pod for pod in self.pods if pod.priority >= priority]
            if not any(pod.may_preempt for pod in pods):
                continue
            if len(self.by_kind(pods)) == 1:
                yield fewest
                continue
            yield pods
            # A plugin that limits victims judges the set as a whole, so spare members would count against it.
            if len(pods) > needed and self._cycle.profile.at(VictimLimitPlugin) and priority == fewest[-1].priority:
                yield fewest

    def ties(self, pods: Sequence[Pod]) -> Iterator[tuple[str, list[Pod]]]:
        """Each topology key with the members that affinity to each other, or a claim, may tie to one of its domains."""
        kinds, selects = self.by_kind(pods), self._cycle.cluster.selects
        terms = dict.fromkeys(term for kind in kinds for term in attracting_terms(kind[0]))
        for term in islice(terms, _MOST_TIES):
            if any(selects(term.pods, kind[0]) for kind in kinds):
                tied = (kind for kind in kinds if term in kind[0].affinity_terms or selects(term.pods, kind[0]))
                yield term.topology_key, [pod for kind in tied for pod in kind]
        sharing: dict[str, dict[str, Pod]] = {}
        for pod in pods:
            for use in pod.device_claims:
                if not use.template:
                    sharing.setdefault(use.claim_name, {})[pod.uid] = pod
        for users in islice((each for each in sharing.values() if len(each) > 1), _MOST_TIES):
            yield HOSTNAME, list(users.values())

    def choices_matter(self, pods: Sequence[Pod]) -> bool:
        """False for identical members with rules on at most one topology key: any choice of nodes fits as many."""
        keys = {term.topology_key for term in pods[0].affinity_terms if not term.weight}
        keys.update(constraint.topology_key for constraint in pods[0].spread if constraint.required)
        return len(keys) > 1 or len(self.by_kind(pods)) > 1
