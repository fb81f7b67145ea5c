"""Which CSI volumes are on which nodes. A volume counts once on a node, however many hold it there."""

from collections.abc import Collection

from scheduler.cache.collections import count
from scheduler.cache.columns import DerivedColumns, Numbers, Rows
from scheduler.model.disks import VolumeId


class AttachedVolumes:
    """A holder is a pod or a VolumeAttachment, named by its UID."""

    def __init__(self, node_rows: Rows) -> None:
        self.held: dict[str, tuple[int, frozenset[VolumeId]]] = {}
        self._holders: dict[VolumeId, dict[int, int]] = {}
        self._distinct: dict[tuple[int, str], int] = {}
        self._columns = DerivedColumns(node_rows)

    def hold(self, holder: str, row: int, volumes: frozenset[VolumeId]) -> None:
        self.release(holder)
        if volumes:
            self.held[holder] = row, volumes
            self._count(row, volumes, 1)

    def release(self, holder: str) -> None:
        if held := self.held.pop(holder, None):
            self._count(*held, -1)

    def _count(self, row: int, volumes: frozenset[VolumeId], change: int) -> None:
        self._columns.touch(row)
        for volume in volumes:
            holders = self._holders.setdefault(volume, {})
            if count(holders, row, change) == max(change, 0):
                count(self._distinct, (row, volume.driver), change)
            if not holders:
                del self._holders[volume]

    def volumes_of(self, holder: str) -> frozenset[VolumeId]:
        return self.held[holder][1] if holder in self.held else frozenset()

    def holders(self, volume: VolumeId, row: int) -> int:
        return self._holders.get(volume, {}).get(row, 0)

    def rows_with(self, volume: VolumeId) -> Collection[int]:
        return self._holders.get(volume, ())

    def per_node(self, driver: str) -> Numbers:
        return self._columns.get(driver, lambda row: self._distinct.get((row, driver), 0))
