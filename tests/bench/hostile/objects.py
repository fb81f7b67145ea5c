"""The manifests that several cases share."""

from scheduler.sandbox import manifests as m
from tests.support.scenes import PREFERRED

INDEX = "batch.kubernetes.io/job-completion-index"


def indexed_pod(i, **fields):
    labels = {"batch.kubernetes.io/job-name": "job", "batch.kubernetes.io/controller-uid": "job-uid", INDEX: str(i)}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job-uid", "controller": True}
    return m.pod(
        f"job-{i}", labels=labels, annotations={INDEX: str(i)}, metadata={"ownerReferences": [owner]}, **fields
    )


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def term(topology_key, *expressions, **fields):
    """A term over all namespaces."""
    selector = {"matchExpressions": list(expressions)}
    return {"topologyKey": topology_key, "labelSelector": selector, "namespaceSelector": {}, **fields}


def preferring(terms):
    weighted = [{"weight": 1 + i % 100, "podAffinityTerm": each} for i, each in enumerate(terms)]
    return {"podAffinity": {PREFERRED: weighted}}


def exists_terms(count):
    """No two are equal. Half select every pod of an Indexed Job, and half select nothing."""
    for i in range(count):
        wanted = expression(INDEX if i % 2 else f"example.com/key-{i}", "Exists")
        yield term(m.HOSTNAME, wanted, expression(f"example.com/other-{i}", "DoesNotExist"))
