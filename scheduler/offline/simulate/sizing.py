"""Finds the number of copies for `--add-nodes NAME=auto`."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from scheduler.offline.simulate.new_nodes import MAX_NEW_NODES

T = TypeVar("T")


class Trial(NamedTuple, Generic[T]):
    result: T
    unplaced: int
    has_spare_nodes: bool
    """So many copies stayed idle that any pod or gang which could use them would have."""
    shortages: frozenset[str] = frozenset()
    """What gangs lack in total. That can exceed what their members request, so idle copies may still be too few."""


def fewest_copies(run: Callable[[int], Trial[T]]) -> tuple[T, T]:
    """Doubles the number until more copies cannot help, and then bisects for the fewest that place as many pods.

    Returns the result with that number, and the one with the most copies.
    """
    counts = {0: (best := run(0)).unplaced}
    enough, earlier_shortages = 0, best.shortages
    # A shortage names the free room, so it changes for as long as copies add to that.
    while best.unplaced and (not best.has_spare_nodes or best.shortages - earlier_shortages) and enough < MAX_NEW_NODES:
        enough, earlier_shortages = min(enough * 2 or 1, MAX_NEW_NODES), best.shortages
        counts[enough] = (best := run(enough)).unplaced
    with_most = best.result
    if (first := min(counts, key=counts.__getitem__)) < enough:
        enough, best = first, run(first)
    too_few = max((number for number in counts if number < enough), default=0)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if (trial := run(middle)).unplaced <= best.unplaced:
            enough, best = middle, trial
        else:
            too_few = middle
    return best.result, with_most
