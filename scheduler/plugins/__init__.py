"""The built-in plugins. They import nothing from Berth but the public plugin API and each other."""

from scheduler.framework import Index, Node, Object, Plugin, Pod
from scheduler.plugins.backfill import Backfill
from scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from scheduler.plugins.best_fit import BestFit
from scheduler.plugins.coscheduling import Coscheduling
from scheduler.plugins.coscheduling.members import LabelledMembers
from scheduler.plugins.default_binder import DefaultBinder
from scheduler.plugins.devices import DynamicResources
from scheduler.plugins.image_locality import ImageLocality
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.native_gangs import GangScheduling
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_declared_features import NodeDeclaredFeatures
from scheduler.plugins.node_name import NodeName
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.preemption import CrossNodePreemption, DefaultPreemption
from scheduler.plugins.priority_sort import PrioritySort
from scheduler.plugins.quotas import CapacityScheduling
from scheduler.plugins.scheduling_gates import SchedulingGates
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.plugins.volumes import STORAGE_INDEXES, NodeVolumeLimits, VolumeBinding, VolumeRestrictions, VolumeZone

DEFAULT_PLUGINS: dict[type[Plugin], int] = {
    SchedulingGates: 0,
    PrioritySort: 0,
    NodeUnschedulable: 0,
    NodeName: 0,
    TaintToleration: 3,
    NodeAffinity: 2,
    NodePorts: 0,
    NodeResourcesFit: 1,
    VolumeRestrictions: 0,
    NodeVolumeLimits: 0,
    VolumeBinding: 0,
    VolumeZone: 0,
    PodTopologySpread: 2,
    InterPodAffinity: 2,
    DynamicResources: 2,
    DefaultPreemption: 0,
    NodeResourcesBalancedAllocation: 1,
    ImageLocality: 1,
    DefaultBinder: 0,
    GangScheduling: 0,
    NodeDeclaredFeatures: 0,
}
"""kube-scheduler's default set in its order, each with its score weight."""

OPTIONAL_PLUGINS: tuple[type[Plugin], ...] = (CrossNodePreemption, Coscheduling, CapacityScheduling, Backfill, BestFit)

SHARED_INDEXES: tuple[type[Index], ...] = (*STORAGE_INDEXES, LabelledMembers)
"""The indexes behind `cluster.storage` and `cluster.gangs`, which work for whichever plugin watches their kinds."""

_WATCHED = (kind for plugin in (*DEFAULT_PLUGINS, *OPTIONAL_PLUGINS) for kind in plugin().watches)
BUILT_IN_KINDS: tuple[type[Pod | Node | Object], ...] = (
    Pod,
    Node,
    *dict.fromkeys(k for k in _WATCHED if k.resource != Pod.resource),
)
