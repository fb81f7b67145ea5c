"""The four volume plugins, with the kinds and indexes that they share."""

from scheduler.plugins.volumes.node_volume_limits import NodeVolumeLimits
from scheduler.plugins.volumes.storage import STORAGE_INDEXES
from scheduler.plugins.volumes.volume_binding import VolumeBinding
from scheduler.plugins.volumes.volume_restrictions import VolumeRestrictions
from scheduler.plugins.volumes.volume_zone import VolumeZone

__all__ = ["STORAGE_INDEXES", "NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
