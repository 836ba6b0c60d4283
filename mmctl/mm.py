"""The `mm` command. Each mode imports only what it needs."""

import os
import sys

from mmclient import contract
from mmclient.failure import Failure
from mmctl import options
from mmctl.interrupts import Interrupts
from mmctl.oneshot import OneShot
from mmctl.stdio import write

_SCRIPT_OPTIONS = ("json", "events", "verbose", "detach")


def main() -> None:
    # A closed standard stream would lend its number to the socket.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    arguments = options.parse(sys.argv[1:])
    one_shot = OneShot(arguments)
    interrupts = Interrupts()
    try:
        try:
            interrupts.catch_ctrl_c()
            status = _run(arguments, one_shot, interrupts)
        finally:
            interrupts.begin_leaving()
    except KeyboardInterrupt:
        status = one_shot.fail(interrupts.failure)
    except Failure as failure:
        status = one_shot.fail(failure)
    except BrokenPipeError:
        status = contract.FAILED
    except OSError as error:
        status = one_shot.fail(Failure(str(error)))
    os._exit(status)  # Nothing is buffered, and Python's teardown takes milliseconds.


def _run(arguments: options.Arguments, one_shot: OneShot, interrupts: Interrupts) -> int:
    given = arguments.options
    if "help" in given:
        write(1, options.help_text().encode())
        return 0
    if "version" in given:
        write(1, f"mm {contract.VERSION}\n".encode())
        return 0
    arguments.check()
    if "acp" in given:
        from mmctl.bridge import bridge

        return bridge(arguments)
    if not _is_interactive(arguments):
        return one_shot.run(interrupts)
    from mmctl.terminal.start import chat

    return chat(arguments)


def _is_interactive(arguments: options.Arguments) -> bool:
    if arguments.one_shot or not os.isatty(0):
        return False
    script_options = [f"--{name}" for name in _SCRIPT_OPTIONS if name in arguments.options]
    if os.isatty(1) and not script_options:
        return True
    if "attach" in arguments.options:
        return False
    cause = script_options[0] if script_options else "a pipe or a file"
    raise Failure(f"for {cause}, ask with -p or --ask", contract.BAD_USAGE)
