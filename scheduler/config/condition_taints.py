"""The `berth/v1` ConditionTaints document, which says which node conditions become which taints."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, field_validator

from scheduler.config.documents import Document
from scheduler.config.errors import Problem, describe
from scheduler.config.fields import Duration, Section
from scheduler.model.names import NAME_RULE, SUBDOMAIN_RULE, is_name, is_qualified_name, is_subdomain

API_VERSION = "berth/v1"

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

_RESERVED_DOMAINS = (".kubernetes.io", ".k8s.io")
_AUTOSCALER_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io"


@dataclass(frozen=True, slots=True)
class NodeLimit:
    """A number of nodes, or a percentage of them."""

    amount: Fraction
    is_share: bool

    def of(self, nodes: int) -> int:
        """How many out of `nodes`. A share is rounded up."""
        return math.ceil(self.amount * nodes / 100 if self.is_share else self.amount)

    def __str__(self) -> str:
        return f"{float(self.amount):g}%" if self.is_share else str(self.amount)


def _node_limit(value: object) -> NodeLimit:
    text = str(value)
    if re.fullmatch(r"[0-9]{1,9}", text):
        return NodeLimit(Fraction(text), is_share=False)
    if (share := re.fullmatch(r"([0-9]{1,3}(\.[0-9]{1,9})?) ?%", text)) and Fraction(share[1]) <= 100:
        return NodeLimit(Fraction(share[1]), is_share=True)
    raise ValueError(f"{describe(value)} is neither a count such as 5 nor a share from 0% to 100%")


class TaintRule(Section):
    condition: str
    status: Literal["True", "False", "Unknown"] = "True"
    effects: list[Effect] = Field(default=["NoSchedule"], min_length=1)
    node_selector: dict[str, str] = Field(default_factory=dict)
    hold_for: Duration = Field(default=0.0, alias="for")
    clear_after: Duration = 300.0

    @field_validator("condition")
    @classmethod
    def _fits_a_taint_key(cls, condition: str) -> str:
        if not is_name(condition):
            raise ValueError(f"{describe(condition)} cannot be part of a taint key; {NAME_RULE}")
        return condition

    @field_validator("status", mode="before")
    @classmethod
    def _status_as_text(cls, status: object) -> object:
        return str(status).capitalize() if isinstance(status, bool | str) else status

    @field_validator("effects")
    @classmethod
    def _without_repeats(cls, effects: list[Effect]) -> list[Effect]:
        return list(dict.fromkeys(effects))

    @field_validator("node_selector", mode="before")
    @classmethod
    def _valid_labels(cls, selector: object) -> object:
        for key, value in selector.items() if isinstance(selector, dict) else ():
            if not is_qualified_name(key):
                raise ValueError(f"{describe(key)} is not a label key")
            if isinstance(value, str) and value and not is_name(value):
                raise ValueError(f"{describe(value)} is not a label value; {NAME_RULE}")
        return selector


class ConditionTaints(Section):
    api_version: str = API_VERSION
    kind: Literal["ConditionTaints"] = "ConditionTaints"
    prefix: str = "condition.berth"
    max_tainted_nodes: Annotated[NodeLimit, PlainValidator(_node_limit)] = NodeLimit(Fraction(20), is_share=True)
    dry_run: bool = False
    rules: list[TaintRule] = Field(default_factory=list)

    @field_validator("prefix")
    @classmethod
    def _not_reserved(cls, prefix: str) -> str:
        if not is_subdomain(prefix):
            raise ValueError(f"{describe(prefix)} cannot start a taint key; {SUBDOMAIN_RULE}")
        if f".{prefix}".endswith(_RESERVED_DOMAINS) and prefix != _AUTOSCALER_PREFIX:
            raise ValueError(f"Kubernetes keeps {prefix} for its own taints, which Berth would remove; use your own")
        return prefix


def warnings(document: Document) -> Iterator[Problem]:
    """Warns of repeated effects. The document must have passed validation."""
    for index, rule in enumerate(document.value.get("rules") or ()):
        seen = set()
        for position, effect in enumerate(rule.get("effects") or ()):
            if effect in seen:
                yield document.problem(("rules", index, "effects", position), f"the repeated {effect} is dropped")
            seen.add(effect)


def empty_selector_values(document: Document) -> Iterator[Problem]:
    """Refuses a label with no value, such as `pool:`. Dropping it like other nulls would select every node."""
    for index, rule in enumerate(document.value.get("rules") or ()):
        for key, value in (rule.get("nodeSelector") or {}).items():
            if value is None:
                path = ("rules", index, "nodeSelector", key)
                yield document.problem(path, "this label has no value", 'write "" for an empty one')
