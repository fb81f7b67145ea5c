"""Runs real helm and kubectl on the chart. `python -m tests.deployment.chart` writes the generated files of deploy/."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from scheduler.sandbox import binaries

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/berth"
GENERATED = ROOT / "deploy/berth.yaml"
OPT_IN = ROOT / "deploy/opt-in-policy.yaml"
OPT_IN_V1 = ROOT / "deploy/opt-in-policy-v1.yaml"
NAMESPACE = "berth-system"


class ToolFailed(Exception):
    """Holds what the tool printed."""


async def run(*command, stdin="", **options):
    done = await asyncio.to_thread(
        subprocess.run, list(map(str, command)), input=stdin, capture_output=True, text=True, **options
    )
    if done.returncode:
        raise ToolFailed(done.stdout + done.stderr)
    return done.stdout


async def helm(*arguments, values=None, kubeconfig=os.devnull):
    program = await binaries.install("kubernetes-helm") / "helm"
    with tempfile.TemporaryDirectory() as home:
        given = () if values is None else ("--values", "-")
        return await run(
            program,
            *arguments,
            *given,
            f"--namespace={NAMESPACE}",
            stdin=yaml.safe_dump(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig)},
        )


async def kubectl(*arguments, kubeconfig):
    program = await binaries.install("kubernetes-client") / "kubectl"
    with tempfile.TemporaryDirectory() as home:
        return await run(program, *arguments, env={"HOME": home, "KUBECONFIG": str(kubeconfig)})


async def template(**values):
    return await helm("template", "berth", CHART, "--kube-version=1.31.0", values=values)


class Manifests(list):
    def __init__(self, text):
        super().__init__(filter(None, yaml.safe_load_all(text)))

    def kinds(self):
        return {each["kind"] for each in self}

    def one(self, kind, name="berth"):
        [found] = [each for each in self if (each["kind"], each["metadata"]["name"]) == (kind, name)]
        return found

    @property
    def pod(self):
        return self.one("Deployment")["spec"]["template"]

    def mount(self, directory):
        """Do the kubelet's part: write the ConfigMap's files, and return the container's arguments that find them."""
        [container] = self.pod["spec"]["containers"]
        [volume] = [each for each in self.pod["spec"]["volumes"] if "configMap" in each]
        [path] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume["name"]]
        for name, text in self.one("ConfigMap", volume["configMap"]["name"])["data"].items():
            (directory / name).write_text(text)
        return [argument.replace(path, str(directory)) for argument in container["args"]]


async def render(**values):
    return Manifests(await template(**values))


def opt_in_for_v1():
    body = OPT_IN.read_text()
    body = body[body.index("apiVersion:") :].replace("k8s.io/v1beta1", "k8s.io/v1")
    return f"# Written by `make deploy` from {OPT_IN.name}, for Kubernetes 1.36 and later.\n{body}"


if __name__ == "__main__":
    OPT_IN_V1.write_text(opt_in_for_v1())
    GENERATED.write_text(f"# Written by `make deploy` from helm/berth. Do not edit.\n{asyncio.run(template())}")
