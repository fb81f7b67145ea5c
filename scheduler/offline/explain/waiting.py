"""Names the likely reasons why a pod is waiting, other than a lack of room."""

from collections.abc import Iterator

from scheduler.config.errors import closest
from scheduler.engine.queue_plugins import Gate
from scheduler.framework import Cluster
from scheduler.model.resource import STORAGE_CLASSES
from scheduler.offline.explain.question import Subject
from scheduler.offline.serving import PROMPT_SECONDS, provisioning_claims, served_names, unbound_claims


def other_causes(subject: Subject, cluster: Cluster, gate: Gate | None, *, fits: bool) -> list[str]:
    causes = [] if STORAGE_CLASSES in subject.snapshot.forbidden else list(unbound_claims(subject.pod, cluster))
    if gate:
        causes.append(f"No scheduler will try it yet: {gate.reason}.")
    elif subject.exists:
        causes += _causes(subject, cluster, fits=fits)
    return causes


def _causes(subject: Subject, cluster: Cluster, *, fits: bool) -> Iterator[str]:
    pod = subject.pod
    provisioning = list(provisioning_claims(pod, cluster))
    for claim, node in provisioning:
        yield f"Its claim {claim} is waiting for a volume to be provisioned for {node}."
    if pod.nominated_node:
        leaving = sorted(str(other) for other in cluster.pods_on(pod.nominated_node) if other.deleted is not None)
        still = f"; still terminating there: {', '.join(leaving)}" if leaving else ""
        yield f"It is nominated to {pod.nominated_node}{still}."
    if provisioning or pod.nominated_node:
        return
    if pod.unscheduled is None:
        yield _unanswered(subject, cluster.now() - pod.created)
    elif fits and pod.unscheduled.reason == "SchedulerError":
        yield "Its last attempt ended in an error; see the recorded condition."
    elif fits:
        yield (
            f"The scheduler {pod.scheduler_name} has not tried it again since room came free, or runs with other "
            "rules than were used here: pass its configuration with --config."
        )


def _unanswered(subject: Subject, age: float) -> str:
    name, serving = subject.pod.scheduler_name, served_names(subject.snapshot.pods)
    known = {*serving, *(profile.name for profile in subject.snapshot.rules.profiles), "default-scheduler"}
    text = f'No scheduler has answered it: is one running for schedulerName "{name}"?'
    if name not in serving and (meant := closest(name, sorted(known))):
        text += f' Did you mean "{meant}"?' if meant != name else ""
    return f"{text} It is only a few seconds old." if age < PROMPT_SECONDS else text
