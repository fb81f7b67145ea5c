"""Pods as their controllers make them."""

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.sandbox import manifests as m


def _owned_by(kind, name):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": f"uid-of-{name}", "controller": True}
    return {"ownerReferences": [owner]}


def replica(deployment, number, **fields):
    labels = {"app": deployment, "pod-template-hash": "5d4f7c"}
    owner = _owned_by("ReplicaSet", f"{deployment}-5d4f7c")
    return m.pod(f"{deployment}-5d4f7c-{number}", labels=labels, metadata=owner, **fields)


def stateful(name, number, **fields):
    labels = {"app": name, "statefulset.kubernetes.io/pod-name": f"{name}-{number}"}
    return m.pod(f"{name}-{number}", labels=labels, metadata=_owned_by("StatefulSet", name), **fields)


def indexed(job, number, *, gang=None, **fields):
    index = {"batch.kubernetes.io/job-completion-index": str(number)}
    labels = {"job-name": job, **index, **({POD_GROUP_LABEL: gang} if gang else {})}
    return m.pod(f"{job}-{number}", labels=labels, annotations=index, metadata=_owned_by("Job", job), **fields)
