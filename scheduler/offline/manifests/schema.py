"""Checks a manifest's fields and types against the API's schema, as the Kubernetes client describes it."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from scheduler.config.documents import Document
from scheduler.config.errors import FieldPath, Problem, closest, describe
from scheduler.config.limits import holds_pod_template
from scheduler.model.quantity import nanos
from scheduler.offline.manifests.manifest import Json

Shape = str | Sequence["Shape"] | Mapping[str, "Shape"]
"""Some fields of a custom resource: the name of a type, a list of one shape, or shapes by key, with `*` for any."""

_AMOUNTS = "dict(str, quantity)"

# The client calls quantities strings, and knows no custom resource.
_OVERRIDES: dict[str, dict[str, str]] = {
    "V1ResourceRequirements": {"limits": _AMOUNTS, "requests": _AMOUNTS},
    "V1VolumeResourceRequirements": {"limits": _AMOUNTS, "requests": _AMOUNTS},
    "V1PodSpec": {"overhead": _AMOUNTS},
    "V1JobSpec": {"scheduling": "object"},
    "V1Overhead": {"podFixed": _AMOUNTS},
    "V1NodeStatus": {"allocatable": _AMOUNTS, "capacity": _AMOUNTS},
    "V1ContainerStatus": {"allocatedResources": _AMOUNTS},
    "V1LimitRangeItem": dict.fromkeys(("default", "defaultRequest", "max", "maxLimitRequestRatio", "min"), _AMOUNTS),
    "V1PersistentVolumeSpec": {"capacity": _AMOUNTS},
    "V1PersistentVolumeClaimStatus": {"allocatedResources": _AMOUNTS, "capacity": _AMOUNTS},
    "V1CSIStorageCapacity": {"capacity": "quantity", "maximumVolumeSize": "quantity"},
    "V1EmptyDirVolumeSource": {"sizeLimit": "quantity"},
    "V1ResourceFieldSelector": {"divisor": "quantity"},
    "V1DeviceCapacity": {"value": "quantity"},
    "V1Counter": {"value": "quantity"},
    "V1CapacityRequirements": {"requests": _AMOUNTS},
    "V1CapacityRequestPolicy": {"default": "quantity", "validValues": "list[quantity]"},
    "V1CapacityRequestPolicyRange": dict.fromkeys(("min", "max", "step"), "quantity"),
}
_CUSTOM = {
    "V1ElasticQuota": {
        "apiVersion": "str",
        "kind": "str",
        "metadata": "V1ObjectMeta",
        "spec": "V1ElasticQuotaSpec",
        "status": "dict(str, object)",
    },
    "V1ElasticQuotaSpec": {"min": _AMOUNTS, "max": _AMOUNTS},
    "V1PodGroup": {
        "apiVersion": "str",
        "kind": "str",
        "metadata": "V1ObjectMeta",
        "spec": "V1PodGroupSpec",
        "status": "dict(str, object)",
    },
    "V1PodGroupSpec": {"minMember": "int", "minResources": _AMOUNTS, "scheduleTimeoutSeconds": "int"},
}
_SCALARS = {
    "str": (str, "text"),
    "datetime": (str, "a time"),
    "int": (int, "a whole number"),
    "bool": (bool, "true or false"),
}
_MISSPELT = 0.85


class SchemaCheck:
    """Copies one document without its nulls and with quantities as strings, and notes what is wrong with it."""

    def __init__(self, document: Document, *, stored: bool) -> None:
        self._document = document
        self._stored = stored
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def checked_copy(self, kind: str) -> Json:
        return self.checked_as(f"V1{kind}")

    def checked_as(self, model: str) -> Json:
        body: Json = self._value(self._document.value, model, ())
        return body

    def checked_metadata(self) -> Json:
        """For a kind whose other fields are not known here."""
        body: Json = self._document.value
        return body | {"metadata": self._value(body.get("metadata") or {}, "V1ObjectMeta", ("metadata",))}

    def checked_part(self, shape: Shape) -> Json:
        """Keeps only the fields that `shape` lists."""
        body: Json = self._part(self._document.value, shape, ())
        return body

    def _part(self, value: Any, shape: Shape, path: FieldPath) -> Any:
        if isinstance(shape, str):
            return self._value(value, shape, path)
        if not isinstance(value, dict if isinstance(shape, Mapping) else list):
            self._mismatch(value, "a mapping" if isinstance(shape, Mapping) else "a list", path)
            return value
        if isinstance(shape, Mapping):
            return self._listed_fields(value, shape, path)
        return [self._part(item, shape[0], (*path, at)) for at, item in enumerate(value) if item is not None]

    def _listed_fields(self, value: Any, shape: Mapping[str, Shape], path: FieldPath) -> Json:
        result = {}
        for key, member in value.items():
            if wanted := shape.get(key) or shape.get("*"):
                if member is not None:
                    result[key] = self._part(member, wanted, (*path, key))
            elif not self._stored:
                # Most other fields are valid, but passing over one of these two sorts would leave pods out.
                meant = closest(key, shape, cutoff=_MISSPELT)
                if meant or holds_pod_template({key: member}):
                    fix = f'did you mean "{meant}"?' if meant else "check its name and indentation"
                    self.errors.append(self._document.problem((*path, key), "unknown field", fix))
        return result

    def _value(self, value: Any, wanted: str, path: FieldPath) -> Any:
        if wanted in _SCALARS:
            python_type, words = _SCALARS[wanted]
            if type(value) is not python_type:
                self._mismatch(value, words, path, python_type)
            elif type(value) is int and abs(value) >= 2**63:
                self.errors.append(self._document.problem(path, "this number is too large"))
        elif wanted == "quantity":
            return self._quantity(value, path)
        elif wanted in ("object", "float"):
            return value
        elif wanted.startswith("list["):
            if type(value) is list:
                items = ((index, item) for index, item in enumerate(value) if item is not None)
                return [self._value(item, wanted[5:-1], (*path, index)) for index, item in items]
            self._mismatch(value, "a list", path)
        elif type(value) is not dict:
            self._mismatch(value, "a mapping", path)
        elif wanted.startswith("dict("):
            return self._map(value, wanted.removeprefix("dict(str, ")[:-1], path)
        else:
            return self._object(value, wanted, path)
        return value

    def _map(self, value: Json, wanted: str, path: FieldPath) -> Json:
        present = ((key, member) for key, member in value.items() if member is not None or wanted == "str")
        return {key: "" if member is None else self._value(member, wanted, (*path, key)) for key, member in present}

    def _object(self, value: Json, model: str, path: FieldPath) -> Json:
        fields, result = _fields(model), {}
        for key, member in value.items():
            if member is None or key == "managedFields":
                continue
            if key in fields:
                result[key] = self._value(member, fields[key], (*path, key))
                continue
            result[key] = member
            if self._stored:
                continue
            # kubectl refuses any unknown field, but one that resembles no other may come from a newer release.
            if meant := _intended_field(key, model):
                self.errors.append(self._document.problem((*path, key), "unknown field", f'did you mean "{meant}"?'))
            else:
                self.warnings.append(self._document.problem((*path, key), "unknown field", "check its indentation"))
        return result

    def _quantity(self, value: Any, path: FieldPath) -> Any:
        if type(value) not in (str, int, float):
            self._mismatch(value, "a quantity such as 500m, 2 or 1.5Gi", path)
            return value
        text = str(value).strip()
        try:
            if nanos(text) < 0:
                self.errors.append(self._document.problem(path, "a quantity cannot be negative"))
        except ValueError:
            cause = f"{describe(value)} is not a quantity"
            self.errors.append(self._document.problem(path, cause, "write it like 500m, 2, 1.5Gi or 100M"))
        return text

    def _mismatch(self, value: Any, wanted: str, path: FieldPath, python_type: type | None = None) -> None:
        fix = None
        if python_type is str and isinstance(value, int | float):
            fix = "put it in quotes"
        elif isinstance(value, str) and (value.isdigit() or value.lower() in ("true", "false")):
            fix = "remove the quotes"
        self.errors.append(self._document.problem(path, f"expected {wanted}, found {describe(value)}", fix))


@lru_cache(maxsize=1024)  # Thousands of pods from one template repeat the same unknown field.
def _intended_field(key: str, model: str) -> str | None:
    return closest(key, _fields(model), cutoff=_MISSPELT)


@cache
def _fields(model: str) -> dict[str, str]:
    """The type of each field, by its name in JSON."""
    if model in _CUSTOM:
        return _CUSTOM[model]
    from kubernetes_asyncio.client import models  # Slow to import, and only manifests need it.

    generated = getattr(models, model)
    fields = {generated.attribute_map[name]: kind for name, kind in generated.openapi_types.items()}
    return fields | _OVERRIDES.get(model, {})
