"""Keeps the room of a running gang's failed or deleted members for their replacements."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from scheduler.framework import Cluster, Hold, Pod, Waiting
from scheduler.plugins.gangs.guarantees import could_reclaim
from scheduler.plugins.gangs.members import GangState, Key, Members


class _Loss(NamedTuple):
    """Members of one priority that were found missing at the same time."""

    at: float
    hold: Hold


class Recovery:
    """Turns the index's lost members into holds, and ends each when the gang can do without it or time is up."""

    def __init__(self, plugin_name: str) -> None:
        self._plugin_name = plugin_name
        self._losses: dict[Key, list[_Loss]] = {}
        self._holds: list[Hold] = []
        self._looked_at = 0.0

    def update(self, members: Members[Any], waiting: Waiting) -> Sequence[Hold]:
        changed = members.changes("recovery")
        if not (members.lost or self._losses):
            return ()
        now = members.cluster.now()
        keys = self._note_losses(members, waiting) | (self._losses.keys() & changed)
        if now - self._looked_at >= 0.5:
            self._losses = {key: _merged(losses) for key, losses in self._losses.items()}
            keys, self._looked_at = set(self._losses), now
        for key in keys:
            gang = members.gangs.get(key)
            if gang and gang.group and gang.bound and (kept := _still_needed(self._losses[key], gang, members.cluster)):
                self._losses[key] = kept
            else:
                del self._losses[key]
        if keys:
            self._holds = [loss.hold for losses in self._losses.values() for loss in losses]
        return self._holds

    def _note_losses(self, members: Members[Any], waiting: Waiting) -> set[Key]:
        batches: defaultdict[tuple[Key, int, int], list[tuple[float, Pod]]] = defaultdict(list)
        while members.lost:
            at, pod = members.lost.popleft()
            gang = members.find(pod)
            if gang and gang.missing > 0 and self._plugin_name in members.cluster.plugins_of(pod):
                batches[gang.key, pod.priority, int(at)].append((at, pod))
        for (key, _, _), lost in batches.items():
            hold = _hold([replace(pod, deleted=None) for _, pod in lost], key, type(members), waiting)
            self._losses.setdefault(key, []).append(_Loss(lost[0][0], hold))
        return {key for key, _, _ in batches}


def _hold(lost: Sequence[Pod], key: Key, members: type[Members[Any]], waiting: Waiting) -> Hold:
    def applies_to(pod: Pod) -> bool:
        if pod.priority > lost[0].priority or (pod.namespace, members.gang_name(pod)) == key:
            return False
        if not could_reclaim([pod], lost, waiting.cluster):
            return True
        unit = waiting.unit_of(pod)
        return unit is not None and not could_reclaim(unit.pods, lost, waiting.cluster)

    return Hold(lost, applies_to, f"Room is held for gang {key[0]}/{key[1]} until it has replaced a lost member.")


def _merged(losses: list[_Loss]) -> list[_Loss]:
    """One hold for each second and priority, because every attempt asks every hold whether it applies."""
    alike: defaultdict[tuple[int, int], list[_Loss]] = defaultdict(list)
    for loss in losses:
        alike[int(loss.at), loss.hold.pods[0].priority].append(loss)
    return [
        _Loss(first.at, first.hold._replace(pods=[pod for loss in (first, *rest) for pod in loss.hold.pods]))
        if rest
        else first
        for first, *rest in alike.values()
    ]


def _still_needed(losses: list[_Loss], gang: GangState[Any], cluster: Cluster) -> list[_Loss]:
    """No more room than the gang lacks. Room that has been taken goes first, and then the oldest."""
    now, missing = cluster.now(), gang.missing
    if missing <= 0:
        return []
    losses = [loss for loss in losses if now - loss.at < gang.timeout]
    pods = [pod for loss in losses for pod in loss.hold.pods]
    wanted = [pod for pod in pods if not ((ended := gang.finished.get(pod.uid)) and ended.succeeded)]
    if len(wanted) > missing:
        wanted = sorted(wanted, key=lambda pod: _has_room(pod, cluster))[-missing:]
    if len(wanted) == len(pods):
        return losses
    uids = {pod.uid for pod in wanted}
    return [
        loss if len(kept) == len(loss.hold.pods) else loss._replace(hold=loss.hold._replace(pods=kept))
        for loss in losses
        if (kept := [pod for pod in loss.hold.pods if pod.uid in uids])
    ]


def _has_room(pod: Pod, cluster: Cluster) -> bool:
    if cluster.find_node(pod.node_name) is None:
        return False
    row = cluster.row(pod.node_name)
    return all(
        cluster.allocatable(name)[row] - cluster.requested(name)[row] >= amount
        for name, amount in pod.requests.amounts.items()
    )
