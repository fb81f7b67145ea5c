"""Shortens the daemon's fixed limits, so that a test need not wait them out."""

import itertools

_files = itertools.count()


def with_limits(directory, limits):
    """The arguments that set constants of `scheduler.daemon`, named as `module.CONSTANT`, in a daemon's process."""
    lines = ["from scheduler.framework import NodeFilter"]
    for name, value in limits.items():
        lines += [f"from scheduler.daemon import {name.partition('.')[0]}", f"{name} = {value!r}"]
    lines += ["class Unused(NodeFilter):", "    def check(self, pod, node): ..."]
    (path := directory / f"limits_{next(_files)}.py").write_text("\n".join(lines))
    return ["--plugin", str(path)]
