import asyncio
import sys

from scheduler.sandbox.manifests import taint
from tests.support.waiting import eventually
from tests.taints.harness import SICK, node, taints


async def untaint(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "scheduler", "untaint", *arguments, stdout=-1, stderr=-1
    )
    output, errors = await process.communicate()
    return process.returncode, output.decode(), errors.decode()


async def test_it_removes_only_taints_under_the_prefix(plane, admin, tmp_path):
    keys = "condition.berth/Sick", "condition.berth.example/x", "example.com/Sick"
    await admin.create_all([node("a", taints=[taint(key) for key in keys]), node("b")])
    cluster = "--kubeconfig", plane.kubeconfig
    assert await untaint(*cluster, "--dry-run") == (0, f"a: would remove {SICK}\n", "")
    assert await untaint(*cluster) == (0, f"a: removed {SICK}\n", "")
    assert await untaint(*cluster) == (0, "No node has a taint under condition.berth/.\n", "")
    (config := tmp_path / "berth.yaml").write_text("{apiVersion: berth/v1, kind: ConditionTaints, prefix: example.com}")
    await untaint(*cluster, "--config", config)
    assert await taints(admin) == {"a": {"condition.berth.example/x:NoSchedule"}}


async def test_it_outlasts_a_race_and_goes_on_after_a_refusal(admin, proxy):
    _, raced = await admin.create_all(node(name, taints=[taint("condition.berth/Sick")]) for name in "ab")
    proxy.on("PATCH", "/nodes/a").answer(403, message="not this one")
    held = proxy.on("PATCH", "/nodes/b").hold()
    command = asyncio.create_task(untaint("--kubeconfig", proxy.kubeconfig))
    await eventually(lambda: held.hits)
    await admin.patch(raced, [{"op": "add", "path": "/spec/taints/-", "value": taint("theirs")}])
    held.release()
    refusal = f"error: a: cannot remove {SICK}: 403 Forbidden: not this one\n"
    assert await command == (1, f"b: removed {SICK}\n", refusal)
    assert await taints(admin) == {"a": {SICK}, "b": {"theirs:NoSchedule"}}


async def test_a_missing_kubeconfig_is_bad_input(tmp_path):
    missing = tmp_path / "missing"
    assert await untaint("--kubeconfig", missing) == (2, "", f"error: kubeconfig {missing} does not exist\n")
