"""Runs etcd and kube-apiserver on loopback, and on request kube-controller-manager and kube-scheduler."""

import base64
import itertools
import json
import os
import platform
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

from scheduler.kube.client import Client, KubeError, load_credentials
from scheduler.sandbox import binaries
from scheduler.sandbox.admin import Admin
from scheduler.sandbox.certificates import Authority
from scheduler.sandbox.process import ExitedEarly, Process, free_port

_ETCD_QUOTA_BYTES = 8 * 2**30
_PORT_ATTEMPTS = 5


class ControlPlane:
    """A cluster without kubelets, for the length of an `async with`. It is tied to no event loop.

    `data_dir` is etcd's data directory. It is used in place and kept, so a copy of it starts the same cluster again.
    """

    url: str
    kubeconfig: Path  # with a cluster administrator's token
    directory: Path  # keys, kubeconfigs and logs; removed on exit
    authority: Authority
    etcd: Process
    apiserver: Process

    def __init__(
        self,
        *,
        version: str = binaries.DEFAULT_VERSION,
        data_dir: Path | None = None,
        apiserver_args: Sequence[str] = (),
    ) -> None:
        self.version = version
        self.token = secrets.token_hex(16)
        self._data_dir = data_dir
        self._apiserver_args = apiserver_args
        self._cleanup = ExitStack()
        self._serial = itertools.count(1)

    async def __aenter__(self) -> Self:
        self._etcd_bin = await binaries.install("etcd")
        self._kubernetes_bin = await binaries.kubernetes_server(self.version)
        try:
            self.directory = Path(tempfile.mkdtemp(prefix="berth-sandbox-"))
            self._cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
            self.authority = Authority(self.directory)
            self.serving = self.authority.issue("kube-apiserver")
            (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
            await _on_a_free_port(self._start_etcd)
            await _on_a_free_port(self._first_start_of_apiserver)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[Admin]:
        async with Client(await load_credentials(self.kubeconfig)) as client:
            yield Admin(client)

    def kubeconfig_for(
        self,
        *,
        token: str | None = None,
        url: str | None = None,
        namespace: str = "default",
        user: Mapping[str, Any] | None = None,
        cluster: Mapping[str, Any] | None = None,
    ) -> Path:
        """Write a kubeconfig for another token or address. `user` replaces that section, and `cluster` adds to it."""
        authority = base64.b64encode(self.authority.certificate.read_bytes()).decode()
        server = {"server": url or self.url, "certificate-authority-data": authority, **(cluster or {})}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": context}],
            "clusters": [{"name": "sandbox", "cluster": server}],
            "users": [{"name": "sandbox", "user": user or {"token": token or self.token}}],
        }
        path = self._new_file("kubeconfig")
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def kill_apiserver(self) -> None:
        self.apiserver.stop()

    async def restart_apiserver(self) -> None:
        """Kill the API server if it runs, start another at the same address, and wait until that is ready."""
        self.kill_apiserver()
        await self._start_apiserver()

    def start_controller_manager(self, controllers: Sequence[str], *, args: Sequence[str] = ()) -> Process:
        """Run just these controllers. No kubelet reports in, so nodes get a day before they count as unreachable."""
        return self._spawn(
            self._kubernetes_bin / "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--node-monitor-grace-period=24h",
            "--node-startup-grace-period=24h",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            *args,
        )

    def start_kube_scheduler(self, config: Mapping[str, Any] | None = None, *, args: Sequence[str] = ()) -> Process:
        """Run kube-scheduler with these KubeSchedulerConfiguration fields. Leader election is off unless they say."""
        config = config or {}
        complete = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            **config,
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **config.get("clientConnection", {})},
        }
        path = self._new_file("kube-scheduler-config")
        path.write_text(json.dumps(complete))
        program = self._kubernetes_bin / "kube-scheduler"
        return self._spawn(program, f"--config={path}", "--secure-port=0", *args)

    async def _start_etcd(self) -> None:
        self._etcd_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.etcd = self._spawn(
            self._etcd_bin / "etcd",
            f"--data-dir={self._data_dir or self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            f"--quota-backend-bytes={_ETCD_QUOTA_BYTES}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
            grace=30.0 if self._data_dir else 0.0,
        )

        async def serving() -> bool:
            # Its own log, not a probe: another control plane's etcd may have taken the port.
            return "ready to serve client requests" in self.etcd.output()

        await self.etcd.wait_until(serving)

    async def _first_start_of_apiserver(self) -> None:
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = self.kubeconfig_for()
        await self._start_apiserver()

    async def _start_apiserver(self) -> None:
        self.apiserver = self._spawn(
            self._kubernetes_bin / "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            f"--client-ca-file={self.authority.certificate}",
            f"--tls-cert-file={self.serving.certificate}",
            f"--tls-private-key-file={self.serving.key}",
            f"--service-account-key-file={self.serving.key}",
            f"--service-account-signing-key-file={self.serving.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            # These wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            *self._apiserver_args,
        )
        async with Client(await load_credentials(self.kubeconfig)) as client:

            async def ready() -> bool:
                try:
                    for path in ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"):
                        await client.get_path(path, timeout=2.0)
                except KubeError:
                    return False
                return True

            await self.apiserver.wait_until(ready, timeout=300.0)

    def _spawn(self, program: Path, *args: str, grace: float = 0.0) -> Process:
        # etcd reads ETCD_* as flags, and the others would find the surrounding cluster through KUBERNETES_*.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("ETCD_", "KUBE"))}
        if platform.machine() in ("arm64", "aarch64"):
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 asks for this.
        process = Process([program, *args], log_file=self._new_file(f"{program.name}.log"), env=env)
        self._cleanup.callback(process.stop, grace=grace)
        return process

    def _new_file(self, name: str) -> Path:
        return self.directory / f"{next(self._serial)}-{name}"


async def _on_a_free_port(start: Callable[[], Awaitable[None]]) -> None:
    """Tries again if the server exits, since another process may take a port between its choice and its use."""
    for _ in range(_PORT_ATTEMPTS - 1):
        try:
            return await start()
        except ExitedEarly:
            continue
    return await start()
