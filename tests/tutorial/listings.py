"""The files that the plugin tutorial prints. Each code block names its file in its first line."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/plugins.md").read_text(encoding="utf-8")
FILES = {name: text for text, name in re.findall(r"```(?:python|yaml)\n(# (\S+)\n.*?)```", MANUAL, re.DOTALL)}


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
