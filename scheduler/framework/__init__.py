"""The plugin API. The names listed here are public; the modules behind them are not."""

from scheduler.cache.changes import ANY_CHANGE, Change, Event
from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.cache.nodes import Topology
from scheduler.cache.pod_table import PodSet
from scheduler.cache.store import VolumeHold
from scheduler.framework.api import Api, BindError, Binding
from scheduler.framework.cluster import Cluster
from scheduler.framework.findings import Finding, count_reasons, summarize
from scheduler.framework.per_node import NodeFilter, NodeScore
from scheduler.framework.placed import PlacedPods
from scheduler.framework.plugin import (
    Area,
    BindPlugin,
    FilterPlugin,
    Gang,
    GangPlugin,
    Hint,
    Plugin,
    PluginArgs,
    PostBindPlugin,
    PostFilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    QueueSortPlugin,
    RefreshPlugin,
    ReservePlugin,
    ScorePlugin,
)
from scheduler.framework.preemption import STUCK_AFTER, Attempt, Candidate, Proposal, Trial, Victim
from scheduler.framework.results import MAX_SCORE, SKIP, Blockers, Narrowed, Refusal, Rejection, Skip, normalized
from scheduler.framework.storage import Storage
from scheduler.model.groups import DisruptionBudget, Namespace, PodGroup, Service
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.resource import Resource
from scheduler.model.selectors import PodSelector, Requirement, Selector
from scheduler.model.storage import Claim, StorageClass, Volume

__all__ = [
    "ANY_CHANGE",
    "MAX_SCORE",
    "SKIP",
    "STUCK_AFTER",
    "Api",
    "Area",
    "Attempt",
    "BindError",
    "BindPlugin",
    "Binding",
    "Blockers",
    "Candidate",
    "Change",
    "Claim",
    "Cluster",
    "DisruptionBudget",
    "Event",
    "FilterPlugin",
    "Finding",
    "Gang",
    "GangPlugin",
    "Hint",
    "Indexes",
    "Mask",
    "Namespace",
    "Narrowed",
    "Node",
    "NodeFilter",
    "NodeScore",
    "Numbers",
    "PlacedPods",
    "Plugin",
    "PluginArgs",
    "Pod",
    "PodGroup",
    "PodSelector",
    "PodSet",
    "PostBindPlugin",
    "PostFilterPlugin",
    "PreBindPlugin",
    "PreEnqueuePlugin",
    "Proposal",
    "QueueSortPlugin",
    "RefreshPlugin",
    "Refusal",
    "Rejection",
    "Requirement",
    "ReservePlugin",
    "Resource",
    "ScorePlugin",
    "Selector",
    "Service",
    "Skip",
    "Storage",
    "StorageClass",
    "Topology",
    "Trial",
    "Victim",
    "Volume",
    "VolumeHold",
    "count_reasons",
    "normalized",
    "summarize",
]
