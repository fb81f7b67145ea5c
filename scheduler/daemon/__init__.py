"""`berth run`: shows the cluster to the engine and carries its decisions out. The main loop is in `loop.py`."""

from collections.abc import Sequence

import uvloop

from scheduler.config import Config
from scheduler.config.settings import Settings
from scheduler.daemon.process import serve
from scheduler.engine.profile import Profile


def run(*, settings: Settings, config: Config, profiles: Sequence[Profile]) -> int:
    """Runs until SIGTERM or SIGINT, and returns the exit code."""
    return uvloop.run(serve(settings=settings, config=config, profiles=profiles))
