"""A child process that logs to a file, is tied to no event loop and never outlives its parent."""

import asyncio
import random
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from scheduler.sandbox.errors import SandboxError

# Below the range that kernels give to outgoing connections, so a port stays free while its server restarts.
_PORTS = range(12000, 32000)


class ExitedEarly(SandboxError):
    """A process exited before it was ready."""


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise SandboxError("cannot listen on any port of 127.0.0.1")


class Process:
    """Starts at once, in a session of its own: Ctrl-C reaches only the parent, which then stops things in order."""

    def __init__(self, command: Sequence[str | Path], *, log_file: Path, env: Mapping[str, str] | None = None) -> None:
        self.name = Path(command[0]).name
        self.log_file = log_file
        try:
            with log_file.open("wb") as log:
                self._child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True
                )
        except OSError as error:
            raise SandboxError(f"cannot start {self.name}: {error}") from None
        self.pid = self._child.pid
        # The pipe closes however the parent ends, even by SIGKILL. A line on it says that the child is gone already.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _ || kill -9 {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        if self._child.poll() is None:
            return True
        self._stop_guard()
        return False

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def output(self) -> str:
        return self.log_file.read_text(errors="replace")

    async def wait_until(self, ready: Callable[[], Awaitable[bool]], *, timeout: float = 120.0) -> None:
        deadline = time.monotonic() + timeout
        while not await ready():
            if not self.running or time.monotonic() > deadline:
                outcome = f"was not ready after {timeout:.0f} s" if self.running else "exited"
                last_lines = "\n".join(self.output().splitlines()[-10:])
                kind = SandboxError if self.running else ExitedEarly
                raise kind(f"{self.name} {outcome}. Its log ends:\n{last_lines}")
            await asyncio.sleep(0.05)

    def stop(self, *, grace: float = 0.0) -> None:
        """SIGKILL, after SIGTERM and up to `grace` seconds if given. It blocks, so cancellation cannot cut it short."""
        try:
            if grace:
                self._child.terminate()
                self._child.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._child.kill()
            self._child.wait()
            self._stop_guard()

    def _stop_guard(self) -> None:
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
