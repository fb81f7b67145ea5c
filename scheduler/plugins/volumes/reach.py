"""Which nodes can use a PersistentVolume."""

import numpy as np

from scheduler.framework import Cluster, Mask, NodeSelector, NodeTerm, Requirement, Selector, Volume
from scheduler.plugins.node_labels import BETA_REGION, BETA_ZONE, REGION, ZONE

_EBS, _GCE_PD, _CINDER = "kubernetes.io/aws-ebs", "kubernetes.io/gce-pd", "kubernetes.io/cinder"
_DRIVER_ZONE_KEYS = {
    _EBS: "topology.ebs.csi.aws.com/zone",
    _GCE_PD: "topology.gke.io/zone",
    _CINDER: "topology.cinder.csi.openstack.org/zone",
}


def nodes_in(reach: NodeSelector | None, cluster: Cluster) -> Mask:
    return cluster.nodes if reach is None else cluster.matching(reach)


def nodes_reaching(volume: Volume, cluster: Cluster) -> Mask:
    """For a bound volume. A node that has migrated the volume's plugin goes by its CSI driver's zone label."""
    spec = volume.spec
    plugin = _EBS if spec.aws_elastic_block_store else _GCE_PD if spec.gce_persistent_disk else spec.cinder and _CINDER
    direct = nodes_in(volume.reach, cluster)
    if not isinstance(plugin, str):
        return direct
    translated = nodes_in(_translated(volume, _DRIVER_ZONE_KEYS[plugin]), cluster)
    return np.where(cluster.storage.migrated(plugin), translated, direct)


def _translated(volume: Volume, driver_key: str) -> NodeSelector | None:
    terms = volume.reach.terms if volume.reach else ()
    in_affinity = {requirement.key for term in terms for requirement in term.labels.requirements}
    labels = volume.metadata.labels
    zone_key = next((key for keys in (in_affinity, labels) for key in (ZONE, BETA_ZONE) if key in keys), ZONE)
    renamed = {zone_key: driver_key, **({BETA_REGION: REGION} if zone_key == BETA_ZONE else {})}
    added = []
    if zone_key not in in_affinity and zone_key in labels:
        added = [Requirement(driver_key, "In", tuple(zone.strip() for zone in labels[zone_key].split("__")))]
    elif not terms:
        return volume.reach

    def translate(term: NodeTerm) -> NodeTerm:
        kept = (each._replace(key=renamed.get(each.key, each.key)) for each in term.labels.requirements)
        return NodeTerm(Selector((*kept, *added)))

    return NodeSelector(tuple(map(translate, terms or (NodeTerm(),))))
