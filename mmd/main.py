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


def _read_options() -> None:
    import argparse

    parser = argparse.ArgumentParser(
        prog="mmd",
        description="Run mm's daemon in the foreground, logging to stderr. "
        "mm and mmctl start it by themselves when none runs.",
    )
    parser.add_argument("--version", action="version", version=f"mmd {contract.VERSION}")
    parser.parse_args()


def _prepare_process() -> None:
    os.environ.update(contract.portable_environment())
    os.chdir("/")
    os.umask(0o077)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(DESCRIPTORS, hard)), hard))
    for number in (signal.SIGTERM, signal.SIGINT):  # until the event loop takes them over
        signal.signal(number, lambda *_: sys.exit(0))


def main() -> None:
    if sys.argv[1:]:
        _read_options()
    gc.disable()  # start-up makes no garbage worth looking for; `serving` turns it back on
    try:
        _prepare_process()
        with Address() as address:
            # Only now come the slow imports: clients queue on the socket meanwhile, and a daemon
            # that lost the race for it has cost next to nothing.
            from mmd.service import logs

            logs.configure()
            from mmd.service import serving

            serving.run(address)
    except (MmError, OSError) as error:
        sys.exit(f"mmd: {error}")


if __name__ == "__main__":
    main()
