"""Reads kubeconfig files, merges them as kubectl does, and picks one context's cluster and user.

kubernetes_asyncio's own reader takes the last current-context, and quotes whole entries, secrets and all, in errors.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import field

from scheduler.kube.errors import CredentialsError

T = TypeVar("T")


class _Loader(yaml.CSafeLoader):
    """For kubectl, `2026-01-05`, `12:30` and `=` are text. PyYAML would make a date, 750 and an error of them."""


def _text_unless_number(loader: Any, node: Any) -> object:
    is_number = node.tag.endswith(("int", "float")) and ":" not in node.value
    return yaml.CSafeLoader.yaml_constructors[node.tag](loader, node) if is_number else node.value


for _tag in "timestamp", "value", "int", "float":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _text_unless_number)


class Variable(msgspec.Struct):
    name: str
    value: str | None = None


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(msgspec.Struct):
    name: str
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _File(msgspec.Struct, rename="kebab"):
    """Entries are checked only when they are used, so a broken one does not stop the other contexts."""

    current_context: str = ""
    contexts: list[dict[str, Any] | None] = []
    clusters: list[dict[str, Any] | None] = []
    users: list[dict[str, Any] | None] = []


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Context:
    """Paths in `cluster` and `user` are relative to the file that defines that entry."""

    name: str
    namespace: str
    cluster: Cluster
    cluster_file: Path
    user_name: str
    user: User
    user_file: Path


def existing_files(paths: str) -> list[Path]:
    """`paths` is a list in the form of `$KUBECONFIG`."""
    candidates = [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]
    return [path for path in candidates if os.access(path, os.F_OK)]


def read_context(paths: str, name: str | None) -> Context:
    """The context `name`, or the current one. The first file to define something wins."""
    files = {path: _read(path) for path in existing_files(paths)}
    name = name or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise CredentialsError("no current-context is set")
    context, path = _entry(files, "context", name, _Context)
    cluster, cluster_file = _entry(files, "cluster", context.cluster, Cluster)
    user, user_file = _entry(files, "user", context.user, User) if context.user else (User(), path)
    return Context(
        name=name,
        namespace=context.namespace or "default",
        cluster=cluster,
        cluster_file=cluster_file,
        user_name=context.user,
        user=user,
        user_file=user_file,
    )


def read_user(path: Path, name: str) -> User:
    return _entry({path: _read(path)}, "user", name, User)[0]


def _read(path: Path) -> _File:
    data = path.read_bytes()
    try:
        documents = yaml.load_all(data.decode(json.detect_encoding(data)), _Loader)
        return msgspec.convert(_without_nulls(next(documents, None) or {}), _File)  # kubectl reads only the first.
    except msgspec.ValidationError as error:
        raise CredentialsError(f"not a valid kubeconfig: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise CredentialsError(f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML") from None


def _entry(files: dict[Path, _File], kind: str, name: str, shape: type[T]) -> tuple[T, Path]:
    for path, file in files.items():
        for entry in filter(None, getattr(file, f"{kind}s")):
            if str(entry.get("name")) != name:
                continue
            if kind not in entry:
                raise CredentialsError(f"expected key {kind} in {kind}s[{name}]")
            try:
                return msgspec.convert(_without_nulls(entry[kind] or {}, depth=3), shape), path
            except msgspec.ValidationError as error:
                raise CredentialsError(f"{kind} {name} is not valid: {error}") from None
    raise CredentialsError(f"{kind} {name} is not defined")


def _without_nulls(value: object, depth: int = 1) -> object:
    """kubectl writes an absent field as null, such as `env: null`."""
    if not depth or not isinstance(value, dict):
        return value
    return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
