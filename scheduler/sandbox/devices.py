"""Builders of plain manifests for dynamic resource allocation. Extra keywords are fields under their API names."""

from collections.abc import Mapping, Sequence
from typing import Any

from scheduler.sandbox.manifests import Manifest

DRIVER = "gpu.example.com"
CLASS = "gpu"


def _head(kind: str, name: str, **metadata: str) -> Manifest:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name, **metadata}}


def _selectors(expressions: Sequence[str]) -> list[Manifest]:
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name: str = CLASS, *, driver: str = DRIVER, **spec: Any) -> Manifest:
    return _head("DeviceClass", name) | {"spec": {"selectors": _selectors([f"device.driver == '{driver}'"]), **spec}}


def device(
    name: str, attributes: Mapping[str, Any] | None = None, *, memory: str | None = None, **fields: Any
) -> Manifest:
    """An attribute is an int, a bool or a string, or a mapping such as `{"version": "1.2.0"}`."""
    types = {int: "int", bool: "bool", str: "string"}
    typed = {k: v if isinstance(v, Mapping) else {types[type(v)]: v} for k, v in (attributes or {}).items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}} if memory else {}, **fields}


def resource_slice(
    name: str, devices: Sequence[Manifest], *, driver: str = DRIVER, pool: Mapping[str, Any] | None = None, **spec: Any
) -> Manifest:
    """By default a whole pool of this name, on the node of this name."""
    elsewhere = spec.keys() & {"nodeSelector", "allNodes", "perDeviceNodeSelection"}
    whole = {"name": name, "generation": 1, "resourceSliceCount": 1, **(pool or {})}
    usual = {"driver": driver, "pool": whole, "devices": list(devices), **({} if elsewhere else {"nodeName": name})}
    return _head("ResourceSlice", name) | {"spec": usual | spec}


def subrequest(name: str, *selectors: str, device_class: str = CLASS, **fields: Any) -> Manifest:
    return {"name": name, "deviceClassName": device_class, "selectors": _selectors(selectors), **fields}


def request(name: str = "gpu", *selectors: str, **fields: Any) -> Manifest:
    exactly = subrequest(name, *selectors, **fields)
    return {"name": exactly.pop("name"), "exactly": exactly}


def claim(name: str, *requests: Manifest, namespace: str = "default", **devices: Any) -> Manifest:
    """By default it asks for one device of the class `gpu`."""
    spec = {"devices": {"requests": list(requests) or [request()], **devices}}
    return _head("ResourceClaim", name, namespace=namespace) | {"spec": spec}


def template(name: str, *requests: Manifest, namespace: str = "default", **devices: Any) -> Manifest:
    spec = claim(name, *requests, **devices)["spec"]
    return _head("ResourceClaimTemplate", name, namespace=namespace) | {"spec": {"spec": spec}}


def using(*claims: str, templates: Sequence[str] = ()) -> dict[str, Any]:
    """The keyword for `manifests.pod` that gives it these claims."""
    named = [{"name": each, "resourceClaimName": each} for each in claims]
    return {"resourceClaims": named + [{"name": each, "resourceClaimTemplateName": each} for each in templates]}
