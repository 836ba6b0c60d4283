"""The `mm` command. Each mode imports only what it needs."""

import os
import sys

from mmclient import contract
from mmclient.failure import Failure
from mmclient.text import write
from mmctl import oneshot, options


def main() -> None:
    # A closed standard stream would lend its number to the socket.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    arguments = options.parse(sys.argv[1:])
    try:
        status = _run(arguments)
    except KeyboardInterrupt:
        status = oneshot.fail(arguments, Failure("interrupted", contract.INTERRUPTED))
    except Failure as failure:
        status = oneshot.fail(arguments, failure)
    except BrokenPipeError:
        status = contract.FAILED
    except OSError as error:
        status = oneshot.fail(arguments, Failure(str(error)))
    os._exit(status)  # Nothing is buffered, and Python's teardown takes milliseconds.


def _run(arguments: options.Arguments) -> int:
    if "help" in arguments.options:
        write(1, options.help_text().encode())
        return 0
    if "version" in arguments.options:
        write(1, f"mm {contract.VERSION}\n".encode())
        return 0
    arguments.check()
    if "acp" in arguments.options:
        from mmctl.bridge import bridge

        return bridge(arguments)
    if arguments.one_shot or not os.isatty(0):
        return oneshot.run(arguments)
    if "json" in arguments.options or not os.isatty(1):
        raise Failure("for --json, a pipe or a file, ask with -p or --ask", contract.BAD_USAGE)
    from mmctl.terminal.start import chat

    return chat(arguments)
