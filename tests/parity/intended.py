"""Recognises the intended differences that a random cluster runs into. docs/compatibility.md lists them all.

Nothing is excused for how it looks. Each function names the few objects that could be the cause. They are taken away
and the pod is offered again, and then the two schedulers must agree in full.
"""

from scheduler.framework import PodSelector
from scheduler.model.selectors import EVERYTHING
from scheduler.plugins.volumes.claims import SELECTED_NODE


def _refused_alike(answers):
    """Whether only preemption differs."""
    theirs, ours = answers.theirs, answers.ours
    return not theirs.feasible and not ours.feasible and theirs.refusal == ours.refusal


def _pods(store, wanted):
    return [store.get("Pod", pod.name, pod.namespace) for pod in sorted(wanted, key=str)]


def _attachments(store, engine):
    """Each VolumeAttachment of a CSI volume, with the volume and the pods that use it on that node."""
    for attachment in store.all("VolumeAttachment"):
        spec = attachment["spec"]
        volume = store.get("PersistentVolume", spec["source"]["persistentVolumeName"])
        if csi := volume and volume["spec"].get("csi"):
            held = spec["attacher"], csi["volumeHandle"], True
            here = (pod for pod in engine.cache.pods.values() if pod.node_name == spec["nodeName"])
            yield attachment, held, [pod for pod in here if held in engine.cluster.storage.volumes_of(pod)]


def selected_node_gone(answers, store, engine):
    claims = (store.get("PersistentVolumeClaim", use.name, answers.pod.namespace) for use in answers.pod.claims)
    return [
        claim
        for claim in claims
        if claim
        and not answers.theirs.feasible
        and (node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE))
        and not store.get("Node", node)
        and f'is being provisioned for node "{node}", which does not exist' in answers.ours.message
    ]


def exclusive_claim_held_on_deleted_node(answers, store, engine):
    pod = answers.pod
    claims = (store.get("PersistentVolumeClaim", use.name, pod.namespace) for use in pod.claims if not use.ephemeral)
    exclusive = [
        each["metadata"]["name"] for each in claims if each and "ReadWriteOncePod" in each["spec"]["accessModes"]
    ]
    holders = {holder for name in exclusive for holder in engine.cluster.using_claim(pod.namespace, name)}
    gone = [holder for holder in holders if not store.get("Node", holder.node_name)]
    return [] if answers.ours.feasible else _pods(store, gone)


def volume_held_only_by_attachment(answers, store, engine):
    """Berth counts it once, so it can only find more room."""
    own = engine.cluster.storage.volumes_of(answers.pod)
    found = [attachment for attachment, held, users in _attachments(store, engine) if held in own and not users]
    return found if answers.theirs.feasible <= answers.ours.feasible or answers.pod.nominated_node else []


def attachment_of_victim(answers, store, engine):
    drivers = {volume.driver for volume in engine.cluster.storage.volumes_of(answers.pod)}
    return [
        attachment
        for attachment, held, users in _attachments(store, engine)
        if _refused_alike(answers) and held[0] in drivers and any(u.priority < answers.pod.priority for u in users)
    ]


def terminating_pod_awaited(answers, store, engine):
    leaving = [pod for pod in engine.cache.pods.values() if pod.deleted and pod.priority < answers.pod.priority]
    evicted_again = answers.ours.victims.intersection(map(str, leaving))
    return _pods(store, leaving) if _refused_alike(answers) and not evicted_again else []


def nominee_counts_beyond_its_node(answers, store, engine):
    pod, cluster = answers.pod, engine.cluster
    sought = [term.pods for term in pod.affinity_terms if not term.weight]
    # A pod's own namespace selector takes every namespace if it accepts one without labels.
    open_to_all = [each for each in sought if each.namespace_selector and each.namespace_selector.matches({})]
    sought += [each._replace(namespace_selector=EVERYTHING) for each in open_to_all]
    spread = engine.cycle_of(pod).profile.plugins["PodTopologySpread"].pre_filter(pod, cluster)
    sought += [PodSelector(each.selector, frozenset([pod.namespace])) for each in getattr(spread, "constraints", ())]

    def bears_on_pod(nominee):
        return (
            any(cluster.selects(selector, nominee) for selector in sought)
            or any(t.repels and not t.weight and cluster.selects(t.pods, pod) for t in nominee.affinity_terms)
            or (nominee.namespace == pod.namespace and not set(nominee.claims).isdisjoint(pod.claims))
        )

    nominees = (each.pod for each in engine.cache.nominations.by_uid.values() if each.pod.uid != pod.uid)
    return _pods(store, [each for each in nominees if each.priority >= pod.priority and bears_on_pod(each)])


def claims_exceed_capacity_together(answers, store, engine):
    """Berth can only find less room, and says so by another reason on the nodes that both reject."""
    pod, cluster = answers.pod, engine.cluster
    findings = engine.cycle_of(pod).filters.run(pod, cluster.nodes, every_rule=True).findings
    details = (
        f.rejection.detail(int(f.nodes.argmax()))
        for f in findings
        if f.plugin == "VolumeBinding" and f.rejection.detail
    )
    if not any(detail.endswith(" together") for detail in details):
        return []
    claims = (store.get("PersistentVolumeClaim", use.name, pod.namespace) for use in pod.claims)
    return [claim for claim in claims if claim and not claim["spec"].get("volumeName")]


CAUSES = {
    "claims exceed a capacity together": claims_exceed_capacity_together,
    "the selected node of a claim is gone": selected_node_gone,
    "a ReadWriteOncePod holder is on a deleted node": exclusive_claim_held_on_deleted_node,
    "a volume is held only by a VolumeAttachment": volume_held_only_by_attachment,
    "a nominee counts beyond its own node": nominee_counts_beyond_its_node,
    "a victim's attachment counts as freed": attachment_of_victim,
    "a terminating pod is waited for": terminating_pod_awaited,
}
