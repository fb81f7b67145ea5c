"""Random nodes and their CSINodes."""

from scheduler.model import resource as kinds
from scheduler.model.disks import CINDER, EBS, GCE_PD, MIGRATED_DRIVERS, PORTWORX
from scheduler.plugins.node_labels import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE
from scheduler.sandbox import manifests
from tests.parity.dice import EFFECTS, GPU, HUGE_PAGES, IMAGE_MIB, LICENCE, NODE_LABELS, TAINT_KEYS, ZONES

PLAIN_DRIVER = "plain.csi.example.com"
METERED_DRIVER = "metered.csi.example.com"
_DRIVERS = (PLAIN_DRIVER, METERED_DRIVER, *sorted({*MIGRATED_DRIVERS.values(), "pxd.portworx.com"} - {PORTWORX}))
_DRIVER_ZONES = ("topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.cinder.csi.openstack.org/zone")


def node(dice, name, *, roomy):
    return manifests.reference(kinds.NODES, name, labels=labels(dice, name)) | {
        "spec": {"taints": taints(dice), "unschedulable": dice.chance(0.06)},
        "status": {"allocatable": allocatable(dice, roomy=roomy), "images": images(dice)},
    }


def labels(dice, name):
    found = dice.labels(NODE_LABELS, 0.88)
    zone = found.get(ZONE) or dice.choice(ZONES)
    found |= {key: zone for key in _DRIVER_ZONES if dice.chance(0.8)}
    if dice.chance(0.25):
        found[BETA_ZONE] = zone if dice.chance(0.8) else dice.choice(ZONES)
    if ZONE in found:
        found |= {key: dice.one("eu-west", "eu-west", "us") for key in (REGION, BETA_REGION) if dice.chance(0.6)}
    if dice.chance(0.97):
        found[HOSTNAME] = name if dice.chance(0.95) else "shared"
    return found


def taints(dice):
    def taint(key):
        return {"key": key, "value": dice.one("", "a", "b"), "effect": dice.one(*EFFECTS, "PreferNoSchedule")}

    return [taint(key) for key in dice.subset(TAINT_KEYS, dice.one(1, 1, 3))] if dice.chance(0.3) else []


def allocatable(dice, *, roomy):
    """`roomy` is the chance of a node that few pods fill, on which the later filters get their turn."""
    amounts = {
        "cpu": dice.one("1", "2", "2", "3900m", "4", "7500m"),
        "memory": dice.one("2Gi", "4Gi", "7777777Ki", "8G", "16Gi", "3Ti"),
        "pods": dice.one("4", "6", "12", "110", "110"),
    }
    if dice.chance(roomy):
        amounts = {"cpu": dice.one("12", "15890m", "32"), "memory": dice.one("24Gi", "33G", "64Gi"), "pods": "110"}
    optional = {GPU: ("0", "1", "2", "4"), LICENCE: ("1", "3"), HUGE_PAGES: ("0", "256Mi", "1Gi")}
    return amounts | dice.labels(optional, 0.55) | dice.labels({"ephemeral-storage": ("10Gi", "47G")}, 0.8)


def images(dice):
    return [{"names": [name], "sizeBytes": mib * 2**20 + 17} for name, mib in IMAGE_MIB.items() if dice.chance(0.4)]


def csi_node(dice, name):
    def driver(driver_name):
        limit = dice.fields(allocatable=(0.85, {"count": dice.one(0, 1, 1, 1, 2, 2, 3)}))
        return {"name": driver_name, "nodeID": name, **limit}

    migrated = ",".join(plugin for plugin in (EBS, GCE_PD, CINDER, PORTWORX) if dice.chance(0.6))
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": migrated}
    drivers = [driver(each) for each in _DRIVERS if dice.chance(0.85)]
    return manifests.reference(kinds.CSI_NODES, name, annotations=annotations) | {"spec": {"drivers": drivers}}
