"""Finds a configuration inside another tool's file, such as a Talos patch or Helm values, to say where it is."""

import re
from collections.abc import Iterator

from scheduler.config import kube_scheduler
from scheduler.config.documents import Document
from scheduler.config.errors import FieldPath, Problem

_KINDS = ("KubeSchedulerConfiguration", "ConditionTaints")
MENTIONS_CONFIG = re.compile(
    rf"""\b(kind|apiVersion)["']?\s*:\s*["']?({"|".join(_KINDS)}|kubescheduler\.config\.k8s\.io/|berth/)"""
)


def nested_configurations(document: Document) -> list[Problem]:
    return [
        document.problem(path, "a configuration is read only at the top of a document or in a ConfigMap", fix)
        for path, fix in _search(document.value, ())
    ]


def _search(value: object, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    fix = "copy this part to a file of its own"
    if isinstance(value, str):
        if MENTIONS_CONFIG.search(value):
            yield path, fix
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _search(item, (*path, index))
    elif isinstance(value, dict):
        if path and value.get("kind") in _KINDS:
            yield path, fix
        elif path and _has_profiles(value.get("profiles")):  # Talos and the chart add the header themselves.
            yield path, f'{fix}, with "apiVersion: {kube_scheduler.API_VERSION}" and "kind: {_KINDS[0]}"'
        else:
            for key, member in value.items():
                yield from _search(member, (*path, key))


def _has_profiles(profiles: object) -> bool:
    fields = {field.alias for field in kube_scheduler.ProfileConfig.model_fields.values()}
    return isinstance(profiles, list) and any(isinstance(each, dict) and fields & each.keys() for each in profiles)
