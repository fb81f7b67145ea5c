"""The demo checks each outcome that it shows, so running it tests the product end to end."""

import os
import signal
import subprocess
import sys

import psutil


def test_the_demo_plays_every_scene_and_cleans_up_after_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "scheduler", "demo", "--keep"]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as demo:
        try:
            output = ""
            while "/metrics" not in output and (line := demo.stdout.readline()):
                output += line
            assert "kubectl --kubeconfig" in output, output
            children = psutil.Process(demo.pid).children(recursive=True)
            assert {"etcd", "kube-apiserver"} <= {child.name() for child in children}
        finally:
            demo.send_signal(signal.SIGINT)
        output += demo.communicate()[0]

    assert demo.returncode == 130
    assert "Traceback" not in output
    assert not [child for child in children if child.is_running()]
    assert not list(tmp_path.iterdir())


def test_a_bad_version_is_bad_input():
    result = subprocess.run(
        [sys.executable, "-m", "scheduler", "demo", "--kubernetes-version", "latest"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "is not a version" in result.stderr
