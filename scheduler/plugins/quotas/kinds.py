"""The ElasticQuota of the scheduler-plugins project."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from scheduler.framework import Fields, Object, Quantity, Resource, parse_amount

Amounts = Mapping[str, int]


class QuotaSpec(Fields, frozen=True):
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}


class QuotaStatus(Fields, frozen=True):
    used: dict[str, Quantity] = {}


class ElasticQuota(Object, frozen=True):
    resource = Resource("ElasticQuota", "scheduling.x-k8s.io/v1alpha1", "elasticquotas")

    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()

    @property
    def seniority(self) -> tuple[float, str]:
        """Of a namespace's quotas, the lowest counts. One that has yet to be created is the youngest."""
        created = self.metadata.creation_timestamp
        return created.timestamp() if created else math.inf, self.name


class Quota(NamedTuple):
    """An ElasticQuota in the scheduler's units."""

    name: str = ""
    min: Amounts = {}
    max: Amounts = {}
    problem: str = ""
    """Why it cannot be read. Its namespace's pods then wait, since its `max` is not known."""

    @classmethod
    def of(cls, item: ElasticQuota) -> Self:
        try:
            return cls(item.name, _amounts(item.spec.min), _amounts(item.spec.max))
        except ValueError as error:
            return cls(item.name, problem=f"ElasticQuota {item.namespace}/{item.name} cannot be read: {error}")


NO_QUOTA = Quota()
"""Unlimited, and guaranteed nothing."""


def _amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: max(parse_amount(resource, each), 0) for resource, each in sorted(quantities.items())}
