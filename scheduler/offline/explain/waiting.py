"""Names the likely reasons why a pod is waiting, other than a lack of room."""

from collections.abc import Iterator

from scheduler.config.errors import closest
from scheduler.engine.engine import Gate
from scheduler.framework import Claim, Cluster, Pod
from scheduler.model.resource import STORAGE_CLASSES
from scheduler.offline.explain.snapshot import Snapshot
from scheduler.offline.serving import unbound_claims
from scheduler.plugins.volumes.claims import SELECTED_NODE

# A running scheduler has bound a pod, or said why not, well within this time.
_PROMPT_SECONDS = 10.0


def other_causes(snapshot: Snapshot, cluster: Cluster, gate: Gate | None, *, fits: bool) -> list[str]:
    causes = [] if STORAGE_CLASSES in snapshot.forbidden else list(unbound_claims(snapshot.pod, cluster))
    if gate:
        causes.append(f"No scheduler will try it yet: {gate.reason}.")
    elif snapshot.exists:
        causes += _causes(snapshot, cluster, fits=fits)
    return causes


def _causes(snapshot: Snapshot, cluster: Cluster, *, fits: bool) -> Iterator[str]:
    pod = snapshot.pod
    claims = (cluster.get(Claim, use.name, pod.namespace) for use in pod.claims)
    provisioning = [c for c in claims if c and not c.bound and SELECTED_NODE in c.metadata.annotations]
    for claim in provisioning:
        node = claim.metadata.annotations[SELECTED_NODE]
        yield f"Its claim {claim.name} is waiting for a volume to be provisioned for {node}."
    if pod.nominated_node:
        leaving = sorted(str(other) for other in cluster.pods_on(pod.nominated_node) if other.deleted is not None)
        still = f"; still terminating there: {', '.join(leaving)}" if leaving else ""
        yield f"It is nominated to {pod.nominated_node}{still}."
    if provisioning or pod.nominated_node:
        return
    if pod.unscheduled is None:
        yield _unanswered(snapshot, cluster.now() - pod.created)
    elif fits and pod.unscheduled.reason == "SchedulerError":
        yield "Its last attempt ended in an error; see the recorded condition."
    elif fits:
        yield (
            f"The scheduler {pod.scheduler_name} has not tried it again since room came free, or runs with other "
            "rules than were used here: pass its configuration with --config."
        )


def _unanswered(snapshot: Snapshot, age: float) -> str:
    name = snapshot.pod.scheduler_name
    serving = {other.scheduler_name for other in snapshot.objects if isinstance(other, Pod) and other.node_name}
    text = f'No scheduler has answered it: is one running for schedulerName "{name}"?'
    if name not in serving and (meant := closest(name, sorted({*serving, snapshot.profile.name, "default-scheduler"}))):
        text += f' Did you mean "{meant}"?' if meant != name else ""
    return f"{text} It is only a few seconds old." if age < _PROMPT_SECONDS else text
