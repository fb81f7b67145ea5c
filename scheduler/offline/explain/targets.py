"""Turns what the user named, such as `web-0`, `shop/web-0` or `deploy/web`, into one pod."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.model.names import is_subdomain
from scheduler.model.pod import Pod
from scheduler.offline.explain.preempted import find_preemption
from scheduler.offline.explain.report import Preempted, WorkloadResult
from scheduler.offline.live import LiveCluster, Unreadable
from scheduler.offline.snapshot import read_pods
from scheduler.offline.workloads import GANG, POD, Workload, needs_node, short_kind, workloads_of

_USUAL_KINDS = ("deploy", "sts", "job", "ds", "rs", GANG)


class Target(NamedTuple):
    pod: Pod
    workload: WorkloadResult | None = None
    pods: Sequence[Pod] | None = None
    """All unfinished pods of the cluster, if they had to be read."""


class Gone(NamedTuple):
    namespace: str
    name: str
    preempted: Preempted


async def find_target(text: str, namespace: str | None, live: LiveCluster) -> Target | Gone:
    """`A/B` is the pod B of the namespace A if there is one, but with `-n` a workload of the kind A comes first."""
    here = namespace or live.namespace
    prefix, slash, name = text.removeprefix("pod/").removeprefix("pods/").rpartition("/")
    workload = Workload(short_kind(prefix), name) if slash else Workload(POD, name)
    is_kind, pods = workload.kind in _USUAL_KINDS, None
    if namespace and is_kind:
        pods = await read_pods(live)
        if target := _of_workload(workload, here, pods):
            return target
    try:
        if pod := await _get(prefix or here, name, live):
            return Target(pod, None, pods)
    except Unreadable:
        if not is_kind:
            raise
    pods = await read_pods(live) if pods is None else pods
    if slash and (target := _of_workload(workload, here, pods)):
        return target
    if _is_valid(prefix or here, name) and (preempted := await find_preemption(live, prefix or here, name)):
        return Gone(prefix or here, name, preempted)
    if is_kind:
        live.require([Pod.resource])
        raise _no_workload(workload, here, pods)
    raise _no_pod(name, prefix or here, pods)


def _is_valid(namespace: str, name: str) -> bool:
    return is_subdomain(namespace) and is_subdomain(name)


async def _get(namespace: str, name: str, live: LiveCluster) -> Pod | None:
    return await live.pod(namespace, name) if _is_valid(namespace, name) else None


def _of_workload(workload: Workload, namespace: str, pods: Sequence[Pod]) -> Target | None:
    """Takes the pod that has waited longest, and of those first one that a scheduler has turned down."""
    own = [pod for pod in pods if pod.namespace == namespace and workload in workloads_of(pod)]
    if not own:
        return None

    def order(pod: Pod) -> tuple[bool, bool, bool, float, str]:
        refused = bool(pod.unscheduled and not pod.gates and not pod.nominated_node)
        return not needs_node(pod), pod.deleted is not None, not refused, pod.created, pod.name

    counts = WorkloadResult(workload.kind, workload.name, len(own), sum(map(needs_node, own)))
    return Target(min(own, key=order), counts, pods)


def _no_workload(workload: Workload, namespace: str, pods: Sequence[Pod]) -> InputError:
    known = {(pod.namespace, each) for pod in pods for each in workloads_of(pod)[:-1]}
    here = sorted(str(each) for where, each in known if where == namespace)
    fix = f"`kubectl describe -n {namespace} {workload}` shows whether it exists, and why it has made none"
    if elsewhere := min((where for where, each in known if each == workload), default=None):
        fix = f"did you mean -n {elsewhere}?"
    elif meant := closest(str(workload), here, cutoff=0.8):
        fix = f'did you mean "{meant}"?'
    return InputError(Problem(Place(describe(str(workload))), f"has no unfinished pod in namespace {namespace}", fix))


def _no_pod(name: str, namespace: str, pods: Sequence[Pod]) -> InputError:
    pods = sorted(pods, key=lambda pod: bool(pod.node_name))
    here = [pod for pod in pods if pod.namespace == namespace]
    names = [pod.name for pod in here]
    fix = "name another namespace with -n, or ask about a new pod with -f"
    if elsewhere := next((pod.namespace for pod in pods if pod.name == name), None):
        fix = f"did you mean -n {elsewhere}?"
    elif workload := next((each for pod in here for each in workloads_of(pod) if each.name == name), None):
        fix = f'did you mean "{workload}"?'
    elif meant := next((each for each in names if each.startswith(f"{name}-")), None) or closest(name, names):
        fix = f'did you mean "{meant}"?'
    return InputError(Problem(Place(f"pod {describe(name)}"), f"not found in namespace {namespace}", fix))
