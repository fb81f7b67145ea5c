"""Members that have succeeded or failed. The scheduler's own pod watch leaves these out, so they are a kind apart."""

from datetime import datetime

from scheduler.framework import Fields, Meta, Object, Pod

FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


class _Meta(Meta, frozen=True):
    finalizers: tuple[str, ...] = ()


class _Terminated(Fields, frozen=True):
    finished_at: datetime | None = None


class _State(Fields, frozen=True):
    terminated: _Terminated = _Terminated()


class _ContainerStatus(Fields, frozen=True):
    state: _State = _State()


class _Status(Fields, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    container_statuses: tuple[_ContainerStatus, ...] = ()


class SchedulingGroup(Fields, frozen=True):
    pod_group_name: str | None = None


class _Spec(Fields, frozen=True):
    scheduler_name: str = ""
    scheduling_group: SchedulingGroup | None = None


class FinishedPod(Object, frozen=True):
    """A subclass says which gang the pod was in. Pods of no gang are not kept."""

    resource = Pod.resource
    field_selector = FINISHED

    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def gang_name(self) -> str:
        return ""

    @property
    def is_kept(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed") and bool(self.gang_name)

    @property
    def succeeded(self) -> bool:
        return self.status.phase == "Succeeded"

    @property
    def counts(self) -> bool:
        """A pod that ends while it is being deleted has not done its work, unless its Job takes that as a success.

        The Job controller does so if the pod still has its finalizer, and then creates no replacement.
        """
        return self.metadata.deletion_timestamp is None or (
            self.succeeded and _JOB_TRACKING in self.metadata.finalizers
        )

    @property
    def created(self) -> float:
        return _seconds(self.metadata.creation_timestamp)

    @property
    def ended(self) -> float:
        """The last time at which the pod is known to have been running."""
        exits = (_seconds(each.state.terminated.finished_at) for each in self.status.container_statuses)
        return max(self.created, _seconds(self.status.start_time), *exits)


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0
