"""Finds devices for all of a pod's requests among the candidates of one node.

The search is depth-first and complete. Before it chooses, it tries to prove that nothing can fit: by bipartite
matching of requests to devices and to distinct values, by taking each value of a matched attribute in turn, and by
summing counters. What that leaves open is bounded by a budget of steps.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from scheduler.plugins.devices.device import Counter, Device
from scheduler.plugins.devices.kinds import MAX_DEVICES
from scheduler.plugins.devices.requests import Constraint, Option


class OutOfSteps(Exception):
    pass


class Candidate(NamedTuple):
    device: Device
    tokens: tuple[Hashable, ...]
    """No two chosen candidates may have a token in common. Matching looks at the first."""
    capacity: Mapping[Counter, int]
    """What this choice takes from a device that can be shared."""
    counters: Mapping[Counter, int]
    """What the device takes from its pool, once, however many shares of it are chosen."""


@dataclass(frozen=True, slots=True, eq=False)
class Need:
    """One option of one request, on one node."""

    claim: int
    option: Option
    count: int
    candidates: Sequence[Candidate]
    constraints: Sequence[Constraint]


Picks = list[tuple[Need, list[Candidate]]]
_Group = tuple[int, Constraint]


class Search:
    def __init__(self, left: Mapping[Counter, int], steps: int) -> None:
        """`left` is what remains of every counter that a candidate draws on."""
        self.steps = steps
        self._left = dict(left)
        self._tokens: set[Hashable] = set()
        self._drawing: set[Device] = set()
        self._has_failed = False

    def run(self, requests: Sequence[Sequence[Need]], chosen: Sequence[Need] = ()) -> Picks | None:
        """Gives each request its first option with which all the others still fit. Raises OutOfSteps."""
        if not requests:
            return self._with_matched_values(chosen)
        if len(requests[0]) > 1 and chosen and self._copy_fails(chosen):
            return None
        for need in requests[0]:
            total = need.count + sum(each.count for each in chosen if each.claim == need.claim)
            if total <= MAX_DEVICES and len(need.candidates) >= need.count:
                if len(requests[0]) > 1 and not self._may_fit([*chosen, need, *map(_weakest, requests[1:])]):
                    continue
                if (picks := self.run(requests[1:], [*chosen, need])) is not None:
                    return picks
        return None

    def _copy_fails(self, chosen: Sequence[Need]) -> bool:
        """Whether the options chosen so far fail among themselves, so that no later choice need be tried."""
        other = Search(self._left, self.steps)
        try:
            return other._with_matched_values(chosen) is None
        finally:
            self.steps = other.steps

    def _spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def _with_matched_values(self, needs: Sequence[Need], settled: tuple[_Group, ...] = ()) -> Picks | None:
        """Takes each value of the next matched attribute in turn, and keeps only the candidates that have it."""
        groups = ((need.claim, each) for need in needs for each in need.constraints if not each.distinct)
        if (group := next((each for each in groups if each not in settled), None)) is None:
            self._has_failed = False
            return self._choose(needs, 0, [])
        if not self._may_fit(needs):
            return None
        claim, constraint = group
        by_value: dict[Need, dict[Hashable, list[Candidate]]] = {}
        for need in needs:
            if need.claim == claim and constraint in need.constraints:
                by_value[need] = defaultdict(list)
                for candidate in need.candidates:
                    by_value[need][candidate.device.attribute(constraint.attribute)].append(candidate)
        for value in list(next(iter(by_value.values()))):
            self._spend(len(by_value))
            if all(len(having[value]) >= need.count for need, having in by_value.items()):
                narrowed = [replace(n, candidates=by_value[n][value]) if n in by_value else n for n in needs]
                if (picks := self._with_matched_values(narrowed, (*settled, group))) is not None:
                    return picks
        return None

    def _choose(self, needs: Sequence[Need], start: int, taken: list[Candidate]) -> Picks | None:
        """`taken` is what the first need has so far. It goes on from `start`, so no set is tried twice."""
        if not needs:
            return []
        need = needs[0]
        if len(taken) == need.count:
            rest = self._choose(needs[1:], 0, [])
            return None if rest is None else [(need, taken), *rest]
        missing = need.count - len(taken)
        for position in range(start, len(need.candidates) - missing + 1):
            self._spend(1)
            candidate = need.candidates[position]
            if not self._is_open(need, candidate):
                continue
            # The first descent usually works, so the proofs are tried only once it has failed.
            if self._has_failed and not self._may_fit(
                [replace(need, count=missing, candidates=need.candidates[position:]), *needs[1:]]
            ):
                break
            tokens, draws = set(_tokens(need, candidate)), self._draws(candidate)
            first_share = candidate.device not in self._drawing and bool(candidate.counters)
            self._apply(tokens, draws, candidate.device if first_share else None, -1)
            if (picks := self._choose(needs, position + 1, [*taken, candidate])) is not None:
                return picks
            self._apply(tokens, draws, candidate.device if first_share else None, 1)
        self._has_failed = True
        return None

    def _apply(self, tokens: set[Hashable], draws: Mapping[Counter, int], device: Device | None, sign: int) -> None:
        self._tokens ^= tokens
        if device:
            self._drawing ^= {device}
        for counter, amount in draws.items():
            self._left[counter] += sign * amount

    def _draws(self, candidate: Candidate) -> Mapping[Counter, int]:
        if not candidate.counters or candidate.device in self._drawing:
            return candidate.capacity
        return {**candidate.capacity, **candidate.counters}

    def _is_open(self, need: Need, candidate: Candidate) -> bool:
        if not self._tokens.isdisjoint(_tokens(need, candidate)):
            return False
        return all(amount <= self._left[counter] for counter, amount in self._draws(candidate).items())

    def _may_fit(self, needs: Sequence[Need]) -> bool:
        """False only if the needs certainly cannot all be met beside what is chosen."""
        self._spend(sum(len(need.candidates) for need in needs))
        still_open = [(need, [each for each in need.candidates if self._is_open(need, each)]) for need in needs]
        if not self._can_match([(need.count, [each.tokens[0] for each in found]) for need, found in still_open]):
            return False
        by_group: dict[_Group, list[tuple[int, list[Hashable]]]] = defaultdict(list)
        for need, found in still_open:
            for constraint in need.constraints:
                if constraint.distinct:
                    values: list[Hashable] = [each.device.attribute(constraint.attribute) for each in found]
                    by_group[need.claim, constraint].append((need.count, list(dict.fromkeys(values))))
        return all(map(self._can_match, by_group.values())) and (not self._left or self._sums_fit(still_open))

    def _can_match(self, wants: Sequence[tuple[int, Sequence[Hashable]]]) -> bool:
        """Whether each can get its number of items to itself, by augmenting paths."""
        if any(len(items) < count for count, items in wants):
            return False
        owner: dict[Hashable, int] = {}

        def augment(who: int, visited: set[int]) -> bool:
            self._spend(1)
            visited.add(who)
            items = wants[who][1]
            for item in items:
                if item not in owner:
                    owner[item] = who
                    return True
            for item in items:
                if owner[item] not in visited and augment(owner[item], visited):
                    owner[item] = who
                    return True
            return False

        return all(augment(who, set()) for who, (count, _) in enumerate(wants) for _ in range(count))

    def _sums_fit(self, still_open: Picks) -> bool:
        """For each counter name, whether the cheapest choices fit in what all counters of that name have left."""
        within_reach: set[Counter] = set()
        least: dict[str, int] = defaultdict(int)
        for need, found in still_open:
            costs: dict[str, list[int]] = defaultdict(list)
            for candidate in found:
                by_name: dict[str, int] = defaultdict(int)
                # Several shares of a device pay for its counters only once.
                draws = candidate.capacity if candidate.device.shareable else candidate.counters
                within_reach.update(draws)
                for counter, amount in draws.items():
                    by_name[counter.name] += amount
                for name, amount in by_name.items():
                    costs[name].append(amount)
            for name, amounts in costs.items():
                least[name] += sum(sorted(amounts)[: max(0, need.count - (len(found) - len(amounts)))])
        for counter in within_reach:
            least[counter.name] -= self._left[counter]
        return all(excess <= 0 for excess in least.values())


def _tokens(need: Need, candidate: Candidate) -> Iterator[Hashable]:
    yield from candidate.tokens
    for constraint in need.constraints:
        if constraint.distinct:
            yield need.claim, constraint, candidate.device.attribute(constraint.attribute)


def _weakest(options: Sequence[Need]) -> Need:
    """A need that can be met whenever one of the options can."""
    if len(options) == 1:
        return options[0]
    candidates = {each.tokens[0]: each._replace(capacity={}) for need in options for each in need.candidates}
    count = min(need.count for need in options)
    return replace(options[0], count=count, candidates=list(candidates.values()), constraints=())
