"""`mmd`: the daemon, in the foreground."""

import gc
import os
import resource
import signal
import sys

from mmclient import contract
from mmd.errors import MmError
from mmd.service.address import Address

DESCRIPTORS = 8192
"""Enough for every connection. No more, since children inherit it and some close each number."""


def _ends_when_idle() -> bool:
    """Read the options."""
    if not sys.argv[1:]:
        return False
    import argparse

    parser = argparse.ArgumentParser(
        prog="mmd",
        description="Run mm's daemon in the foreground, logging to stderr. "
        "mm and mmctl start it by themselves when none runs.",
    )
    parser.add_argument("--version", action="version", version=f"mmd {contract.VERSION}")
    parser.add_argument(
        "--until-idle", action="store_true", help="exit once no client and no session is left"
    )
    return bool(parser.parse_args().until_idle)


def _prepare_process() -> None:
    os.environ.update(contract.portable_environment())
    os.chdir("/")
    os.umask(0o077)
    _reset_signals()
    _raise_limits()


def _reset_signals() -> None:
    """Keep children from inheriting what `nohup` or another parent has ignored or blocked."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python's own two
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # a handler ends with `exec`
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGINT):  # until the event loop takes them over
        signal.signal(number, _exit_once)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _exit_once(*_: object) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    sys.exit(0)


def _raise_limits() -> None:
    """Lift the soft limits of the client that started this. Its commands get them back."""
    for kind in (
        resource.RLIMIT_AS,
        resource.RLIMIT_CPU,
        resource.RLIMIT_DATA,
        resource.RLIMIT_FSIZE,
    ):
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (hard, hard))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(DESCRIPTORS, hard)), hard))


def main() -> None:
    until_idle = _ends_when_idle()
    gc.disable()  # start-up makes no garbage worth looking for; `serving` turns it back on
    try:
        _prepare_process()
        with Address() as address:
            # Only now come the slow imports: clients queue on the socket meanwhile, and a daemon
            # that lost the race for it has cost next to nothing.
            from mmd.service import logs

            logs.configure()
            from mmd.service import serving

            serving.run(address, until_idle=until_idle)
    except (MmError, OSError) as error:
        sys.exit(f"mmd: {error}")


if __name__ == "__main__":
    main()
