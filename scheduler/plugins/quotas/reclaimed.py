"""Keeps reclaimed room for the pod that reclaimed it."""

from functools import partial

from scheduler.framework import Hold, Pod, Waiting
from scheduler.plugins.quotas.usage import Quotas, requests_any


class ReclaimedRoom:
    """A nomination keeps room only against pods of its priority or lower. These holds cover borrowers above it.

    Without them a victim's replacement could take the room back, and be evicted again. They are derived from the
    nominations, which the API server stores, so a new leader has them too.
    """

    def __init__(self) -> None:
        self._holds: dict[tuple[str, str], Hold] = {}

    def update(self, waiting: Waiting) -> list[Hold]:
        quotas = waiting.cluster.index(Quotas)
        nominees = [pod for pod in waiting.cluster.nominees() if pod.namespace in quotas.guaranteed]
        excess = {namespace: quotas.excess(namespace) for namespace in {pod.namespace for pod in nominees}}
        holds = {}
        for pod in sorted(nominees, key=lambda pod: (pod.created, pod.name)):
            before = excess[pod.namespace]
            after = {name: amount + pod.requests.amounts.get(name, 0) for name, amount in before.items()}
            if requests_any([pod], before) and max(after.values()) <= 0:
                excess[pod.namespace] = after
                key = pod.uid, pod.node_name
                description = f"Room on {pod.node_name} is kept for {pod}, which is within its ElasticQuota's min."
                holds[key] = self._holds.get(key) or Hold([pod], partial(_stays_out, waiting, pod), description)
        self._holds = holds
        return list(holds.values())


def _stays_out(waiting: Waiting, nominee: Pod, pod: Pod) -> bool:
    if pod.priority <= nominee.priority:
        return False
    unit = waiting.unit_of(pod)
    return waiting.cluster.index(Quotas).borrows(unit.pods if unit else [pod], against=nominee.namespace)
