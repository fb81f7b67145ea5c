"""Judges every set of victims on every node of an instance. It shares no code with the filters or the searches."""

import numpy as np

from tests.plugins.instances import PRIORITY, Instance
from tests.support.scenes import ZONE


class Oracle:
    """A set of victims is a number, with one bit for each of `evictable`."""

    def __init__(self, instance: Instance):
        self.instance = instance
        self.evictable = sorted(
            (tenant for tenant in instance.tenants if tenant.evictable),
            key=lambda tenant: (-tenant.priority, _start(tenant), tenant.name),
        )
        self.gone = (np.arange(2 ** len(self.evictable))[:, None] >> np.arange(len(self.evictable))) & 1 == 1
        self.in_gang = np.array([tenant.in_gang for tenant in self.evictable], dtype=bool)
        self.gang_size = sum(t.in_gang and t.state == "running" for t in instance.tenants)
        self.gang_spare = self.gang_size - instance.gang_minimum
        self.fits_now = self._schedule(np.ones((1, len(instance.tenants)), dtype=bool))[0][0]

    def search(self):
        """Fills in `fits` and `fits_beside_peers`, by set and node, and `costs`, by set."""
        tenants = self.instance.tenants
        stays = np.ones((len(self.gone), len(tenants)), dtype=bool)
        stays[:, [tenants.index(tenant) for tenant in self.evictable]] = ~self.gone
        stays[:, [t.state == "terminating" and t.priority < PRIORITY for t in tenants]] = False
        self.fits, self.fits_beside_peers = self._schedule(stays)
        self.costs = self._costs()
        self.permitted = np.ones(len(self.gone), dtype=bool)
        if self.instance.strict:
            protected = [self.protected(tenant) for tenant in self.evictable]
            self.permitted = (self.costs[:, 0] == 0) & ~self.gone[:, protected].any(axis=1)

    def number(self, names):
        return sum(1 << bit for bit, tenant in enumerate(self.evictable) if tenant.name in names)

    def cheapest(self, fits):
        sets = np.flatnonzero(fits.any(axis=1) & self.permitted)
        return min(map(tuple, self.costs[sets].tolist()), default=None)

    def budgets(self, tenant):
        return [label for label in self.instance.budgets if label in tenant.labels.items()]

    def protected(self, tenant):
        """The Eviction API refuses a pod with several budgets, or with a spent one."""
        budgets = self.budgets(tenant)
        return len(budgets) > 1 or any(self.instance.budgets[label] == 0 for label in budgets)

    def violating(self, gone):
        """By set and victim: whether it finds a budget used up by the more important victims."""
        beyond = np.zeros_like(gone)
        for label, allowed in self.instance.budgets.items():
            covered = [label in self.budgets(t) and t.name not in self.instance.disrupted for t in self.evictable]
            charged = gone & np.array(covered, dtype=bool)
            beyond |= charged & (charged.cumsum(axis=1) > allowed)
        return beyond

    def breaking(self, gone):
        """By set and victim: whether the less important victims have used up its gang's spare members."""
        lost = gone & self.in_gang
        return lost & (lost[:, ::-1].cumsum(axis=1)[:, ::-1] > self.gang_spare) & (self.gang_spare >= 0)

    def _costs(self):
        gone = self.gone
        priority = np.array([tenant.priority for tenant in self.evictable], dtype=float)
        priority[self.in_gang & (self.gang_spare < 0)] = -(2**31)
        start = np.array([_start(tenant) for tenant in self.evictable], dtype=float)
        top = np.where(gone, priority, -np.inf).max(axis=1, initial=-np.inf)
        earliest = np.where(gone & (priority == top[:, None]), start, np.inf).min(axis=1, initial=np.inf)
        violations, losses = self.violating(gone).sum(axis=1), self.breaking(gone).any(axis=1) * self.gang_size
        return np.column_stack([violations, losses, top, gone @ (priority + 2**31), gone.sum(axis=1), -earliest])

    def _schedule(self, stays):
        """By set and node: where the pod fits, and where it does without having become the first of its kind."""
        placed = np.array([tenant.state != "nominated" for tenant in self.instance.tenants])
        fits = beside_peers = True
        for counted in (placed, np.ones_like(placed)):
            rest = np.column_stack([self._passes(stays & counted, node) for node in self.instance.nodes])
            fits = fits & rest & self.has_peer(stays & counted)
            beside_peers = beside_peers & rest & self.has_peer(counted[None]) & self.has_peer(stays & counted, counted)
        return fits, beside_peers

    def _count(self, stays, picks):
        return stays @ np.array([float(picks(tenant)) for tenant in self.instance.tenants])

    def has_peer(self, stays, at_first=None):
        nodes, pod = self.instance.nodes, self.instance.pod
        if not pod.needs:
            return np.ones((len(stays), len(nodes)), dtype=bool)
        key, app = pod.needs
        peers = self._count(
            stays if at_first is None else at_first, lambda t: t.app == app and bool(t.node.domain(key))
        )
        first = (peers == 0) & (pod.app == app)
        return np.column_stack(
            [bool(node.domain(key)) & (first | (self._around(stays, node, key, app) > 0)) for node in nodes]
        )

    def _around(self, stays, node, key, app):
        return self._count(stays, lambda t: t.app == app and _together(t.node, node, key))

    def _passes(self, stays, node):
        instance, pod = self.instance, self.instance.pod

        def here(picks):
            return self._count(stays, lambda t: picks(t) if t.node is node else 0)

        ok = np.full(len(stays), not (node.tainted or node.cordoned or (pod.wants_fast and not node.fast)))
        if "own" in pod.claims and instance.volume_zone not in (None, node.zone):
            ok &= node.zone is None and not instance.volume_has_affinity
        ok &= here(lambda t: 1) < node.max_pods
        if pod.cpu:
            ok &= here(lambda t: t.cpu) + pod.cpu <= node.cpu
        ok &= here(lambda t: (pod.port and t.port) or (pod.disk and t.disk)) == 0
        if "only" in pod.claims:
            ok &= self._count(stays, lambda t: "only" in t.claims) == 0
        if pod.claims and node.attach_limit:
            names = {name for tenant in (pod, *instance.tenants) for name in tenant.claims}
            held = {name: here(lambda t, name=name: name in t.claims) > 0 for name in names}
            new = sum(~held[name] for name in pod.claims)
            ok &= (new == 0) | (sum(held.values()) + new <= node.attach_limit)
        for key, app in pod.avoids:
            ok &= self._around(stays, node, key, app) == 0
        ok &= self._count(stays, lambda t: any(a == pod.app and _together(t.node, node, k) for k, a in t.avoids)) == 0
        for constraint in pod.spreads:
            ok &= self._even_enough(stays, node, *constraint)
        return ok

    def _even_enough(self, stays, node, key, app, max_skew, min_domains):
        pod = self.instance.pod
        zoned = any(constraint[0] == ZONE for constraint in pod.spreads)
        counted = [n for n in self.instance.nodes if (n.zone or not zoned) and (n.fast or not pod.wants_fast)]
        if node not in counted:
            return False

        def count(domain):
            return self._count(
                stays,
                lambda t: (
                    t.app == app and t.state != "terminating" and t.node in counted and t.node.domain(key) == domain
                ),
            )

        counts = {domain: count(domain) for domain in {each.domain(key) for each in counted}}
        fewest = np.min(list(counts.values()), axis=0) if len(counts) >= min_domains else 0
        return counts[node.domain(key)] + (pod.app == app) - fewest <= max_skew


def _together(one, other, key):
    return one.domain(key) is not None and one.domain(key) == other.domain(key)


def _start(tenant):
    return 10**9 if tenant.started is None else tenant.started
