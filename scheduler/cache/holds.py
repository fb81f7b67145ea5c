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
    """Whether a pod must stay out of the room. A pod that is already assumed or nominated never has to."""
    description: str
    """A sentence on who holds what, for the message of a pod that would otherwise fit."""


class Holds:
    """Puts the holds that apply to the pod being scheduled among the nominees, and takes the others out."""

    def __init__(self, nodes: NodeTable, nominees: PodIndex) -> None:
        self._nodes = nodes
        self._nominees = nominees
        self.by_key: dict[Hashable, Hold] = {}
        self.counted: dict[Hashable, Hold] = {}
        self.ignored = False
        """While set, no hold applies to any pod."""

    def set(self, key: Hashable, hold: Hold | None) -> Hold | None:
        """Returns the hold that it replaces."""
        self._count(key, counted=False)
        old = self.by_key.pop(key, None)
        if hold:
            # The pod itself may come to be placed or nominated, so its copy here needs a UID of its own.
            pods = [replace(pod, uid=f"{pod.uid}/{key}/{n}{_SUFFIX}") for n, pod in enumerate(hold.pods)]
            self.by_key[key] = hold._replace(pods=pods)
            for pod in pods:
                self._nodes.hold(pod.node_name)
        for pod in old.pods if old else ():
            self._nodes.release(pod.node_name)
        return old

    def focus(self, pod: Pod, *, exempt: bool) -> None:
        for key, hold in self.by_key.items():
            self._count(key, counted=not (exempt or self.ignored) and hold.applies_to(pod))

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
