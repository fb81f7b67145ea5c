"""Label, node and pod selectors in a canonical form: equal selectors are equal keys."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple, Self

from scheduler.model.meta import Fields

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_FEW_VALUES = 16
_FEW_REQUIREMENTS = 16


def as_integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


class _ManyValues(tuple[str, ...]):
    """A tuple that is searched and hashed in constant time."""

    def __init__(self, values: Iterable[str]) -> None:
        self._set = frozenset(self)
        self._hash = super().__hash__()

    def __contains__(self, value: object) -> bool:
        return value in self._set

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                number, bound = as_integer(value), as_integer(self.values[0])
                if number is not None and bound is not None:
                    return number > bound if self.operator == "Gt" else number < bound
        return False

    def __str__(self) -> str:
        values = ",".join(self.values)
        match self.operator:
            case "In":
                return f"{self.key}={values}" if len(self.values) == 1 else f"{self.key} in ({values})"
            case "NotIn":
                return f"{self.key}!={values}" if len(self.values) == 1 else f"{self.key} notin ({values})"
            case "Exists":
                return self.key
            case "DoesNotExist":
                return f"!{self.key}"
        return f"{self.key} {self.operator} {values}"


class _ManyRequirements(tuple[Requirement, ...]):
    """A tuple that is hashed in constant time, and matched in time that follows the number of labels."""

    def __init__(self, requirements: Iterable[Requirement]) -> None:
        self._hash = super().__hash__()
        self._demanded = {each.key for each in self if not each.accepts(None)}
        self._by_key: dict[str, list[Requirement]] = {}
        for (key, operator), alike in groupby(sorted(self), key=lambda each: each[:2]):
            if operator in ("In", "NotIn"):
                sets = [set(each.values) for each in alike]
                values = set.intersection(*sets) if operator == "In" else set.union(*sets)
                self._by_key.setdefault(key, []).append(Requirement(key, operator, _ManyValues(values)))
            else:
                self._by_key.setdefault(key, []).extend(alike)

    def met_by(self, labels: Mapping[str, str]) -> bool:
        return labels.keys() >= self._demanded and all(
            each.accepts(value) for key, value in labels.items() for each in self._by_key.get(key, ())
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)


class Selector(NamedTuple):
    """Requirements that must all hold. With none, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str], more: Iterable[Requirement] = ()) -> "Selector":
        """Selects what has all of `labels` and meets `more`."""
        found = sorted({*(Requirement(key, "In", (value,)) for key, value in labels.items()), *more})
        return cls(_ManyRequirements(found) if len(found) > _FEW_REQUIREMENTS else tuple(found))

    @classmethod
    def parse(cls, fields: "SelectorFields | None") -> "Selector":
        """An absent selector selects nothing, and an empty one everything."""
        return NOTHING if fields is None else cls.of(fields.match_labels, all_of(fields.match_expressions).requirements)

    def matches(self, labels: Mapping[str, str]) -> bool:
        if type(self.requirements) is _ManyRequirements:
            return self.requirements.met_by(labels)
        for requirement in self.requirements:  # noqa: SIM110 - a generator would double the cost of a hot call
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True

    def __str__(self) -> str:
        return "<nothing>" if self == NOTHING else ",".join(map(str, self.requirements)) or "<everything>"


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))


class NodeTerm(NamedTuple):
    labels: Selector = EVERYTHING
    fields: Selector = EVERYTHING


class NodeSelector(NamedTuple):
    """Terms of which one must hold."""

    terms: tuple[NodeTerm, ...]

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(t.labels.matches(labels) and t.fields.matches({"metadata.name": name}) for t in self.terms)

    def unmet(self, name: str, labels: Mapping[str, str]) -> str:
        """What a node lacks for the term that it comes closest to."""

        def gaps(selector: Selector, values: Mapping[str, str]) -> list[str]:
            unmet = [each for each in selector.requirements if not each.accepts(values.get(each.key))]
            return [f"{each} (has {values.get(each.key, 'no such label')})" for each in unmet]

        terms = [term for term in self.terms if term.labels != NOTHING]
        nearest = min(
            (gaps(t.labels, labels) + gaps(t.fields, {"metadata.name": name}) for t in terms), key=len, default=[]
        )
        return "needs " + (", ".join(nearest) or "to match an empty term, which no node does")

    def __str__(self) -> str:
        return " or ".join(str(Selector(t.labels.requirements + t.fields.requirements)) for t in self.terms)


class _PodSelector(NamedTuple):
    labels: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None


class PodSelector(_PodSelector):
    """Pods with certain labels, in the listed namespaces or in those that `namespace_selector` picks."""

    __slots__ = ()

    def __new__(
        cls,
        labels: Selector | Mapping[str, str],
        namespaces: Iterable[str],
        namespace_selector: Selector | Mapping[str, str] | None = None,
    ) -> Self:
        if not isinstance(labels, Selector):
            labels = Selector.of(labels)
        if not isinstance(namespace_selector, Selector | None):
            namespace_selector = Selector.of(namespace_selector)
        names = frozenset([namespaces] if isinstance(namespaces, str) else namespaces)
        return super().__new__(cls, labels, names, namespace_selector)

    def matches(self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        return (
            namespace in self.namespaces
            or (self.namespace_selector is not None and self.namespace_selector.matches(namespace_labels))
        ) and self.labels.matches(labels)


class RequirementFields(Fields, frozen=True):
    key: str = ""
    operator: str = "In"
    values: tuple[str, ...] | None = None

    def canonical(self) -> Requirement:
        values = sorted(self.values or ())
        return Requirement(self.key, self.operator, _ManyValues(values) if len(values) > _FEW_VALUES else tuple(values))


class SelectorFields(Fields, frozen=True):
    """A label selector as it appears in an object. `Selector.parse` makes it usable."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[RequirementFields, ...] = ()


class NodeTermFields(Fields, frozen=True):
    match_expressions: tuple[RequirementFields, ...] = ()
    match_fields: tuple[RequirementFields, ...] = ()

    def canonical(self) -> NodeTerm:
        if not self.match_expressions and not self.match_fields:
            return NodeTerm(NOTHING)
        return NodeTerm(all_of(self.match_expressions), all_of(self.match_fields))


class NodeSelectorFields(Fields, frozen=True):
    node_selector_terms: tuple[NodeTermFields, ...] | None = None

    def canonical(self) -> NodeSelector:
        return NodeSelector(tuple(term.canonical() for term in self.node_selector_terms or ()))


def all_of(requirements: Iterable[RequirementFields]) -> Selector:
    return Selector.of({}, (requirement.canonical() for requirement in requirements))
