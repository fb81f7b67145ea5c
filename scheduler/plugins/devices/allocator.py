"""Answers for many nodes at once whether a pod's unallocated claims can be met.

Counting the free candidates of each request rules most nodes out, and for a single plain request it is the whole
answer. The search runs only on the nodes that counting leaves open, and once for all nodes that are alike. Its answer
is kept until that node changes.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers
from scheduler.plugins.devices.device import Counter
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import MAX_DEVICES, ResourceClaim
from scheduler.plugins.devices.layout import layout
from scheduler.plugins.devices.matching import Matches
from scheduler.plugins.devices.requests import MAX_SUBREQUESTS, CannotAllocate, Constraint, Option, Request, spec_of
from scheduler.plugins.devices.search import Candidate, Need, OutOfSteps, Picks, Search
from scheduler.plugins.devices.usage import Usage

STEPS_PER_NODE = 20_000
# Long searches that find nothing share an allowance. While it is spent, a node gets only what an easy case needs.
_WASTED_STEPS = 100_000
_FEW_STEPS = 200
_ALLOWANCE_SECONDS = 10.0


class Verdict(IntEnum):
    """A verdict of 0 or more means that the claims fit, and is the node's raw score."""

    NO_FIT = -1
    OUT_OF_STEPS = -2
    POSTPONED = -3
    """The node has not had its full search yet."""


@dataclass(slots=True)
class _Remembered:
    """The searches for one list of claim specs."""

    verdicts: Numbers
    versions: Numbers
    wasted: int = 0
    renew_at: float = 0.0


class Allocator:
    def __init__(self, claims: Sequence[ResourceClaim], index: Devices, usage: Usage) -> None:
        """Raises CannotAllocate."""
        self.claims = claims
        self.index = index
        self.usage = usage
        self.count_nominees: Callable[[Mask], None] | None = None
        """Adds to `usage` what the nominees of some nodes will take. That is put off until an answer depends on it."""
        self._is_vacant = False
        self.specs = tuple(map(spec_of, claims))
        self.requests = [(number, each) for number, spec in enumerate(self.specs) for each in spec.requests]
        """Each with the number of its claim."""
        self._admin_claims = {number for number, each in self.requests if each.options[0].admin}
        if index.matcher.resume():
            index.versions.touch()
        self.matches: dict[Option, Matches] = {}
        for option in (option for _, request in self.requests for option in request.options):
            try:
                self.matches[option] = index.matcher.matches(option.criteria)
            except CannotAllocate as error:
                raise CannotAllocate(f"request {option.name}: {error}") from None

    def free(self, option: Option, devices: Mask) -> Mask:
        return devices if option.admin else devices & ~self.usage.taken

    def undecided(self, option: Option) -> Mask:
        """The devices that an option would have to look at, but for which its selectors have no answer."""
        undecided = self.matches[option].undecided
        return self.free(option, undecided) if option.count_wanted else undecided

    def enough(self, option: Option, *, if_all_were_free: bool = False) -> Mask:
        """The nodes that have as many candidates as the option wants."""
        inventory, matches = self.index.inventory, self.matches[option]
        counts = inventory.per_node(matches.usable if if_all_were_free else self.free(option, matches.usable))
        if option.count_wanted:
            return (counts >= option.count_wanted) & (option.count_wanted <= MAX_DEVICES)
        wanted = inventory.per_node(self._all_of(option) | matches.undecided)
        complete: Mask = (counts > 0) & (counts == wanted) & (counts <= MAX_DEVICES) & ~inventory.near_bad_pool()
        return complete

    def _all_of(self, option: Option) -> Mask:
        """What `allocationMode: All` asks for. A tainted device is among them, and so makes the request fail."""
        matches, devices = self.matches[option], self.index.inventory.devices
        wanted = matches.selected.copy()
        for slot in np.flatnonzero(matches.selected & ~matches.usable).tolist():
            wanted[slot] = devices[slot].share(option.criteria.capacity) is not None
        return wanted

    def relevant(self) -> Mask:
        """The devices that some option could take."""
        found = np.zeros(len(self.usage.taken), dtype=np.bool_)
        for matches in self.matches.values():
            found |= matches.usable
        return found

    def decided_by_counting(self) -> Mask:
        """The nodes on which there is nothing to get in the way of a request that has enough free candidates."""
        inventory, nodes = self.index.inventory, self.index.cluster.nodes
        if len(self.requests) > 1 or any(spec.constraints for spec in self.specs):
            return np.zeros_like(nodes)
        entangled = self.relevant() & (inventory.shareable | inventory.partitioned)
        return inventory.per_node(entangled) == 0 if entangled.any() else nodes

    def verdicts(self, nodes: Mask) -> Numbers:
        """A `Verdict` for each of the nodes. The other rows mean nothing."""
        scores, hopeful = self._counted(nodes)
        if self.count_nominees and hopeful.any():
            self.count_nominees(hopeful)
            scores, hopeful = self._counted(hopeful)
        verdicts = np.where(hopeful, scores, Verdict.NO_FIT)
        if (unsettled := hopeful & ~self.decided_by_counting()).any():
            verdicts[unsettled] = self._searched(unsettled)[unsettled]
        return verdicts

    def _counted(self, nodes: Mask) -> tuple[Numbers, Mask]:
        """The nodes on which each request has enough candidates, and their scores if that is all it takes."""
        scores, hopeful = np.zeros(len(nodes), dtype=np.int64), nodes
        for _, request in self.requests:
            met, stopped = np.zeros((2, len(nodes)), dtype=np.bool_)
            for position, option in enumerate(request.options):
                first = self.enough(option) & ~met & ~stopped
                met |= first
                if request.prioritized:
                    scores[first] += MAX_SUBREQUESTS - position
                    # A selector's error is no mismatch, so it does not lead on to the next option.
                    stopped |= self.index.inventory.per_node(self.undecided(option)) > 0
            hopeful = hopeful & met
        if len(self.requests) > 1:
            inventory, relevant = self.index.inventory, self.relevant()
            together = inventory.per_node(relevant & ~self.usage.taken) >= self.least_devices()
            hopeful = hopeful & (together | (inventory.per_node(relevant & inventory.shareable) > 0))
        return scores, hopeful

    def least_devices(self) -> int:
        """How many free devices all requests take together, if none can be shared."""
        exclusive = (request for _, request in self.requests if not request.options[0].admin)
        return sum(min(option.count_wanted or 1 for option in request.options) for request in exclusive)

    def could_fit(self, nodes: Mask) -> Mask:
        """Those of the nodes on which the claims might fit if no device were in use."""
        for _, request in self.requests:
            nodes = nodes & np.logical_or.reduce([self.enough(each, if_all_were_free=True) for each in request.options])
        unsettled = nodes & ~self.decided_by_counting()
        # A selector's error counts only on a free device, so freeing all of them could be worse than freeing some.
        if not unsettled.any() or any(matches.undecided.any() for matches in self.matches.values()):
            return nodes
        vacant = Allocator(self.claims, self.index, Usage(self.index.inventory, {}, np.zeros_like(self.usage.taken)))
        vacant._is_vacant = True
        possible: Mask = nodes & ~(unsettled & (vacant.verdicts(unsettled) == Verdict.NO_FIT))
        return possible

    def with_nominees_on(self, nodes: Mask) -> "Allocator":
        if self.count_nominees:
            self.count_nominees(nodes)
        return self

    def _searched(self, nodes: Mask) -> Numbers:
        index, size, now = self.index, len(nodes), self.index.cluster.now()
        known: _Remembered = index.searches.get(
            (self.specs, size, self._is_vacant), lambda: _Remembered(*np.zeros((2, size), dtype=np.int64))
        )
        if now >= known.renew_at:
            known.wasted, known.renew_at = 0, now + _ALLOWANCE_SECONDS
            known.versions[known.verdicts == Verdict.POSTPONED] = 0
        versions = index.versions.by_row.copy()
        for slot in self.usage.changed:
            versions[index.rows_affected_by(slot)] = -1
        if not (rows := np.flatnonzero(nodes & ((known.versions != versions) | (versions < 0))).tolist()):
            return known.verdicts
        options = [option for _, request in self.requests for option in request.options]
        free = np.array([self.free(option, self.matches[option].usable) for option in options])
        undecided = np.array([self.undecided(option) for option in options])
        attributes = sorted({each.attribute for spec in self.specs for each in spec.constraints})
        for row in rows:
            index.cluster.check_time()
            slots = index.inventory.slots_on(row)
            wanted = tuple(self._wanted(option, row, slots) for option in options)
            open_slots = slots[free[:, slots].any(axis=0)]
            candidates = free[:, open_slots]
            devices = layout([index.inventory.devices[slot] for slot in open_slots.tolist()], attributes, self.usage)
            key = self.specs, wanted, undecided[:, slots].any(axis=1).tobytes(), candidates.tobytes(), devices
            few_steps = _FEW_STEPS + 4 * len(slots) - int(candidates.sum())
            try:
                verdict = index.by_layout.get(key, partial(self._verdict, row, known, few_steps))
            except OutOfSteps:
                verdict = Verdict.POSTPONED
            known.verdicts[row], known.versions[row] = verdict, versions[row]
        return known.verdicts

    def _verdict(self, row: int, known: _Remembered, few_steps: int) -> int:
        """Raises OutOfSteps if the allowance is spent and this is no easy case."""
        is_spent = known.wasted >= _WASTED_STEPS
        if is_spent and few_steps < 0:
            raise OutOfSteps
        left, requests = self._needs(row)
        search = Search(left, few_steps if is_spent else STEPS_PER_NODE)
        try:
            verdict = _score(search.run(requests), self.requests)
        except OutOfSteps:
            if is_spent:
                raise
            verdict = Verdict.OUT_OF_STEPS
        if verdict < 0:
            known.wasted += max(0, STEPS_PER_NODE - search.steps - few_steps)
        return verdict

    def _wanted(self, option: Option, row: int, slots: Indexes) -> int:
        """How many devices an option takes on a node. It is above the limit if All cannot be met there."""
        if option.count_wanted:
            return option.count_wanted
        matches = self.matches[option]
        count = int(np.count_nonzero(self._all_of(option)[slots]))
        met = count and count == np.count_nonzero(matches.usable[slots]) and not matches.undecided[slots].any()
        return count if met and not self.index.inventory.bad_pools_on(row) else MAX_DEVICES + 1

    def search(
        self, row: int, *, without: Sequence[Constraint] = (), reluctance: Numbers | None = None
    ) -> Picks | None:
        """The devices for each request on one node, trying them in the order of `reluctance`. Raises OutOfSteps."""
        left, requests = self._needs(row, without, reluctance)
        return Search(left, STEPS_PER_NODE).run(requests)

    def _needs(
        self, row: int, without: Sequence[Constraint] = (), reluctance: Numbers | None = None
    ) -> tuple[dict[Counter, int], list[list[Need]]]:
        """What remains of the counters, and the options of each request."""
        slots, left = self.index.inventory.slots_on(row), dict[Counter, int]()
        if reluctance is not None:
            slots = slots[np.argsort(reluctance[slots], kind="stable")]
        requests = []
        for number, request in self.requests:
            needs = []
            for option in request.options:
                constraints = dict.fromkeys(each for each in self.specs[number].constraints if each not in without)
                covering = [each for each in constraints if option.is_named_in(each.requests)]
                found = (
                    self._candidate(slot, number, option, left)
                    for slot in slots[self.free(option, self.matches[option].usable)[slots]].tolist()
                )
                candidates = [each for each in found if all(each.device.attribute(c.attribute) for c in covering)]
                needs.append(Need(number, option, self._wanted(option, row, slots), candidates, covering))
                if request.prioritized and self.undecided(option)[slots].any():
                    break
            requests.append(needs)
        return left, requests

    def _candidate(self, slot: int, claim: int, option: Option, left: dict[Counter, int]) -> Candidate:
        device, usage = self.index.inventory.devices[slot], self.usage
        if option.admin and not device.shareable:
            return Candidate(device, ((slot, claim),), {}, {})
        # As in kube-scheduler, it cannot have what this claim or an earlier one of the pod takes with admin access.
        tokens: tuple[Hashable, ...] = (slot, *((slot, each) for each in self._admin_claims if each <= claim))
        if device.shareable:
            tokens = ((slot, claim, option.name.partition("/")[0]),)
        if option.admin or not (device.shareable or device.counters):
            return Candidate(device, tokens, {}, {})
        counters = {} if usage.is_used(device) else device.counters
        if counters:
            left.update(usage.counters_left(device.id[:2]))
        capacity = {Counter(device.id, k): v for k, v in (device.share(option.criteria.capacity) or {}).items()}
        if capacity:
            left.update(usage.capacity_left(device))
        return Candidate(device, tokens, capacity, counters)


def _score(picks: Picks | None, requests: Sequence[tuple[int, Request]]) -> int:
    if picks is None:
        return Verdict.NO_FIT
    chosen = zip(picks, requests, strict=True)
    return sum(MAX_SUBREQUESTS - each.options.index(need.option) for (need, _), (_, each) in chosen if each.prioritized)
