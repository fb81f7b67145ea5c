import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from scheduler.cli.terminal import printable
from tests.support.commands import CONFIG, command

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


@pytest.fixture
def check_config(tmp_path):
    def check_config(text):
        (tmp_path / "c.yaml").write_text(text)
        return command("check-config", tmp_path / "c.yaml")

    return check_config


def python(*args):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=120)


def test_check_config_prints_what_the_file_means_and_opens_nothing_it_names(check_config, tmp_path):
    code, out, err = check_config(
        f"{HEADER}clientConnection: {{kubeconfig: {tmp_path}/absent}}\n"
        "profiles: [{schedulerName: default-scheduler}]\n"
        "extenders:\n- urlPrefix: https://user:hunter2@extender.invalid/x\n  filterVerb: filter\n"
        f"  tlsConfig: {{caFile: {tmp_path}/absent}}\n"
        "---\napiVersion: berth/v1\nkind: ConditionTaints\nrules: [{condition: KernelDeadlock, for: 1m}]\n"
    )
    assert code == 0
    assert "profile default-scheduler\n  preEnqueue SchedulingGates, DynamicResources\n" in out
    assert "extender https://extender.invalid/x: filter\n" in out
    assert "KernelDeadlock=True for 60s on any node: condition.berth/KernelDeadlock:NoSchedule" in out
    assert err.startswith(f"warning: {tmp_path}/c.yaml:4: profiles[0].schedulerName")


def test_bad_input_exits_2_with_one_safe_line_a_problem(check_config):
    code, out, err = check_config(HEADER + '"\\e[2J\\nerror": 1\nparallelism: 0')
    assert (code, out, len(err.splitlines())) == (2, "", 2)
    assert "c.yaml:3: \\x1b[2J\\nerror: unknown field" in err


def test_check_config_reads_standard_input():
    assert command("check-config", "-", stdin=json.dumps(CONFIG)).out.endswith("The configuration is valid.\n")
    assert command("check-config", "-", stdin=json.dumps(CONFIG | {"profile": []})).err.startswith("error: <stdin>:1:")


def test_printable_escapes_controls_and_keeps_letters():
    assert printable("é [b]\r\x9b\u202e") == "é [b]\\r\\x9b\\u202e"


def test_version():
    assert python("-m", "scheduler", "--version").stdout == f"berth {version('berth-scheduler')}\n"


def test_parsing_arguments_loads_neither_numpy_nor_a_client():
    loaded = python("-c", "import sys, scheduler.cli.app; print(*sys.modules)").stdout.split()
    assert "typer" in loaded
    assert not {"numpy", "aiohttp", "kubernetes_asyncio", "kopf"} & set(loaded)


def test_run_logs_warnings_and_exits_2_without_credentials(tmp_path):
    (tmp_path / "c.yaml").write_text(HEADER + "profiles: [{schedulerName: default-scheduler}]")
    flags = ["--config", tmp_path / "c.yaml", "--kubeconfig", tmp_path / "absent", "--listen", "127.0.0.1:0"]
    result = python("-m", "scheduler", "run", *flags, "--log-format", "json")
    lines = result.stderr.splitlines()
    assert result.returncode == 2
    assert json.loads(lines[0])["level"] == "warning"
    assert lines[-1].startswith("error: ")
    assert "absent" in lines[-1]


LOGGING = """
import logging, sys, structlog
from scheduler.cli.logs import configure_logging
configure_logging(log_format=sys.argv[1], level="info")
structlog.get_logger().debug("hidden")
logging.getLogger("kopf.objects").info("hidden")
structlog.get_logger().info("bound", pod="a\\x1b[2J\\nforged")
try:
    raise ValueError("b\\x1b[2J\\nforged")
except ValueError:
    logging.getLogger("library").exception("failed %s", "c\\nforged")
"""


def test_console_logs_cannot_be_forged():
    text = python("-c", LOGGING, "console").stderr
    ours, theirs = (line for line in text.splitlines() if not line.startswith("    "))
    assert "bound" in ours
    assert "failed c\\nforged" in theirs
    assert "ValueError: b\\x1b[2J" in text
    assert "\x1b" not in text


def test_json_logs_are_one_object_a_line():
    ours, theirs = map(json.loads, python("-c", LOGGING, "json").stderr.splitlines())
    assert (ours["event"], ours["pod"]) == ("bound", "a\x1b[2J\nforged")
    assert (theirs["logger"], theirs["level"]) == ("library", "error")
    assert "ValueError" in theirs["exception"]
