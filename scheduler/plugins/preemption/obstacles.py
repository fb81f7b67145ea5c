"""A rejection's blockers as columns, so that all nodes can be bounded at once."""

import numpy as np

from scheduler.framework import Finding, Indexes, Mask, Numbers, PlacedPods


class Obstacle:
    """Valid while the cluster is as it was when the finding was made."""

    def __init__(self, finding: Finding, placed: PlacedPods) -> None:
        blockers = finding.blockers()
        size = len(finding.nodes)
        self.finding = finding
        self.nodes = finding.nodes
        self.exact = blockers.exact
        self.excess: Numbers = np.broadcast_to(np.asarray(blockers.excess, dtype=np.float64), size)
        self.far_reaching = blockers.domains is not None
        self.domains: Indexes = np.arange(size) if blockers.domains is None else blockers.domains
        """By node."""
        self._domain_count = int(self.domains.max()) + 1
        self.slots = placed.slots_on(self.reach(self.nodes)) if blockers.pods is None else blockers.pods.slots()
        self.rows = placed.row.take(self.slots)
        self.weights: Numbers = blockers.weights(self.slots) if blockers.weights else np.ones(len(self.slots))

    def reach(self, nodes: Mask) -> Mask:
        """The nodes that share a domain with one of these."""
        if not self.far_reaching:
            return nodes
        touched = np.zeros(self._domain_count, dtype=np.bool_)
        touched[self.domains[nodes]] = True
        return touched.take(self.domains)

    def freed_here(self, gone: Mask) -> Numbers:
        """For each node, the weight of its own blockers among the slots in `gone`."""
        return np.bincount(self.rows, self.weights * gone.take(self.slots), minlength=len(self.nodes))

    def freed(self, gone: Mask) -> Numbers:
        """For each node, the weight of its domain's blockers among the slots in `gone`."""
        here = self.freed_here(gone)
        return np.bincount(self.domains, here).take(self.domains) if self.far_reaching else here

    def stays(self, gone: Mask) -> Mask:
        """The nodes that it still rejects when all of `gone` have left."""
        return self.finding.unresolvable | (self.nodes & (self.freed(gone) < self.excess))

    def blocking(self, row: int, among: Mask) -> Mask:
        """Which of `slots` are in `among` and stand in one node's way."""
        near: Mask = self.domains.take(self.rows) == self.domains[row]
        return near & among.take(self.slots) & (self.weights > 0)
