"""Finds the API server's address and credentials, and keeps them fresh for every client in the process."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import structlog

from scheduler.kube.errors import CredentialsError
from scheduler.kube.kubeconfig import existing_files
from scheduler.kube.login import SHORTEST_REFRESH_SECONDS, Login, from_kubeconfig, from_service_account

__all__ = ["Credentials", "Login", "load_credentials"]

log = structlog.get_logger()

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RETRY_SECONDS = 10.0


class Credentials:
    """Holds the `Login` that every client shares, and loads it again before it expires or after a 401.

    Any thread and event loop may use it. One load runs at a time, in a thread of its own, so a caller that is
    cancelled cannot interrupt a token's rotation, and a slow plugin delays nobody whose login is still valid.
    """

    def __init__(self, login: Login, *, reload: Callable[[], Login]) -> None:
        self.server = login.server
        self.namespace = login.namespace
        self._login = login
        self._reload = reload
        self._refresh_at = login.renew_at
        self._last_forced = -math.inf
        self._lock = threading.Lock()
        self._refreshing: Future[Login] | None = None

    async def current(self) -> Login:
        """The login to use now. It waits for a renewal only if the old login has expired."""
        if time.time() >= self._refresh_at:
            with self._lock:
                if self._refreshing is None and time.time() >= self._refresh_at:
                    self._refreshing = _in_thread(partial(self._refresh, forced=False))
                refreshing = self._refreshing
            if refreshing and time.time() >= self._login.expires_at:
                return await asyncio.wrap_future(refreshing)
        return self._login

    async def replace(self, refused: Login) -> Login:
        """Load again after a 401. A burst of refusals causes one load, and the result may equal `refused`."""
        with self._lock:
            if self._login != refused:
                return self._login
            if self._refreshing is None and time.monotonic() - self._last_forced >= SHORTEST_REFRESH_SECONDS:
                self._refreshing = _in_thread(partial(self._refresh, forced=True))
            refreshing = self._refreshing
        return await asyncio.wrap_future(refreshing) if refreshing else self._login

    def _refresh(self, *, forced: bool) -> Login:
        try:
            login = self._reload()
            if login.server != self.server:
                raise CredentialsError("the kubeconfig now names another server; restart to use it")
            refresh_at = login.renew_at
        except Exception as error:  # Nobody may be waiting for this thread, and the next attempt must still come.
            cause = str(error) if isinstance(error, CredentialsError) else type(error).__name__
            log.warning("cannot refresh the credentials, keeping the old ones", error=cause)
            login, refresh_at = self._login, time.time() + _RETRY_SECONDS
        with self._lock:
            self._login, self._refresh_at, self._refreshing = login, refresh_at, None
            if forced:
                self._last_forced = time.monotonic()
        return login


async def load_credentials(kubeconfig: Path | None, *, context: str | None = None) -> Credentials:
    """Load `kubeconfig`; without one, the pod's service account, else `$KUBECONFIG`, else `~/.kube/config`."""
    in_cluster = os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists()
    if kubeconfig is None and context is None and in_cluster:
        load = partial(from_service_account, SERVICE_ACCOUNT)
        return Credentials(await asyncio.wrap_future(_in_thread(load)), reload=load)
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
    if not existing_files(paths):
        hint = "" if kubeconfig or context else ", and this is not a pod with a service account token"
        raise CredentialsError(f"kubeconfig {paths} does not exist{hint}")
    login = await asyncio.wrap_future(_in_thread(partial(from_kubeconfig, paths, context)))
    # Pin the context: `kubectl config use-context` must not move a running scheduler to another cluster.
    return Credentials(login, reload=partial(from_kubeconfig, paths, login.context))


def _in_thread(load: Callable[[], Login]) -> Future[Login]:
    """Unlike an executor's thread, this one does not keep the process from exiting while a plugin hangs."""
    future: Future[Login] = Future()
    future.set_running_or_notify_cancel()  # From here on, no waiter can cancel it for the others.

    def run() -> None:
        try:
            future.set_result(load())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="credentials", daemon=True).start()
    return future
