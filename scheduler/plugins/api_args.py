"""Pieces of the Kubernetes API that appear inside plugin args, validated as the API server would."""

import re
from itertools import pairwise
from typing import Annotated, Literal, Self

import msgspec
from pydantic import AfterValidator, Field, model_validator

from scheduler.framework import NodeAffinityFields, PluginArgs, SpreadConstraint, SpreadFields, is_qualified_name


def _qualified(name: str) -> str:
    if not is_qualified_name(name):
        raise ValueError("must be a name such as zone or example.com/zone")
    return name


QualifiedName = Annotated[str, AfterValidator(_qualified)]


class _Point(PluginArgs):
    utilization: int = Field(default=0, ge=0, le=100)
    score: int = Field(default=0, ge=0, le=10)


def _rising(shape: list[_Point]) -> list[_Point]:
    if any(left.utilization >= right.utilization for left, right in pairwise(shape)):
        raise ValueError("utilization must rise from each point to the next")
    return shape


UtilizationShape = Annotated[list[_Point], AfterValidator(_rising)]


class _Requirement(PluginArgs):
    key: QualifiedName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = []

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"{self.operator} needs at least one value")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"{self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and not re.fullmatch(r"[+-]?[0-9]+", ",".join(self.values)):
            raise ValueError(f"{self.operator} needs exactly one whole number")
        return self


class _FieldRequirement(PluginArgs):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: list[str] = Field(min_length=1, max_length=1)


class _Term(PluginArgs):
    match_expressions: list[_Requirement] = []
    match_fields: list[_FieldRequirement] = []


class _Required(PluginArgs):
    node_selector_terms: list[_Term] = []


class _Preferred(PluginArgs):
    weight: int = Field(ge=0, le=100)
    preference: _Term


class NodeAffinityArg(PluginArgs):
    required_during_scheduling_ignored_during_execution: _Required | None = None
    preferred_during_scheduling_ignored_during_execution: list[_Preferred] = []

    def fields(self) -> NodeAffinityFields:
        return msgspec.convert(self.model_dump(by_alias=True), NodeAffinityFields)


class SpreadArg(PluginArgs):
    """It has no `labelSelector`: that comes from each pod's Services and controller."""

    max_skew: int = Field(gt=0)
    topology_key: QualifiedName
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: int | None = Field(default=None, gt=0)
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: list[str] = []

    def canonical(self) -> SpreadConstraint:
        return msgspec.convert(self.model_dump(by_alias=True), SpreadFields).canonical({})


class WeightedResource(PluginArgs):
    name: str
    weight: int = Field(default=1, ge=0, le=100)
    """0 means 1, as when it is left out."""


def weights_of(resources: list[WeightedResource]) -> list[tuple[str, int]]:
    """An empty list means cpu and memory."""
    return [(each.name, each.weight or 1) for each in resources] or [("cpu", 1), ("memory", 1)]
