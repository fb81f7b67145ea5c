"""The order in which a node's possible victims are given back, for one node or for all at once."""

from typing import NamedTuple

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers
from scheduler.plugins.preemption.gangs import VictimGangs


class Round(NamedTuple):
    """Pods in groups that are given back whole or not at all. The groups are numbered by node, and then in order."""

    pods: Indexes
    """Positions in the arrays that the round was made from."""
    groups: Indexes
    """The group of each of those."""


def rounds(gangs: VictimGangs, slots: Indexes, rows: Indexes, ranks: Numbers, violating: Mask) -> tuple[Round, Round]:
    """First come the pods that a budget protects, then gangs that would break, the largest first, and then the rest.

    The members of a gang that could not be given back whole, or that was already broken, are free to take. They come
    one by one in the second round, which skips the pods that the first gave back.
    """
    numbers = gangs.numbers.take(slots)
    together, broken = gangs.together.take(numbers), gangs.spare.take(numbers) < 0
    violating = violating & ~together
    breaking = beyond(numbers, gangs.spare, rows, -ranks) & ~broken & ~violating
    grouped = breaking | together
    # A group takes the place of its most important pod.
    _, pair = np.unique(rows[grouped] * len(gangs.size) + numbers[grouped], return_inverse=True)
    places = int(ranks.max(initial=0)) + 1
    first = np.full(len(pair), places)
    np.minimum.at(first, pair, ranks[grouped])
    place = ranks.astype(np.int64)
    place[grouped] = first.take(pair)
    largest = int(gangs.size.max())

    def in_order(pods: Mask, stage: Numbers) -> Round:
        keys = ((rows * (largest + 2) + stage) * places + place)[pods]
        return Round(np.flatnonzero(pods), np.unique(keys, return_inverse=True)[1])

    stage = np.where(violating, 0, np.where(breaking, 1 + largest - gangs.size.take(numbers), 1 + largest))
    whole = in_order(violating | ~broken, stage)
    place = np.where(together, place, ranks)
    return whole, in_order((breaking & ~together) | (broken & ~violating), broken)


def beyond(numbers: Numbers, allowances: Numbers, rows: Indexes, order: Numbers) -> Mask:
    """The pods that find their limit used up, when each node's pods take from it in `order`. Number 0 has none."""
    found = np.zeros(len(numbers), dtype=np.bool_)
    covered = np.flatnonzero(numbers > 0)
    pair = rows.take(covered) * len(allowances) + numbers.take(covered)
    by_pair = np.lexsort((order.take(covered), pair))
    covered, pair = covered.take(by_pair), pair.take(by_pair)
    found[covered] = np.arange(len(pair)) - np.searchsorted(pair, pair) >= allowances.take(numbers.take(covered))
    return found
