"""Helpers for the demo's scenes: submit pods, wait for the expected outcome, and show it."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from scheduler.model.resource import PODS
from scheduler.sandbox.admin import Admin
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.errors import SandboxError
from scheduler.sandbox.manifests import Manifest

T = TypeVar("T")

_TIMEOUT_SECONDS = 90.0


class Narrator(Protocol):
    def heading(self, text: str) -> None: ...

    def say(self, text: str) -> None: ...

    def pods(self, rows: Sequence[tuple[str, str, str]]) -> None:
        """Each pod's name, its node if it has one, and why not otherwise."""


class Stage:
    """What a scene works with: the cluster, the running daemons and the output."""

    def __init__(self, plane: ControlPlane, admin: Admin, narrator: Narrator) -> None:
        self.plane = plane
        self.admin = admin
        self.say = narrator.say
        self._narrator = narrator
        self.daemons: list[Berth] = []

    async def clear(self) -> None:
        pods = await self.admin.list(PODS)
        # Waiting pods first, or they would be bound as the others go.
        for bound in (False, True):
            await self.admin.delete_all(pod for pod in pods if ("nodeName" in pod["spec"]) == bound)

    async def until(self, what: str, check: Callable[[], Awaitable[T | None]]) -> T:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (result := await check()):
            if time.monotonic() > deadline:
                log = "\n".join(self.daemons[-1].output().splitlines()[-10:])
                raise SandboxError(f"gave up waiting for {what}. Berth's log ends:\n{log}")
            await asyncio.sleep(0.05)
        return result

    async def expect(self, pod: Manifest, *, on: str = "", waits_for: str = "") -> tuple[str, str, str]:
        """Waits for a node whose name starts with `on`, or for a Pending pod's message to hold `waits_for`."""
        name = pod["metadata"]["name"]

        async def outcome() -> tuple[str, str, str] | None:
            stored = await self.admin.get(pod)
            if node := stored["spec"].get("nodeName"):
                if waits_for or not node.startswith(on):
                    raise SandboxError(f"pod {name} should not have been bound to {node}")
                return name, node, ""
            message = "".join(each.get("message", "") for each in stored["status"].get("conditions", []))
            # The part on preemption is left out, because it is long and the same in most scenes.
            return (name, "", message.partition(" preemption: ")[0]) if waits_for and waits_for in message else None

        return await self.until(f"pod {name}", outcome)

    async def submit(self, pod: Manifest, *, on: str = "", waits_for: str = "") -> tuple[str, str, str]:
        return await self.expect(await self.admin.create(pod), on=on, waits_for=waits_for)

    def show(self, *rows: tuple[str, str, str]) -> None:
        self._narrator.pods(rows)

    async def command(self, *args: str, exit_code: int) -> None:
        """Runs another `berth` command on the cluster, and shows its output."""
        self.say(f"$ berth {' '.join(args)}")
        where = ["--kubeconfig", str(self.plane.kubeconfig)]
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "scheduler",
            *args,
            *where,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode(errors="replace")
        if process.returncode != exit_code:
            raise SandboxError(f"berth {args[0]} exited with {process.returncode}:\n{output}")
        self.say(output.rstrip())
