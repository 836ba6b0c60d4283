"""The log: a line an event, on stderr, with nothing in it that could be a prompt or a key."""

import errno
import logging
import os
import sys
import threading
import traceback
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

from mmclient import contract
from mmd.service import systemd

MAX_LOG_BYTES = 1 << 20
"""At this size the log file becomes `mmd.log.1`, in place of the one before."""
_MAX_FRAMES = 12
_MAX_CAUSES = 5
_STDERR = 2
_SYSLOG_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6}

Event = MutableMapping[str, Any]


def configure() -> None:
    """Send every report of this process through structlog. Call it before structlog is imported."""
    # structlog loads rich if it can, for colours that a daemon never shows, at thrice its own cost.
    # `None` is how Python is told that a module is absent.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import structlog

    del sys.modules["rich"]
    stamp = structlog.processors.TimeStamper("iso")
    fields = structlog.processors.KeyValueRenderer()
    journal = systemd.is_journal(_STDERR)

    def render(logger: object, method: str, event: Event) -> str:
        level, text = event.pop("level"), event.pop("event")
        time = stamp(logger, method, {})["timestamp"]
        start = f"<{_SYSLOG_PRIORITIES[level]}>" if journal else f"{time} {level:7} "
        return f"{start}{text} {fields(logger, method, event)}".rstrip()

    structlog.configure(
        processors=[structlog.processors.add_log_level, _describe_exception, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    log = structlog.get_logger()

    class Libraries(logging.Handler):
        """Keeps where a library complained and drops its words, which may quote a message."""

        def emit(self, record: logging.LogRecord) -> None:
            place = f"{record.name}:{record.module}:{record.lineno}"
            error = record.exc_info[1] if record.exc_info else None
            log.warning("a library reported a problem", at=place, exc_info=error)

    logging.basicConfig(handlers=[Libraries()], level=logging.WARNING)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: log.critical("crashed", exc_info=error)
    threading.excepthook = lambda failure: log.error("a thread failed", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: log.error("a clean-up failed", exc_info=failure.exc_value)


def _describe_exception(_logger: object, _method: str, event: Event) -> Event:
    """Name each exception of the chain and where it was raised, but never its text."""
    given = event.pop("exc_info", None)
    error = sys.exception() if given is True else given
    causes: list[str] = []
    while isinstance(error, BaseException) and len(causes) < _MAX_CAUSES:
        name = type(error).__name__
        if isinstance(error, OSError) and error.errno:
            name += f"({errno.errorcode.get(error.errno)})"
        elif isinstance(error, ImportError | NameError | AttributeError):
            name += f"({error.name})"
        places = [
            f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}:{line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        causes.append(f"{name} at {' < '.join(places[::-1][:_MAX_FRAMES])}")
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    if causes:
        event["exception"] = "; from ".join(causes)
    return event


class _Stderr:
    """Writes lines. A full disk or a closed pipe loses the line, and stops nothing else."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            _rotate_if_full()
        with suppress(OSError):
            os.write(_STDERR, f"{line}\n".encode(errors="backslashreplace"))

    warning = error = critical = exception = info


def _rotate_if_full() -> None:
    stream, path = os.fstat(_STDERR), contract.log_path()
    if stream.st_size >= MAX_LOG_BYTES and os.path.samestat(stream, os.stat(path)):
        os.replace(path, f"{path}.1")
        with open(path, "ab") as fresh:
            os.dup2(fresh.fileno(), _STDERR)
