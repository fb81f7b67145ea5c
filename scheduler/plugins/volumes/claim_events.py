"""The wake-up hint that the volume plugins share."""

from scheduler.framework import Claim, Cluster, Event, Hint, Pod, Volume
from scheduler.plugins.limits import MAX_HINT_RULES


def concerned_by(event: Event, cluster: Cluster) -> Hint:
    """For a claim or a volume, the pods that use it or might. For anything else, all pods."""
    subject = event.subject

    if not isinstance(subject, Claim | Volume):
        return True

    def may_use(pod: Pod) -> bool:
        if len(pod.claims) > MAX_HINT_RULES:
            return True
        if isinstance(subject, Claim):
            return pod.namespace == subject.namespace and any(use.name == subject.name for use in pod.claims)
        claims = (cluster.get(Claim, use.name, pod.namespace) for use in pod.claims)
        return any(claim and claim.spec.volume_name in ("", subject.name) for claim in claims)

    return may_use


def not_found(kind: str, name: str) -> str:
    return f'{kind} "{name}" not found'
