"""Sets up logging. Berth logs through structlog, and libraries' logs go through the same renderer."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from scheduler.cli.terminal import printable

_CHATTY_LIBRARIES = ("kopf", "aiohttp", "kubernetes_asyncio", "asyncio")


def configure_logging(*, log_format: str, level: str) -> None:
    """One line an event on standard error; on a console, a traceback follows it, indented."""
    number = logging.getLevelNamesMapping()[level.upper()]
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    if log_format == "json":
        processors.append(structlog.processors.JSONRenderer(default=str))
    else:
        colors = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        renderer = structlog.dev.ConsoleRenderer(
            colors=colors, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        processors += [_escape, renderer]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(number),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    handler = logging.StreamHandler(sys.stderr)
    foreign = [structlog.stdlib.add_logger_name, structlog.stdlib.ProcessorFormatter.remove_processors_meta]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[*foreign, *processors]))
    logging.basicConfig(handlers=[handler], level=number, force=True)
    logging.captureWarnings(capture=True)
    # Below warnings, these log requests and replies, which may hold credentials.
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(max(number, logging.WARNING))


def _escape(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    """So that no name or message can forge a log line or drive the terminal."""
    trace = event.pop("exception", None)
    escaped = {printable(key): printable(value) for key, value in event.items()}
    if trace:
        escaped["exception"] = "\n".join(f"    {printable(line)}" for line in str(trace).split("\n"))
    return escaped
