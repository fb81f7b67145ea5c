"""The gangs of scheduler-plugins' PodGroup, which pods join by a label."""

from collections.abc import Mapping

from scheduler.framework import Cluster, Node, Object, Pod, PodGroup
from scheduler.plugins.coscheduling.promises import Promises
from scheduler.plugins.gangs.finished import FinishedPod
from scheduler.plugins.gangs.members import DEFAULT_TIMEOUT_SECONDS, Members
from scheduler.plugins.gangs.run import Successes
from scheduler.plugins.quotas.kinds import ElasticQuota

TOPOLOGY_ANNOTATION = "berth/topology-key"


def topology_key(group: PodGroup) -> str:
    return group.metadata.annotations.get(TOPOLOGY_ANNOTATION, "")


def recorded_successes(group: PodGroup) -> dict[str, Successes]:
    return {each.uid: Successes(each.succeeded, each.deleted) for each in group.status.controllers}


class FinishedMember(FinishedPod, frozen=True):
    label_selector = PodGroup.member_label

    @property
    def gang_name(self) -> str:
        return self.metadata.labels.get(PodGroup.member_label, "")


class LabelledMembers(Members[PodGroup]):
    kind = PodGroup
    finished_kind = FinishedMember

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.promises = Promises()
        self.room_changes = 0
        """Grows whenever the free room on some node may have changed."""

    @staticmethod
    def gang_name(pod: Pod) -> str:
        return pod.labels.get(PodGroup.member_label, "")

    def minimum(self, group: PodGroup) -> int:
        return group.spec.min_member

    def timeout(self, group: PodGroup) -> int:
        return group.spec.schedule_timeout_seconds or DEFAULT_TIMEOUT_SECONDS

    def recorded(self, group: PodGroup) -> Mapping[str, Successes]:
        return recorded_successes(group)

    def pod_added(self, pod: Pod, row: int) -> None:
        self.room_changes += 1
        super().pod_added(pod, row)

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        super().pod_added(new, row)

    def pod_removed(self, pod: Pod, row: int) -> None:
        self.room_changes += 1
        super().pod_removed(pod, row)

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self.room_changes += 1

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        self.room_changes += isinstance(new or old, ElasticQuota)
        super().object_changed(old, new)
