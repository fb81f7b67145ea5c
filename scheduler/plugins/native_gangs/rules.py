"""What makes a native PodGroup impossible to schedule, whatever room the cluster has."""

from scheduler.framework import Pod
from scheduler.plugins.gangs.members import GangState
from scheduler.plugins.native_gangs.kinds import NativePodGroup


def fault(gang: GangState[NativePodGroup], group: NativePodGroup, pod: Pod | None = None) -> str:
    """Why no member may be placed, or an empty string. `pod` is a member that need not have been created."""
    if unsupported := group.unsupported:
        return f"Berth does not support {', '.join(unsupported)} in PodGroup {group.name}, so it binds no member"
    traits = {*gang.traits, *([(pod.scheduler_name, pod.may_preempt, pod.priority)] if pod else [])}
    if len(names := sorted({name for name, _, _ in traits})) > 1:
        return f"the members of PodGroup {group.name} must have one schedulerName, and have {' and '.join(names)}"
    policies = {may_preempt for _, may_preempt, _ in traits}
    if group.spec.preemption_policy:
        policies.add(group.spec.preemption_policy != "Never")
    if len(policies) > 1:
        return f"PodGroup {group.name} and its members must have one preemptionPolicy"
    wanted = group.spec.priority
    if wanted is not None and (others := {priority for _, _, priority in traits} - {wanted}):
        return f"the members of PodGroup {group.name} must have its priority {wanted}, and one has {min(others)}"
    return ""
