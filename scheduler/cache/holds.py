"""Room that is held in memory for pods that are waiting or do not exist yet."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.cache.nodes import NodeTable
from scheduler.cache.pod_index import PodIndex
from scheduler.model.pod import Pod

_SUFFIX = "/held"


class Hold(NamedTuple):
    """Filters count its pods as they count nominees, but nothing is written to the API server."""

    pods: Sequence[Pod]
    """Each as it would be on its node: `pod.on(node_name)`."""
    applies_to: Callable[[Pod], bool]
    """Whether a pod must stay out of the room. One that is assumed, or nominated to a held node, never has to."""
    description: str
    """A sentence on who holds what, for the message of a pod that would otherwise fit."""


class Holds:
    """Puts the holds that apply to the pod being scheduled among the nominees, and takes the others out."""

    def __init__(self, nodes: NodeTable, nominees: PodIndex) -> None:
        self._nodes = nodes
        self._nominees = nominees
        self.by_key: dict[Hashable, Hold] = {}
        self.counted: dict[Hashable, Hold] = {}
        self._node_names: dict[Hashable, frozenset[str]] = {}
        self.ignored = False
        """While set, no hold applies to any pod."""

    def set(self, key: Hashable, hold: Hold | None) -> Hold | None:
        """Returns the hold that it replaces."""
        self._count(key, counted=False)
        old = self.by_key.pop(key, None)
        self._node_names.pop(key, None)
        if hold:
            # The pod itself may come to be placed or nominated, so its copy here needs a UID of its own.
            pods = [replace(pod, uid=f"{pod.uid}/{key}/{n}{_SUFFIX}") for n, pod in enumerate(hold.pods)]
            self.by_key[key] = hold._replace(pods=pods)
            self._node_names[key] = frozenset(pod.node_name for pod in pods)
            for pod in pods:
                self._nodes.hold(pod.node_name)
        for pod in old.pods if old else ():
            self._nodes.release(pod.node_name)
        return old

    def focus(self, pod: Pod, *, assumed: bool, nominated_node: str) -> None:
        """A nominee keeps the room that it was promised, but may not move into other held room as that frees."""
        for key, hold in self.by_key.items():
            exempt = assumed or self.ignored or nominated_node in self._node_names[key]
            self._count(key, counted=not exempt and hold.applies_to(pod))

    def _count(self, key: Hashable, *, counted: bool) -> None:
        if counted and key not in self.counted:
            self.counted[key] = self.by_key[key]
            for pod in self.counted[key].pods:
                self._nominees.add(pod)
        elif not counted and key in self.counted:
            for pod in self.counted.pop(key).pods:
                self._nominees.remove(pod.uid)


def is_hold(pod: Pod) -> bool:
    return pod.uid.endswith(_SUFFIX)
