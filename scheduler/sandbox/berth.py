"""Runs `berth run` as a child process against a sandbox's control plane."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import yaml

from scheduler.sandbox.process import Process, free_port


class Berth(Process):
    """It starts at once. Leader election is off unless `config` turns it on."""

    def __init__(
        self,
        kubeconfig: Path,
        directory: Path,
        *,
        config: Mapping[str, Any] | None = None,
        documents: Sequence[Mapping[str, Any]] = (),
        args: Sequence[str] = (),
    ) -> None:
        """`config` holds KubeSchedulerConfiguration fields, and `documents` any further ones for the same file."""
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.config_file = directory / f"berth-{port}.yaml"
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        first = {**head, "leaderElection": {"leaderElect": False}, **(config or {})}
        self.config_file.write_text(yaml.safe_dump_all([first, *documents]))
        options = ["--config", self.config_file, "--kubeconfig", kubeconfig, "--listen", f"127.0.0.1:{port}"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("BERTH_")}
        super().__init__(
            [sys.executable, "-m", "scheduler", "run", *map(str, options), *args],
            log_file=directory / f"berth-{port}.log",
            # A daemon that is killed leaves the copies of its certificates behind.
            env=env | {"TMPDIR": str(directory)},
        )
        self.name = "berth"

    async def get(self, path: str, *, timeout: float = 10.0) -> tuple[int, str]:
        """The status and text of an endpoint. The status is 0 if there was no answer."""
        try:
            async with aiohttp.request("GET", self.url + path, timeout=aiohttp.ClientTimeout(timeout)) as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            return 0, str(error)

    async def ready(self) -> None:
        async def is_ready() -> bool:
            return (await self.get("/readyz"))[0] == 200

        await self.wait_until(is_ready)
