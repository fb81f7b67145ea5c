"""The Dockerfile's own steps and entry point, replayed in a directory, since the tests have no container engine."""

import json
import os
import re
import shlex
import shutil
import signal
import sys

import pytest

from scheduler.sandbox import manifests as make
from scheduler.sandbox.process import Process
from tests.deployment.chart import ROOT, render, run
from tests.support.daemon import bound
from tests.support.waiting import eventually

INSTRUCTIONS = re.findall(r"^([A-Z]+) (.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


async def build(root):
    """Returns the entry point and the environment."""

    def inside(word):
        return sys.executable if word == "python" else f"{root}{word}" if word.startswith("/") else word

    in_context = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    (root / "src").mkdir(parents=True)
    for instruction, rest in INSTRUCTIONS:
        if instruction == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            assert in_context.issuperset(sources)
            for source in (ROOT / each for each in sources):
                if source.is_dir():
                    shutil.copytree(source, inside(target), ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(source, inside(target))
        elif instruction == "RUN":
            await run(*map(inside, shlex.split(rest)), cwd=root)
    shutil.rmtree(root / "src")  # The last stage does not have it.
    environment = dict(rest.split("=") for instruction, rest in INSTRUCTIONS if instruction == "ENV")
    return [inside(word) for word in json.loads(dict(INSTRUCTIONS)["ENTRYPOINT"])], environment


@pytest.mark.timeout(600)  # It downloads every dependency.
async def test_the_installed_entry_point_schedules_and_writes_no_file(plane, admin, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "false")  # Compiling every module is most of the build's time.
    entry_point, environment = await build(image := tmp_path / "image")
    installed = await run(image / "opt/berth/bin/pip", "freeze", "--exclude=berth-scheduler")
    locked = {line.split()[0] for line in (ROOT / "requirements.lock").read_text().splitlines() if "==" in line}
    assert set(installed.lower().replace("_", "-").split()) <= locked

    arguments = (await render(conditionTaints={"rules": [{"condition": "Ready", "status": False}]})).mount(tmp_path)
    await admin.create(make.node("well"))
    sick = await admin.create(make.node("sick", status={"conditions": [{"type": "Ready", "status": "False"}]}))
    before = files(image)
    monkeypatch.chdir(image)
    daemon = Process(
        [*entry_point, *arguments, "--listen=127.0.0.1:0", f"--kubeconfig={plane.kubeconfig}"],
        log_file=tmp_path / "log",
        env=environment | {"HOME": os.fspath(image)},
    )
    try:

        async def tainted():
            return (await admin.get(sick))["spec"].get("taints")

        await daemon.wait_until(tainted)
        await bound(admin, await admin.create(make.pod("p")))
        daemon.send_signal(signal.SIGTERM)
        await eventually(lambda: not daemon.running)
    finally:
        daemon.stop()
    assert json.loads(daemon.output().splitlines()[-1])["event"] == "stopped"
    assert files(image) == before


async def test_the_user_comes_from_the_image_so_that_openshift_may_assign_another():
    pod = (await render()).pod["spec"]
    assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert not {"runAsUser", "runAsGroup"} & pod["containers"][0]["securityContext"].keys()
    assert int(dict(INSTRUCTIONS)["USER"].partition(":")[0]) > 0  # runAsNonRoot accepts only a number.


async def test_values_can_name_a_user_for_an_image_without_one():
    context = (await render(podSecurityContext={"runAsUser": 1000680000})).pod["spec"]["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"]) == (1000680000, True)
