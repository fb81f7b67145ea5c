"""Explanations of a cluster that is given as manifests."""

from dataclasses import replace

from scheduler.offline.explain.answer import answer
from scheduler.offline.explain.question import Subject
from scheduler.offline.rules import RuleSource, local_rules
from scheduler.offline.snapshot import Snapshot
from scheduler.testing.objects import decode


def snapshot_of(*cluster, profile=None, config=None):
    rules = local_rules(RuleSource(config=config))
    if profile:
        rules = replace(rules, profiles=[profile], stand_in=profile)
    return Snapshot(rules=rules, objects=list(map(decode, cluster)))


def explained(pod, *cluster, node=None, **rules):
    return answer(Subject(pod=decode(pod), snapshot=snapshot_of(*cluster, **rules)), only_node=node)
