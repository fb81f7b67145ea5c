"""Where a kind of object lives in the Kubernetes API."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True, slots=True)
class Resource:
    """One collection of the API, such as `Resource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")`."""

    kind: str
    api_version: str
    plural: str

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


PODS = Resource("Pod", "v1", "pods")
NODES = Resource("Node", "v1", "nodes")
NAMESPACES = Resource("Namespace", "v1", "namespaces")
SERVICES = Resource("Service", "v1", "services")
REPLICATION_CONTROLLERS = Resource("ReplicationController", "v1", "replicationcontrollers")
VOLUMES = Resource("PersistentVolume", "v1", "persistentvolumes")
CLAIMS = Resource("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
REPLICA_SETS = Resource("ReplicaSet", "apps/v1", "replicasets")
STATEFUL_SETS = Resource("StatefulSet", "apps/v1", "statefulsets")
STORAGE_CLASSES = Resource("StorageClass", "storage.k8s.io/v1", "storageclasses")
CSI_NODES = Resource("CSINode", "storage.k8s.io/v1", "csinodes")
CSI_DRIVERS = Resource("CSIDriver", "storage.k8s.io/v1", "csidrivers")
STORAGE_CAPACITIES = Resource("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities")
ATTACHMENTS = Resource("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments")
DISRUPTION_BUDGETS = Resource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")
PRIORITY_CLASSES = Resource("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses")
POD_GROUPS = Resource("PodGroup", "scheduling.x-k8s.io/v1alpha1", "podgroups")
EVENTS = Resource("Event", "events.k8s.io/v1", "events")
LEASES = Resource("Lease", "coordination.k8s.io/v1", "leases")
