"""The HTTP side of the daemon: /metrics and the probes. It runs on the side loop."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from scheduler.config.settings import Address


class CannotListen(Exception):
    pass


@asynccontextmanager
async def serving(
    address: Address,
    *,
    registry: CollectorRegistry,
    before_scrape: Callable[[], Awaitable[None]],
    not_live: Callable[[], list[str]],
    not_ready: Callable[[], Awaitable[list[str]]],
) -> AsyncIterator[Address]:
    """Yields the address in use, which differs when port 0 was asked for."""
    expose = make_aiohttp_handler(registry)

    async def metrics(request: web.Request) -> web.StreamResponse:
        await before_scrape()
        response: web.StreamResponse = await expose(request)
        return response

    async def live(request: web.Request) -> web.Response:
        return _probe_result(not_live())

    async def ready(request: web.Request) -> web.Response:
        return _probe_result(not_live() or await not_ready())

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/livez", live), web.get("/healthz", live), web.get("/readyz", ready)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise CannotListen(f"cannot listen on {address}: {cause}; choose another with --listen") from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def _probe_result(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
