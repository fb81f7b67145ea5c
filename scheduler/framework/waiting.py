"""What a HoldPlugin is given: the queue's waiting pods, and the means to ask where they would go."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from scheduler.framework.cluster import Cluster
from scheduler.framework.findings import Finding
from scheduler.model.pod import Pod

if TYPE_CHECKING:
    from scheduler.framework.plugin import Gang


class Unit(NamedTuple):
    """One pod, or the waiting members of a gang that is short of its minimum, however few they are."""

    pods: Sequence[Pod]
    since: float
    """When it began to wait. Time behind a scheduling gate does not count, unless Berth has restarted since."""


class Waiting(Protocol):
    @property
    def cluster(self) -> Cluster: ...

    def units(self) -> Iterator[Unit]:
        """The units of the profiles that enable the plugin, in queue order.

        Each counts as queued when it began to wait, not at its last attempt. It sorts the queue, so call it rarely.
        """

    def unit_of(self, pod: Pod) -> Unit | None:
        """The present unit of a pod, or None if the pod is gone, gated or assumed."""

    def gang_of(self, pod: Pod) -> "Gang | None":
        """The pod's gang, also one with a `shortage`, or None if it has none or its plugin gives a Refusal."""

    def findings(self, pod: Pod) -> list[Finding]:
        """Every rule that each node fails for the pod now, if no room were held. Empty once time has run out."""

    def gang_has_started(self, pod: Pod) -> bool:
        """Whether some member of the pod's gang is placed, not counting those that a trial has placed."""

    def wake(self, pod: Pod) -> None:
        """Has an unschedulable pod tried again, for a rule that ends with time and not with a change."""

    def place(
        self, pods: Sequence[Pod], *, without: Iterable[Pod] = (), beside: Iterable[Pod] = ()
    ) -> list[Pod] | None:
        """A unit's pods on the nodes that they would get if `without` were gone and no room were held.

        The pods in `beside`, each made with `pod.on(node_name)`, count as placed. It is None if the unit would not
        fit, or once time has run out: in the daemon, this and `findings` share one second for each call of `holds`.
        Nothing changes, and nobody is evicted.
        """
