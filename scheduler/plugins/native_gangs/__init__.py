"""Gangs by Kubernetes' own PodGroup, which a pod joins with `spec.schedulingGroup`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from scheduler.framework import (
    SKIP,
    Api,
    Cluster,
    FilterPlugin,
    Gang,
    GangPlugin,
    Mask,
    Permission,
    Plugin,
    Pod,
    Refusal,
    Rejection,
    Sample,
    Skip,
)
from scheduler.plugins.gangs import PodGroupPlugin
from scheduler.plugins.gangs.domains import areas
from scheduler.plugins.native_gangs.conditions import ConditionWriter
from scheduler.plugins.native_gangs.kinds import FinishedNativeMember, NativeMembers, NativePodGroup
from scheduler.plugins.native_gangs.rules import fault

_FIELD = "spec.schedulingGroup"
_UNSUPPORTED = f"Berth does not support {_FIELD}, so it will not bind this pod"


class GangScheduling(PodGroupPlugin, FilterPlugin[Pod]):
    """Places the pods of a native PodGroup as its `schedulingPolicy` says.

    The Job controller may give a `basic` group to pods that are in another plugin's gang. Those are left to that
    plugin, and the filter checks that their native group asks for nothing that would then be ignored.
    """

    members = NativeMembers
    watches = (NativePodGroup, FinishedNativeMember)
    indexes = (NativeMembers,)
    permissions = (Permission("patch", NativePodGroup.resource, "status"),)
    pod_fields = (_FIELD,)
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True
    _others: Sequence[GangPlugin] = ()
    _conditions: ConditionWriter | None = None

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        self._others = [each for each in plugins if isinstance(each, GangPlugin) and each is not self]

    def _other_plugin(self, pod: Pod) -> GangPlugin | None:
        return next((each for each in self._others if each.gang_name(pod)), None)

    def gang_name(self, pod: Pod) -> str | None:
        return pod.scheduling_group if pod.scheduling_group and not self._other_plugin(pod) else None

    def gang(self, pod: Pod, cluster: Cluster) -> Gang | Refusal:
        if why := cluster.unavailable(NativePodGroup):
            return Refusal(f"{_UNSUPPORTED}: {why}")
        gang = cluster.index(NativeMembers).find(pod)
        if gang is None or (group := gang.group) is None:
            return Refusal(f'podgroup.scheduling.k8s.io "{pod.scheduling_group}" not found')
        if why := fault(gang, group, pod):
            return Refusal(why)
        key = next(iter(group.topology_keys), "")
        # The pods of a plain `basic` group are independent, so those that run earn the others no head start.
        placed = gang.placed if group.minimum or key else ()
        domains = partial(areas, key, placed, cluster)
        return Gang(name=group.name, min_members=gang.needed(pod), placed=placed, areas=domains)

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Refusal | Skip:
        if _FIELD not in pod.unsupported:
            return SKIP
        if not pod.scheduling_group:
            return Refusal(f"{_UNSUPPORTED}: it has no podGroupName")
        if (other := self._other_plugin(pod)) is None:
            return SKIP
        if isinstance(answer := self.gang(pod, cluster), Refusal):
            return answer
        group = cluster.get(NativePodGroup, pod.scheduling_group, pod.namespace)
        if group and (group.minimum > 1 or group.topology_keys):
            return Refusal(f"the pod is in a gang of {other.name}, so its PodGroup {group.name} must be plain basic")
        return SKIP

    def filter(self, state: Pod, cluster: Cluster, nodes: Mask) -> Iterable[Rejection]:
        return ()

    def rules_of(self, group: NativePodGroup) -> object:
        return group.uid, group.spec

    async def control(self, cluster: Cluster, api: Api) -> None:
        self._conditions = ConditionWriter(cluster, api)
        try:
            await self._conditions.run()
        finally:
            self._conditions = None

    def measure(self, cluster: Cluster) -> Iterator[Sample]:
        yield Sample("berth_partial_gangs", self._conditions.partial_gangs() if self._conditions else 0)
