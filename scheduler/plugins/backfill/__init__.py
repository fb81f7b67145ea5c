"""Keeps gangs and large pods from starving: one that has waited holds room as it frees, and short pods may use it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import structlog
from pydantic import Field

from scheduler.framework import Change, Cluster, Hold, HoldPlugin, Plugin, PluginArgs, Pod, Sample, Waiting
from scheduler.plugins.backfill.ending import Endings
from scheduler.plugins.backfill.holder import Holder
from scheduler.plugins.backfill.planning import NoPlan, Plan, must_start, plan
from scheduler.plugins.quotas import CapacityScheduling
from scheduler.plugins.quotas.usage import Quotas

log = structlog.get_logger()

# Looking for a holder sorts the queue, so it is done once a second, and a second later for each this many pods.
_PODS_PER_SECOND = 500
_PLANS_PER_SCAN = 20
# This limit applies only in the daemon, since elsewhere the clock stands still during a scan.
_PLANNING_SECONDS_PER_SCAN = 0.25
_SECONDS_UNTIL_REPLANNED = 10.0
_PAUSE_PER_PLANNING_SECOND = 60


class _Stalls(NamedTuple):
    times: int = 0
    barred_until: float = 0.0


class Backfill(HoldPlugin):
    """Holds room for the first unit in queue order that has waited long enough and could fit. It evicts nobody."""

    class Args(PluginArgs):
        reserve_after_seconds: int = Field(default=60, ge=0, le=10**9)
        stalled_after_seconds: int = Field(default=4 * 3600, ge=1, le=10**9)
        max_holders: int = Field(default=1, ge=1, le=100)

    args: Args
    indexes = (Endings,)
    gauges = {
        "berth_backfill_holders": "Pods and gangs for which Backfill holds room.",
        "berth_backfill_idle_room": "Held room that no pod uses, by resource: cores for cpu, and else whole units.",
    }
    wakes_on = Change.POD_LEFT | Change.POD_CHANGED | Change.OBJECT | Change.POD_GROUP
    judges_by_shape = True
    shape_ignores = ("annotations", "claims", "device_claims")

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self._has_quotas = False
        self._holders: list[Holder] = []
        self._stalls: dict[str, _Stalls] = {}
        """By pod UID."""
        self._no_plan_until: dict[Hashable, float] = {}
        self._scanned_at = float("-inf")

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        self._has_quotas = any(isinstance(each, CapacityScheduling) for each in plugins)

    def holds(self, waiting: Waiting) -> list[Hold]:
        cluster, before, self._holders = waiting.cluster, self._holders, []
        for holder in before:
            if self._goes_on(holder, waiting):
                self._keep(holder)
        pause = len(cluster.pending_pods()) // _PODS_PER_SECOND + (len(self._holders) == len(before))
        if len(self._holders) < self.args.max_holders and not 0 <= cluster.now() - self._scanned_at < pause:
            self._scan(waiting)
        return [holder.hold for holder in self._holders]

    def _keep(self, holder: Holder) -> None:
        holder.ahead = tuple(self._holders)
        self._holders.append(holder)

    def _goes_on(self, holder: Holder, waiting: Waiting) -> bool:
        cluster = waiting.cluster
        unit = next(filter(None, map(waiting.unit_of, holder.unit)), None)
        started = unit and len(unit.pods) < len(holder.unit) and waiting.gang_has_started(unit.pods[0])
        if unit is None or started or not self._may_hold(unit.pods, holder.plan.pods, cluster):
            return False
        if not holder.follow(unit.pods):
            if isinstance(again := self._plan(unit.pods, waiting), NoPlan):
                return False
            holder.adopt(unit.pods, again)
        if cluster.now() - holder.progressed_at < self.args.stalled_after_seconds:
            return True
        times = 1 + max(self._stalls.get(uid, _Stalls()).times for uid in holder.uids)
        seconds = self.args.stalled_after_seconds * 2 ** min(times - 1, 32)
        self._stalls |= dict.fromkeys(holder.uids, _Stalls(times, cluster.now() + seconds))
        log.info("released held room, which had stopped draining", unit=holder.plan.owner, holds_again_in=seconds)
        return False

    def _may_hold(self, unit: Sequence[Pod], needed: Sequence[Pod], cluster: Cluster) -> bool:
        """A unit that is nominated has its room already. A gang's spare members do not count against its quota."""
        if any(map(cluster.nominated_node, unit)):
            return False
        return not (self._has_quotas and cluster.index(Quotas).over_max(needed))

    def _plan(self, unit: Sequence[Pod], waiting: Waiting) -> Plan | NoPlan:
        return plan(waiting, unit, beside=[pod for holder in self._holders for pod in holder.plan.pods])

    def _scan(self, waiting: Waiting) -> None:
        cluster, plans, spent = waiting.cluster, 0, 0.0
        now = self._scanned_at = cluster.now()
        self._no_plan_until = {key: until for key, until in self._no_plan_until.items() if until > now}
        if self._stalls:
            self._stalls = {pod.uid: self._stalls[pod.uid] for pod in cluster.pending_pods() if pod.uid in self._stalls}
        for pods, since in waiting.units():
            if now - since < self.args.reserve_after_seconds or self._is_barred(pods, now):
                continue
            alike = len(pods), frozenset(map(_template, pods))
            if alike in self._no_plan_until or not self._may_hold(pods, must_start(waiting, pods), cluster):
                continue
            began = cluster.now()
            found = self._plan(pods, waiting)
            took = cluster.now() - began
            plans, spent = plans + 1, spent + took
            if isinstance(found, Plan):
                self._keep(Holder(waiting, pods, found, has_quotas=self._has_quotas))
            elif found is NoPlan.FITS_NOW:
                self._no_plan_until[alike] = now
            else:
                # The longer the list of such units, the longer each is passed over, so that a scan gets beyond them.
                pause = _SECONDS_UNTIL_REPLANNED + len(self._no_plan_until) + _PAUSE_PER_PLANNING_SECOND * took
                self._no_plan_until[alike] = now + pause
            full = len(self._holders) == self.args.max_holders
            if full or plans == _PLANS_PER_SCAN or spent > _PLANNING_SECONDS_PER_SCAN:
                return

    def _is_barred(self, unit: Sequence[Pod], now: float) -> bool:
        """Whether it holds room already, or must wait after a hold that stalled."""
        if any(unit[0].uid in holder.uids for holder in self._holders):
            return True
        return any(self._stalls[pod.uid].barred_until > now for pod in unit if pod.uid in self._stalls)

    def measure(self, cluster: Cluster) -> Iterator[Sample]:
        yield Sample("berth_backfill_holders", len(self._holders))
        idle: Counter[str] = Counter()
        for holder in self._holders:
            for resource, amount in holder.idle():
                idle[resource] += amount
        for resource, amount in idle.items():
            yield Sample(
                "berth_backfill_idle_room", amount / 1000 if resource == "cpu" else amount, {"resource": resource}
            )


def _template(pod: Pod) -> Hashable:
    """Equal for a workload's like pods, whose labels may differ by an index."""
    return (pod.controller, pod.requests, pod.node_affinity, pod.claims) if pod.controller else pod.shape
