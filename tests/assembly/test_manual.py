"""The configuration manual keeps up with the code."""

import re
from pathlib import Path

import pytest

from scheduler.assembly import assemble
from scheduler.assembly.discovery import BUILT_IN
from scheduler.config import load_config

MANUAL = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=lambda _: "example")
def test_examples_load_without_warnings(tmp_path, example):
    (tmp_path / "c.yaml").write_text(example)
    config = load_config(tmp_path / "c.yaml")
    assert [*config.warnings, *assemble(config).warnings] == []


def test_every_built_in_plugin_and_arg_is_named():
    args = [f"`{field.alias}" for plugin in BUILT_IN.values() for field in plugin.Args.model_fields.values()]
    assert [name for name in (*BUILT_IN, *args) if name not in MANUAL] == []
