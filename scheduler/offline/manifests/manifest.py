"""A Kubernetes object as a plain dict, together with the place in a file that it came from."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from scheduler.config.documents import Document
from scheduler.config.errors import FieldPath, InputError, Place, Problem
from scheduler.model.kinds import AnyObject, Kind, from_manifest, is_optional
from scheduler.plugins import BUILT_IN_KINDS

CORE_KINDS = [kind for kind in BUILT_IN_KINDS if not is_optional(kind)]
"""The kinds that are read whatever the configuration, and checked against the API's schema."""

Json = dict[str, Any]
Key = tuple[str, str, str]
"""Kind, namespace and name."""


@dataclass(frozen=True, slots=True, eq=False)
class Manifest:
    """One object on its way from a file into a simulated cluster.

    Admission and the controllers edit `body` in place. An error in it is reported at the line of `source` that
    caused it, which for a workload's pod is a line of the template.
    """

    body: Json
    source: Document
    """For an object that a controller would create, the document that asks for it."""
    root: FieldPath = ()
    """Where in `source` the object or its template stands."""
    stored: bool = False
    """It came from an API server, so admission and the controllers have already seen it."""
    replaces: "Manifest | None" = None
    """An earlier object of the same name that this one is applied over."""
    custom: bool = False
    """Its kind is one that a plugin declares, so only that plugin's struct says which fields it has."""

    @property
    def kind(self) -> str:
        """A plugin's kind comes with its group, since it may share its name with another."""
        return f"{self.body['kind']}.{self.body['apiVersion'].split('/')[0]}" if self.custom else str(self.body["kind"])

    def decoded(self, kinds: Iterable[Kind]) -> list[AnyObject]:
        """As each of `kinds` that reads its resource."""
        try:
            return from_manifest(self.body, kinds)
        except ValueError as error:
            raise self.error((), f"{self} cannot be read: {error}") from None

    @property
    def metadata(self) -> Json:
        metadata: Json = self.body["metadata"]
        return metadata

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def namespace(self) -> str:
        return str(self.metadata.get("namespace", ""))

    @property
    def key(self) -> Key:
        return self.kind, self.namespace, self.name

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def spec(self) -> Json:
        return self.body.get("spec") or {}

    @property
    def status(self) -> Json:
        return self.body.get("status") or {}

    @property
    def controller(self) -> Key | None:
        for owner in self.metadata.get("ownerReferences", ()):
            if owner.get("controller"):
                return owner.get("kind", ""), self.namespace, owner.get("name", "")
        return None

    @property
    def place(self) -> Place:
        return self.source.locate(self.root)

    def problem(self, path: FieldPath, cause: str, fix: str | None = None) -> Problem:
        return self.source.problem(self.root + path, cause, fix)

    def error(self, path: FieldPath, cause: str, fix: str | None = None) -> InputError:
        return InputError(self.problem(path, cause, fix))

    def derive(self, kind: str, name: str, template: Json, *, at: FieldPath, api_version: str = "v1") -> "Manifest":
        """A new object in this namespace, copied from `template`, which stands at `at` in this one."""
        body = {"apiVersion": api_version, "kind": kind, **copied(template)}
        given = body.get("metadata", {})
        body["metadata"] = {
            "name": name,
            "namespace": self.namespace,
            "uid": uid_of((kind, self.namespace, name)),
            **{key: given[key] for key in ("labels", "annotations") if key in given},
        }
        return Manifest(body, self.source, self.root + at)

    def own(self, child: "Manifest") -> None:
        identity = {"apiVersion": self.body["apiVersion"], "kind": self.kind, "name": self.name}
        child.metadata["ownerReferences"] = [
            {**identity, "uid": self.metadata["uid"], "controller": True, "blockOwnerDeletion": True}
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def uid_of(key: Key) -> str:
    """Returns a UID that is the same on every run, so that the same input gives the same answer."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(key)))


def copied(body: Json) -> Json:
    return msgspec.json.decode(msgspec.json.encode(body), type=Json)
