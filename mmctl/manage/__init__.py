"""`mmctl`: manages the daemon, sessions, agent files and hooks."""

import sys
from importlib import import_module

from mmclient import contract
from mmclient.contract import Failure
from mmctl.interrupts import Interrupts
from mmctl.stdio import warn

_CLOSED_PIPE = 141  # what a shell reports for a command that SIGPIPE ended


def main() -> int:
    try:
        Interrupts().catch_ctrl_c()  # only the first raises, so a burst prints no traceback
        from mmctl.manage.commands import parse

        handler, arguments = parse(sys.argv[1:])
        module, _, function = handler.partition(":")
        return getattr(import_module(f"{__name__}.{module}"), function)(**arguments) or 0
    except Failure as failure:
        warn(f"mmctl: {failure.message}")
        return failure.status
    except BrokenPipeError:
        return _CLOSED_PIPE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"mmctl: {place}{error.strerror or error}")
        return contract.FAILED
    except KeyboardInterrupt:
        return contract.INTERRUPTED
