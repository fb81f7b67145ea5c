"""Writes renewed OIDC tokens into a kubeconfig, and leaves the rest of its text as it is."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

_LOCK_WAIT_SECONDS = 2.0


def save_tokens(path: Path, user: str, tokens: Mapping[str, str], *, replacing: str) -> None:
    """Set `tokens` in the user's auth-provider, unless a new sign-in has changed the refresh token from `replacing`.

    Raises OSError or ValueError, and then the file means what it did before.
    """
    # Writing in place, as kubectl does, keeps links, owner and mode, and works on a file mounted into a container.
    with _kubectl_lock(path), path.open("r+b") as file:
        before = file.read()
        encoding = json.detect_encoding(before)
        text = before.decode(encoding)
        try:
            if _field(_provider_config(text, user), "refresh-token")[1].value != replacing:
                return
            for key, value in tokens.items():
                text = _with_value(text, user, key, value)
            edited = _provider_config(text, user)
            if any(_field(edited, key)[1].value != value for key, value in tokens.items()):
                raise KeyError(user)
        except (yaml.YAMLError, LookupError):
            raise ValueError(f"the entry of user {user} cannot be edited") from None
        after = text.encode(encoding)
        # Grow the file with blank lines first, so that a full disk is met before anything is overwritten.
        newline = "\n\n".encode(encoding)[len("\n".encode(encoding)) :]
        file.write(newline * ((len(after) - len(before)) // len(newline)))
        file.flush()
        file.seek(0)
        file.write(after)
        file.truncate()
        os.fsync(file.fileno())


@contextmanager
def _kubectl_lock(path: Path) -> Iterator[None]:
    """Hold the lock file that kubectl holds while it writes. A stale one is no reason to lose a token."""
    lock, held = path.with_name(f"{path.name}.lock"), False
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while not held and time.monotonic() < deadline:
        try:
            lock.touch(exist_ok=False)
            held = True
        except FileExistsError:
            time.sleep(0.05)
        except OSError:
            break  # The directory is read-only, though the file may not be.
    try:
        yield
    finally:
        if held:
            lock.unlink(missing_ok=True)


def _with_value(text: str, user: str, key: str, value: str) -> str:
    config, quoted = _provider_config(text, user), json.dumps(value)
    try:
        node = _field(config, key)[1]
    except KeyError:
        neighbour = _field(config, "refresh-token")[0].start_mark
        newline = "\r\n" if "\r\n" in text else "\n"
        entry = f'"{key}": {quoted}, ' if config.flow_style else f"{key}: {quoted}{newline}{' ' * neighbour.column}"
        return text[: neighbour.index] + entry + text[neighbour.index :]
    end = node.end_mark.index
    # The node's span would include its anchor. The scalar's own token does not, and an empty value has none.
    scalars: Iterator[Any] = (each for each in yaml.scan(text, yaml.CSafeLoader) if isinstance(each, yaml.ScalarToken))
    start = next((each.start_mark.index for each in scalars if each.end_mark.index == end), end)
    old = text[start:end]
    return text[:start] + (quoted if old else f" {quoted}") + text[start + len(old.rstrip()) :]


def _provider_config(text: str, user: str) -> Any:
    root = next(iter(yaml.compose_all(text, yaml.CSafeLoader)), None)
    entries = _field(root, "users")[1].value
    node = [entry for entry in entries if _field(entry, "name")[1].value == user][:1].pop()
    for key in "user", "auth-provider", "config":
        node = _field(node, key)[1]
    return node


def _field(mapping: Any, key: str) -> tuple[Any, Any]:
    """The nodes of a key and of its value, which may come from a merge key."""
    if not isinstance(mapping, yaml.MappingNode):
        raise KeyError(key)
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)
    return {name.value: (name, value) for name, value in mapping.value}[key]
