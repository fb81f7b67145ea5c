"""The plugin API. The names listed here are public; the modules behind them are not."""

from scheduler.cache.collections import MultiMap
from scheduler.cache.columns import Categories, Columns, Indexes, Mask, Numbers, Rows
from scheduler.cache.events import Event
from scheduler.cache.holds import Hold
from scheduler.cache.nodes import Topology
from scheduler.cache.pod_table import PodSet
from scheduler.cache.trial import STUCK_AFTER
from scheduler.config.fields import Duration
from scheduler.framework.api import Api, BindError, Binding, RequestError
from scheduler.framework.cluster import Cluster
from scheduler.framework.findings import Finding, count_reasons, summarize
from scheduler.framework.index import GangIndex, Index, ReleaseIndex
from scheduler.framework.per_node import NodeFilter, NodeScore
from scheduler.framework.placed import PlacedPods
from scheduler.framework.plugin import (
    Area,
    BindPlugin,
    ControllerPlugin,
    FairSharePlugin,
    FilterPlugin,
    Gang,
    GangPlugin,
    Hint,
    HoldPlugin,
    Plugin,
    PluginArgs,
    PostBindPlugin,
    PostFilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    QueueSortPlugin,
    RefreshPlugin,
    ReservePlugin,
    Sample,
    ScorePlugin,
    VictimLimit,
    VictimLimitPlugin,
)
from scheduler.framework.preemption import Attempt, Candidate, Proposal, Trial, Victim
from scheduler.framework.results import MAX_SCORE, SKIP, Blockers, Narrowed, Refusal, Rejection, Skip, normalized
from scheduler.framework.storage import Storage, VolumeHold
from scheduler.framework.waiting import Unit, Waiting
from scheduler.model.change import ANY_CHANGE, Change
from scheduler.model.disks import VolumeId
from scheduler.model.groups import DisruptionBudget, Namespace, PodGroup, Service
from scheduler.model.meta import Fields, Meta, Object
from scheduler.model.names import is_qualified_name
from scheduler.model.node import Node, Taint, Toleration
from scheduler.model.pod import Pod
from scheduler.model.quantity import Quantity, format_amount, format_amounts, nanos, parse_amount
from scheduler.model.requests import is_extended
from scheduler.model.resource import Permission, Resource
from scheduler.model.rules import AffinityTerm, NodeAffinityFields, SpreadConstraint, SpreadFields
from scheduler.model.selectors import (
    NodeSelector,
    NodeSelectorFields,
    NodeTerm,
    PodSelector,
    Requirement,
    Selector,
    SelectorFields,
)
from scheduler.model.storage import Claim, ClaimRef, StorageClass, Volume

__all__ = [
    "ANY_CHANGE",
    "MAX_SCORE",
    "SKIP",
    "STUCK_AFTER",
    "AffinityTerm",
    "Api",
    "Area",
    "Attempt",
    "BindError",
    "BindPlugin",
    "Binding",
    "Blockers",
    "Candidate",
    "Categories",
    "Change",
    "Claim",
    "ClaimRef",
    "Cluster",
    "Columns",
    "ControllerPlugin",
    "DisruptionBudget",
    "Duration",
    "Event",
    "FairSharePlugin",
    "Fields",
    "FilterPlugin",
    "Finding",
    "Gang",
    "GangIndex",
    "GangPlugin",
    "Hint",
    "Hold",
    "HoldPlugin",
    "Index",
    "Indexes",
    "Mask",
    "Meta",
    "MultiMap",
    "Namespace",
    "Narrowed",
    "Node",
    "NodeAffinityFields",
    "NodeFilter",
    "NodeScore",
    "NodeSelector",
    "NodeSelectorFields",
    "NodeTerm",
    "Numbers",
    "Object",
    "Permission",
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
    "Quantity",
    "QueueSortPlugin",
    "RefreshPlugin",
    "Refusal",
    "Rejection",
    "ReleaseIndex",
    "RequestError",
    "Requirement",
    "ReservePlugin",
    "Resource",
    "Rows",
    "Sample",
    "ScorePlugin",
    "Selector",
    "SelectorFields",
    "Service",
    "Skip",
    "SpreadConstraint",
    "SpreadFields",
    "Storage",
    "StorageClass",
    "Taint",
    "Toleration",
    "Topology",
    "Trial",
    "Unit",
    "Victim",
    "VictimLimit",
    "VictimLimitPlugin",
    "Volume",
    "VolumeHold",
    "VolumeId",
    "Waiting",
    "count_reasons",
    "format_amount",
    "format_amounts",
    "is_extended",
    "is_qualified_name",
    "nanos",
    "normalized",
    "parse_amount",
    "summarize",
]
