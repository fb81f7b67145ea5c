"""Installs programs from the conda-forge channel into the user's cache, once. Users need no conda."""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from scheduler.sandbox.errors import SandboxError

DEFAULT_VERSION = "1.34.3"

_CHANNEL = "conda-forge"


def cache_directory() -> Path:
    if configured := os.environ.get("XDG_CACHE_HOME"):
        return Path(configured).absolute() / "berth"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "berth"


async def kubernetes_server(version: str = DEFAULT_VERSION) -> Path:
    """The directory with kube-apiserver, kube-controller-manager and kube-scheduler."""
    return await install("kubernetes-server", version=version)


async def install(package: str, *, version: str | None = None) -> Path:
    """The `bin` directory of a package, such as `etcd` or `kubernetes-helm`. Several processes may ask at once."""
    name = f"{package}-{version or 'any'}-{platform.machine()}"
    if Path(name).name != name:
        raise SandboxError(f"{package} {version} is not a package name and version")
    prefix = cache_directory() / name
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            async with _locked(prefix.with_name(f"{name}.lock")):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted installation left.
                    await _download(f"{package}=={version}" if version else package, prefix)
                    complete.touch()
        except OSError as error:
            raise SandboxError(f"cannot write to the cache (XDG_CACHE_HOME moves it): {error}") from None
    return prefix / "bin"


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.1)
        yield


async def _download(spec: str, prefix: Path) -> None:
    import rattler  # Large, and only needed the first time.

    downloads = cache_directory() / "downloads"
    print(f"Downloading {spec} from {_CHANNEL} into {prefix.parent} (first time only)", file=sys.stderr, flush=True)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=sys.stderr.isatty()),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class.
        machine = f"{platform.system()} {platform.machine()}"
        raise SandboxError(f"cannot install {spec} for {machine} from {_CHANNEL}: {str(error).strip()}") from None
