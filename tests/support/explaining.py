"""Explanations of a cluster that is given as manifests."""

from scheduler.assembly import build_profiles
from scheduler.config import load_config
from scheduler.offline.explain.answer import answer
from scheduler.offline.explain.snapshot import Snapshot
from scheduler.testing.objects import decode


def explained(pod, *cluster, node=None, profile=None):
    config = load_config(None)
    snapshot = Snapshot(
        pod=decode(pod), profile=profile or build_profiles(config)[0], objects=list(map(decode, cluster))
    )
    return answer(snapshot, config, only_node=node)
