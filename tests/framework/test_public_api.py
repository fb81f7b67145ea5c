"""The public API is a promise: every line of `public_api.txt` must stay true, and every public name must be in it.

To add to it, run `python -m tests.framework.test_public_api` and review the difference. A changed or removed line
breaks somebody's plugin, unless it only adds a parameter that has a default.
"""

import dataclasses
import enum
import inspect
import re
from pathlib import Path

from scheduler import framework, testing

LISTING = Path(__file__).with_name("public_api.txt")


def signature(function):
    """Without annotations, which name private modules, and without the addresses in defaults."""
    found = inspect.signature(function)
    parameters = [each.replace(annotation=inspect.Parameter.empty) for each in found.parameters.values()]
    text = str(found.replace(parameters=parameters, return_annotation=inspect.Signature.empty))
    return ("async " if inspect.iscoroutinefunction(function) else "") + re.sub(
        r"<(class|function) [^>]*>", "...", text
    )


def members(kind):
    if issubclass(kind, enum.Enum):
        yield from (f".{name} = {member.value!r}" for name, member in kind.__members__.items())
        return
    if dataclasses.is_dataclass(kind):
        yield signature(kind)
    elif hasattr(kind, "_fields"):
        yield signature(kind.__new__)
    yield from (f".{name}" for name in getattr(kind, "__struct_fields__", ()))
    for base in (each for each in kind.__mro__ if each.__module__.startswith("scheduler.")):
        if base is not kind and base.__name__ in framework.__all__:
            yield f" is a {base.__name__}"
            break
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            if name == "__init__" and inspect.isfunction(member) and kind.__name__ in BUILT_BY_USERS:
                yield signature(member)
            elif not name.startswith(("_", "model_")):
                abstract = " (abstract)" if getattr(member, "__isabstractmethod__", False) else ""
                yield f".{name} {signature(member)}{abstract}" if inspect.isfunction(member) else f".{name}"


BUILT_BY_USERS = {"Categories", "Columns", "Harness", "Index", "MultiMap", "Plugin", "RequestError", "Rows"}


def describe():
    lines = set()
    for package in (framework, testing):
        for name in package.__all__:
            value = getattr(package, name)
            lines.add(name)
            if inspect.isclass(value) and value.__module__.startswith("scheduler."):
                lines.update(name + member for member in members(value))
            elif inspect.isfunction(value):
                lines.add(f"{name} {signature(value)}")
    return sorted(lines)


def test_the_public_api_is_as_listed():
    assert describe() == LISTING.read_text().splitlines()


if __name__ == "__main__":
    LISTING.write_text("\n".join(describe()) + "\n")
