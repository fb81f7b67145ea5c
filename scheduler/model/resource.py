"""Where a kind of object lives in the Kubernetes API, and what RBAC may allow on it."""

from dataclasses import dataclass, field
from urllib.parse import quote


@dataclass(frozen=True, slots=True)
class Resource:
    """One collection of the API, such as `Resource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")`."""

    kind: str
    api_version: str
    plural: str
    namespaced: bool = field(default=True, compare=False, kw_only=True)
    """Whether an object in a file that names no namespace gets the default one."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """The URL path of the collection or of one object. Names are escaped, so they cannot leave their segment."""
        path = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path

    def __str__(self) -> str:
        """The name that RBAC errors and kubectl use."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


@dataclass(frozen=True, slots=True)
class Permission:
    """One RBAC verb on one resource. No namespace means all of them, and no name means any."""

    verb: str
    resource: Resource
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        text = f"{self.verb} {self.resource}"
        if self.subresource:
            text += f"/{self.subresource}"
        if self.name:
            text += f" named {self.name}"
        return f"{text} in namespace {self.namespace}" if self.namespace else text


PODS = Resource("Pod", "v1", "pods")
NODES = Resource("Node", "v1", "nodes", namespaced=False)
NAMESPACES = Resource("Namespace", "v1", "namespaces", namespaced=False)
SERVICES = Resource("Service", "v1", "services")
REPLICATION_CONTROLLERS = Resource("ReplicationController", "v1", "replicationcontrollers")
VOLUMES = Resource("PersistentVolume", "v1", "persistentvolumes", namespaced=False)
CLAIMS = Resource("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
REPLICA_SETS = Resource("ReplicaSet", "apps/v1", "replicasets")
STATEFUL_SETS = Resource("StatefulSet", "apps/v1", "statefulsets")
STORAGE_CLASSES = Resource("StorageClass", "storage.k8s.io/v1", "storageclasses", namespaced=False)
CSI_NODES = Resource("CSINode", "storage.k8s.io/v1", "csinodes", namespaced=False)
CSI_DRIVERS = Resource("CSIDriver", "storage.k8s.io/v1", "csidrivers", namespaced=False)
STORAGE_CAPACITIES = Resource("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities")
ATTACHMENTS = Resource("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", namespaced=False)
DISRUPTION_BUDGETS = Resource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")
PRIORITY_CLASSES = Resource("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", namespaced=False)
POD_GROUPS = Resource("PodGroup", "scheduling.x-k8s.io/v1alpha1", "podgroups")
EVENTS = Resource("Event", "events.k8s.io/v1", "events")
LEASES = Resource("Lease", "coordination.k8s.io/v1", "leases")
