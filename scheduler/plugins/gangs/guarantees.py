"""How room that is kept for a gang yields to CapacityScheduling's guarantees, in a profile that has that plugin."""

from collections.abc import Sequence

import numpy as np

from scheduler.framework import Cluster, Mask, Pod
from scheduler.plugins.quotas import CapacityScheduling
from scheduler.plugins.quotas.usage import Quotas
from scheduler.plugins.quotas.victims import Victims


def _has_quotas(pod: Pod, cluster: Cluster) -> bool:
    return CapacityScheduling.name in cluster.plugins_of(pod)


def could_reclaim(unit: Sequence[Pod], others: Sequence[Pod], cluster: Cluster) -> bool:
    """Whether the unit could evict `others` if they ran. Keeping their room from it would only evict someone else."""
    if not (unit[0].may_preempt and _has_quotas(unit[0], cluster)):
        return False
    quotas = cluster.index(Quotas)
    return quotas.within_min(unit) and quotas.borrows(others, against=unit[0].namespace)


def preemptible(unit: Sequence[Pod], first: Pod, cluster: Cluster) -> Mask:
    """By slot: the pods whose room a gang could take, where `first` is its most important member."""
    placed = cluster.placed
    found: Mask = (placed.priority < first.priority) & first.may_preempt
    if _has_quotas(first, cluster) and cluster.index(Quotas).guaranteed:
        victims = Victims(unit, cluster)
        found &= ~victims.protected()
        if victims.reclaims:
            found |= victims.borrowed() | np.isfinite(placed.due)
    return found & (placed.row >= 0)
