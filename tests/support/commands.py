"""Runs the `berth` command in this process, which saves starting Python for each test."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest
import yaml

from scheduler.cli import main

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
GANGS = {"plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "PrioritySort"}]}}}


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class _Terminal(io.StringIO):
    def isatty(self):
        return True


def command(*args, stdin="", terminal=False):
    out, err = (_Terminal(), _Terminal()) if terminal else (io.StringIO(), io.StringIO())
    with (
        patch.object(sys, "argv", ["berth", *map(str, args)]),
        patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    return Result(exited.value.code, out.getvalue(), err.getvalue())


def write(path, *documents):
    path.write_text(yaml.safe_dump_all(documents))
    return path


def pod_group(name, min_member, **metadata):
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return head | {"metadata": {"name": name, "namespace": "default", **metadata}, "spec": {"minMember": min_member}}


def workload(kind, name, template, **spec):
    """`template` is a pod's manifest."""
    labels = {"app": name, **template["metadata"].get("labels", {})}
    pods = {"metadata": {"labels": labels}, "spec": template["spec"]}
    head = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": {"selector": {"matchLabels": {"app": name}}, "template": pods, **spec}}
