"""Random storage: classes, volumes, claims and capacity."""

from scheduler.model import resource as kinds
from scheduler.model.disks import EBS, GCE_PD, PORTWORX
from scheduler.plugins.node_labels import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE
from scheduler.sandbox import manifests
from tests.parity.dice import NAMESPACES, NODE_LABELS, ZONES
from tests.parity.random_nodes import METERED_DRIVER, PLAIN_DRIVER

PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "plain": PLAIN_DRIVER,
    "metered": METERED_DRIVER,
    "instant": PLAIN_DRIVER,
    "ebs": EBS,
    "gce": GCE_PD,
    "portworx": PORTWORX,
}
_VOLUME_LABELS = {"speed": ("fast", "slow")}
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


def storage_class(dice, name):
    def topology():
        key = dice.one(ZONE, ZONE, "disk")
        return {"matchLabelExpressions": [{"key": key, "values": dice.subset(NODE_LABELS[key], 2)}]}

    mode = "Immediate" if name == "instant" else "WaitForFirstConsumer"
    topologies = {each["matchLabelExpressions"][0]["key"]: each for each in dice.some(topology, 2)}
    allowed = dice.fields(allowedTopologies=(0.4, list(topologies.values())))
    return manifests.storage_class(name, provisioner=PROVISIONERS[name], binding_mode=mode, **allowed)


def capacity(dice, name):
    head = manifests.reference(kinds.STORAGE_CAPACITIES, name, namespace=NAMESPACES[0])
    return head | {
        "storageClassName": dice.one("metered", "metered", "metered", "plain"),
        **dice.fields(
            nodeTopology=(0.9, dice.selector(NODE_LABELS)),
            capacity=(0.9, dice.one("0", "5Gi", "10Gi", "50Gi")),
            maximumVolumeSize=(0.3, dice.one("2Gi", "10Gi")),
        ),
    }


def _in_tree(dice):
    disk, read_only = dice.one("1", "1", "2", "3"), dice.chance(0.5)
    azure = {"diskName": disk, "diskURI": f"/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/{disk}"}
    return dice.one(
        {"awsElasticBlockStore": {"volumeID": dice.one("vol-", "aws://eu-west-a/vol-") + disk, "readOnly": read_only}},
        {"awsElasticBlockStore": {"volumeID": f"vol-{disk}"}},
        {"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}},
        {"gcePersistentDisk": {"pdName": disk}},
        {"cinder": {"volumeID": disk}},
        {"portworxVolume": {"volumeID": disk}},
        {"azureDisk": azure | {"kind": "Managed"}},
    )


def inline_volume(dice):
    if dice.chance(0.6):
        return _in_tree(dice)
    read_only, monitors = dice.chance(0.5), dice.subset(("m1", "m2", "m3"), 2)
    return dice.one(
        {"iscsi": {"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": read_only}},
        {"rbd": {"monitors": monitors, "image": "disk", "pool": dice.one("rbd", "other"), "readOnly": read_only}},
        {"csi": {"driver": PLAIN_DRIVER}},
        {"emptyDir": {}},
    )


def volume(dice, name, *, node_names, **options):
    def term():
        if dice.chance(0.1):
            return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [dice.choice(node_names)]}]}
        key, values = dice.one((HOSTNAME, node_names), (ZONE, ZONES), (ZONE, ZONES), (BETA_ZONE, ZONES))
        return {"matchExpressions": [{"key": key, "operator": "In", "values": dice.subset(values, 2)}]}

    zones, regions = (*ZONES, "__".join(ZONES[:2]), "__".join(ZONES[1:])), ("eu-west", "us")
    labels = dice.labels({ZONE: zones, BETA_ZONE: zones}, 0.2) | dice.labels(
        {REGION: regions, BETA_REGION: regions}, 0.05
    )
    source = (
        {"driver": None, **_in_tree(dice)} if dice.chance(0.3) else {"driver": dice.one(PLAIN_DRIVER, METERED_DRIVER)}
    )
    spec = dice.fields(nodeAffinity=(0.45, {"required": {"nodeSelectorTerms": dice.some(term, 2)}}))
    return manifests.volume(name, labels=labels | dice.labels(_VOLUME_LABELS, 0.8), **source, **spec, **options)


def free_volume(dice, name, *, node_names, **options):
    made = volume(
        dice,
        name,
        node_names=node_names,
        size=dice.one("1Gi", "2Gi", "5Gi", "10Gi", "20Gi"),
        storage_class=dice.one("local", "local", "local", "metered", "plain"),
        access_modes=dice.one(["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"], ["ReadWriteOncePod"]),
        **_volume_kind(dice),
        **options,
    )
    if "csi" not in made["spec"]:
        made["spec"].pop("volumeAttributesClassName", None)
    return made | dice.fields(status=(0.08, {"phase": "Released"}))


def _volume_kind(dice):
    return dice.fields(volumeMode=(0.06, "Block"), volumeAttributesClassName=(0.04, "gold"))


def claim(dice, name, namespace, **options):
    class_name = dice.choices([*PROVISIONERS, "unknown", ""], (6, 6, 6, 0.4, 2, 1, 1, 0.2, 0.2))[0]
    by_annotation = dice.chance(0.05)
    return manifests.claim(
        name,
        namespace=namespace,
        size=dice.one("1Gi", "2Gi", "5Gi", "10Gi"),
        storage_class="plain" if by_annotation else class_name,
        annotations={_BETA_CLASS: class_name} if by_annotation else None,
        access_modes=dice.choices((["ReadWriteOnce"], ["ReadWriteMany"], ["ReadWriteOncePod"]), (7, 2, 2))[0],
        **_volume_kind(dice),
        **dice.fields(selector=(0.15, dice.selector(_VOLUME_LABELS))),
        **options,
    )
