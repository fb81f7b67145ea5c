"""Finds the objects in files, directories and standard input, and keeps those that affect scheduling."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from scheduler.config.documents import STDIN, Document, read_file
from scheduler.config.errors import InputError, Place, Problem, closest, describe, raise_if_any
from scheduler.config.limits import MIB, holds_pod_template, is_object
from scheduler.model.names import SUBDOMAIN_RULE, is_subdomain
from scheduler.model.resource import Resource
from scheduler.offline.manifests.device_claims import SCHEMAS, ResourceClaimTemplate
from scheduler.offline.manifests.manifest import CORE_KINDS, Json, Manifest, uid_of
from scheduler.offline.manifests.operators import OPERATORS
from scheduler.offline.manifests.schema import SchemaCheck
from scheduler.offline.manifests.workloads import CONTROLLERS

MAX_BYTES = 512 * MIB
MAX_ERRORS = 10_000

_BUILT_IN = [kind.resource for kind in CORE_KINDS]
API_VERSIONS = {resource.kind: resource.api_version for resource in _BUILT_IN} | {
    "Deployment": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "LimitRange": "v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
}
"""The kinds that affect scheduling."""

_CLUSTER_WIDE = {"PriorityClass", "RuntimeClass", *(each.kind for each in _BUILT_IN if not each.namespaced)}
# A ControllerRevision only records a template. A TrainJob creates pods, but keeps their template in another object.
_CREATES_PODS = {"ControllerRevision.apps": False, "TrainJob.trainer.kubeflow.org": True}
_SCHEMAS = SCHEMAS | {
    ("scheduling.k8s.io/v1beta1", "PodGroup"): "V1beta1PodGroup",
    ("scheduling.k8s.io/v1alpha3", "PodGroup"): "V1alpha3PodGroup",
}
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(slots=True)
class Reading:
    """The checked manifests of some files, with what was skipped and the warnings."""

    manifests: list[Manifest] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many objects of each other kind there were."""
    unexpanded: list[Manifest] = field(default_factory=list)
    """The metadata of the objects that hold a pod template, but whose controller is not known here."""
    other_owned: list[Manifest] = field(default_factory=list)
    """The metadata of the skipped objects that have an owner."""
    warnings: list[Problem] = field(default_factory=list)


def read_manifests(
    sources: Iterable[str | Path],
    *,
    namespace: str = "default",
    watched: Iterable[Resource] = (),
    skip_kinds: Iterable[str] = (),
) -> Reading:
    """Each source is a file, a directory to search at any depth, or `-` for standard input. Plugins read `watched`.

    Workloads of `skip_kinds` are only counted.
    """
    reader = _Reader(namespace, watched, skip_kinds)
    for source in dict.fromkeys(map(str, sources)):
        if source != "-" and os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises for a name that is too long
            reader.add_directory(Path(source))
        else:
            reader.add_file(Path(source), in_directory=False)
    return reader.finish()


def adopt(objects: Iterable[Json], *, origin: str, watched: Iterable[Resource] = ()) -> Reading:
    """Reads objects that are in no file, such as a live cluster's. Messages name `origin` in place of a file."""
    reader = _Reader("default", watched)
    reader.add_all(Document(body, origin) for body in objects)
    return reader.finish()


class _Reader:
    def __init__(self, namespace: str, watched: Iterable[Resource], skip_kinds: Iterable[str] = ()) -> None:
        self._skip_kinds = {kind.lower() for kind in skip_kinds}
        self._watched = {(each.api_version, each.kind): each for each in (*watched, ResourceClaimTemplate.resource)}
        self._kinds = {*API_VERSIONS, *OPERATORS, *(kind for _, kind in self._watched)}
        self._namespace = namespace
        self._reading = Reading()
        self._errors: list[Problem] = []
        self._generated: Counter[str] = Counter()

    def finish(self) -> Reading:
        raise_if_any(self._errors)
        return self._reading

    def add_directory(self, directory: Path) -> None:
        files = list(self._walk(directory))
        if not files:
            self._errors.append(Problem(Place(str(directory)), f"holds no {', '.join(_SUFFIXES)} file"))
        for path in files:
            self.add_file(path, in_directory=True)

    def add_file(self, path: Path, *, in_directory: bool) -> None:
        try:
            documents = read_file(path, max_bytes=MAX_BYTES, kinds=self._kinds)
            self.add_all(documents if in_directory else _not_empty(documents, path), in_directory=in_directory)
        except InputError as error:
            self._errors += error.problems

    def add_all(self, documents: Iterable[Document], *, in_directory: bool = False) -> None:
        for whole in documents:
            # kubectl takes the last one too, and charts often repeat a label.
            self._reading.warnings += (
                Problem(repeat.place, repeat.cause, "the last one counts") for repeat in whole.repeated_keys
            )
            for document in whole.objects():
                if len(self._errors) >= MAX_ERRORS:
                    return
                value = document.value
                if in_directory and not (isinstance(value, dict) and value.keys() & {"kind", "metadata", "spec"}):
                    self._reading.warnings.append(document.problem((), "is not a Kubernetes object and is skipped"))
                elif wrong := _wrong_header(document):
                    self._errors.append(wrong)
                else:
                    self._add_object(document)

    def _add_object(self, document: Document) -> None:
        kind, version = document.value["kind"], document.value["apiVersion"]
        qualified = f"{kind}.{_group(version)}"
        built_in = API_VERSIONS.get(kind) == version
        operator = OPERATORS[kind] if kind in OPERATORS and OPERATORS[kind].group == _group(version) else None
        known = built_in or operator is not None
        name = qualified if not known and (kind in API_VERSIONS or kind in OPERATORS) else kind
        waived = not self._skip_kinds.isdisjoint((name.lower(), qualified.lower()))
        custom = None if built_in else self._watched.get((version, kind))
        if built_in and not (waived and kind in CONTROLLERS):
            self._add(document, lambda check: check.checked_copy(kind))
            return
        if custom and (model := _SCHEMAS.get((version, kind))):
            self._add(document, lambda check: check.checked_as(model), custom)
        elif custom:
            self._add(document, SchemaCheck.checked_metadata, custom)
        elif not built_in and (read := self._other_version(version, kind)):
            cause = f"the plugins read {kind} only in {read}"
            self._errors.append(document.problem(("apiVersion",), cause, f"use {read}"))
        if operator and not waived:
            self._add(document, lambda check: check.checked_part(operator.shape))
            return
        if not custom:
            self._reading.skipped[name] += 1
        creates_pods = not waived and _CREATES_PODS.get(qualified, holds_pod_template(document.value))
        self._add_metadata(document, name, unexpanded=creates_pods)

    def _add_metadata(self, document: Document, kind: str, *, unexpanded: bool) -> None:
        """Nothing else is read of this object, so a fault in it is no error."""
        given = _metadata(document)
        references = given.get("ownerReferences")
        owners = [
            {key: str(owner.get(key)) for key in ("kind", "name", "uid")}
            for owner in (references if isinstance(references, list) else ())
            if isinstance(owner, dict)
        ]
        metadata = {
            "name": str(given.get("name") or given.get("generateName") or ""),
            "namespace": str(given.get("namespace") or self._namespace),
            "uid": str(given.get("uid") or ""),
            "ownerReferences": owners,
        }
        body = {"apiVersion": document.value["apiVersion"], "kind": kind, "metadata": metadata}
        manifest = Manifest(body, replace(document, value=body), stored=_is_stored(document))
        if unexpanded:
            self._reading.unexpanded.append(manifest)
        if owners:
            self._reading.other_owned.append(manifest)

    def _other_version(self, version: str, kind: str) -> str | None:
        return next((its for its, each in self._watched if each == kind and _group(its) == _group(version)), None)

    def _walk(self, directory: Path) -> Iterator[Path]:
        def unreadable(error: OSError) -> None:
            self._errors.append(Problem(Place(str(error.filename)), f"cannot be read: {error.strerror}"))

        for parent, directories, files in os.walk(directory, onerror=unreadable):
            directories[:] = sorted(name for name in directories if not name.startswith("."))
            wanted = (name for name in sorted(files) if name.lower().endswith(_SUFFIXES) and not name.startswith("."))
            yield from (Path(parent, name) for name in wanted)

    def _add(self, document: Document, checked: Callable[[SchemaCheck], Json], custom: Resource | None = None) -> None:
        kind, stored = document.value["kind"], _is_stored(document)
        check = SchemaCheck(document, stored=stored)
        body = checked(check)
        self._reading.warnings += check.warnings
        if check.errors:
            self._errors += check.errors
            return
        metadata = body.setdefault("metadata", {})
        if not metadata.get("name"):
            if not (prefix := metadata.get("generateName")):
                self._errors.append(document.problem(("metadata", "name"), "this field is required"))
                return
            self._generated[prefix] += 1
            metadata["name"] = f"{prefix}{self._generated[prefix]:05}"
        if not stored and not is_subdomain(name := metadata["name"]):
            cause = f"{describe(name)} is not a valid name"
            self._errors.append(document.problem(("metadata", "name"), cause, SUBDOMAIN_RULE))
        namespace = metadata.pop("namespace", "")
        # What the API server has stored shows a plugin's kind's scope better than the plugin's declaration does.
        if (namespace if stored else custom.namespaced) if custom else kind not in _CLUSTER_WIDE:
            metadata["namespace"] = namespace or self._namespace
        manifest = Manifest(body, document, stored=stored, custom=custom is not None)
        metadata["uid"] = metadata.get("uid") or uid_of(manifest.key)
        self._reading.manifests.append(manifest)


def _not_empty(documents: Iterator[Document], path: Path) -> Iterator[Document]:
    """Refuses an empty file, so that the output of a failed command is not taken for a workload that fits."""
    if (first := next(documents, None)) is None:
        raise InputError(Problem(Place(STDIN if str(path) == "-" else str(path)), "is empty"))
    return chain([first], documents)


def _is_stored(document: Document) -> bool:
    return bool(_metadata(document).get("uid") and _metadata(document).get("resourceVersion"))


def _metadata(document: Document) -> Json:
    return metadata if isinstance(metadata := document.value.get("metadata"), dict) else {}


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _wrong_header(document: Document) -> Problem | None:
    """Finds a mistake in apiVersion or kind. If such a workload were skipped, everything would seem to fit."""
    value = document.value
    if not isinstance(value, dict):
        return document.problem((), "expected a Kubernetes object, with apiVersion and kind")
    for key in ("kind", "apiVersion"):
        if not isinstance(value.get(key), str) or not value[key]:
            return document.problem((key,), "this field is required")
        if not re.fullmatch(r"[-./A-Za-z0-9]+", value[key]):
            return document.problem((key,), f"{describe(value[key])} holds a character that no {key} has")
    kind, version = value["kind"], value["apiVersion"]
    if (
        "name" not in _metadata(document)
        and isinstance(items := value.get("items"), list)
        and any(map(is_object, items))
    ):
        return document.problem(("kind",), f"{describe(kind)} holds objects, but is not a kind of list", 'use "List"')
    wanted = API_VERSIONS.get(kind)
    if wanted is None:
        meant = closest(kind, (each for each, its in API_VERSIONS.items() if its == version), cutoff=0.85)
        cause = f"{describe(kind)} is not a kind of {version}"
        return document.problem(("kind",), cause, f'did you mean "{meant}"?') if meant else None
    # A custom resource's group always has a dot.
    if version != wanted and (_group(version) == _group(wanted) or "." not in _group(version)):
        return document.problem(("apiVersion",), f"{kind} is not served in {describe(version)}", f"use {wanted}")
    return None
