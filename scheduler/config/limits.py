"""The limits on what a YAML or JSON file may hold, which both readers apply."""

from collections.abc import Container
from typing import Any

MIB = 1 << 20
MAX_DEPTH = 100
MAX_LIST_DEPTH = 4  # A List that lies deeper in other Lists counts as one object.
# The API server takes no request over 3 MiB, so no object that a cluster can hold comes near these two.
MAX_OBJECT_CHARACTERS = 8 * MIB
MAX_OBJECT_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 64 * MIB
MAX_ALIASED_VALUES = 1_000_000

_IDENTITY = ("name", "generateName", "namespace", "uid", "resourceVersion", "ownerReferences")

Kinds = Container[str] | None
"""The kinds that the caller reads. None means all of them."""


def is_object(value: Any) -> bool:
    """Whether a list's item is a Kubernetes object, and so has a size limit of its own."""
    return type(value) is dict and ("kind" in value or "metadata" in value)


def trimmed(value: Any, kinds: Kinds) -> Any:
    """To save memory, cuts an object down to its identity and owners if it is not read and holds no pod template."""
    kind = value.get("kind") if type(value) is dict and "metadata" in value else None
    if kinds is None or type(kind) is not str or kind in kinds or "items" in value or holds_pod_template(value):
        return value
    metadata = value["metadata"] if type(value["metadata"]) is dict else {}
    kept = {key: metadata[key] for key in _IDENTITY if key in metadata}
    return {"apiVersion": value.get("apiVersion"), "kind": kind, "metadata": kept}


def holds_pod_template(body: dict[str, Any]) -> bool:
    """Whether a list of `containers` stands anywhere below the object's top level, outside metadata and status."""
    left = [part for key, part in body.items() if key not in ("metadata", "status")]
    while left:
        if type(value := left.pop()) is list:
            left += value
        elif type(value) is dict:
            if type(containers := value.get("containers")) is list and any(type(each) is dict for each in containers):
                return True
            left += value.values()
    return False


def is_deeper(value: Any, levels: int) -> bool:
    """Whether mappings and lists are nested more than `levels` deep in the value."""
    level = [value]
    for _ in range(levels + 1):
        if not (level := [each for each in level if type(each) in (dict, list)]):
            return False
        level = [child for parent in level for child in (parent.values() if type(parent) is dict else parent)]
    return True
