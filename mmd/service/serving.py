"""Accepts connections, from the daemon's start to its stop."""

import asyncio
import gc
import os
import signal
import sys
import threading
from contextlib import suppress

import msgspec
import structlog
import uvloop

from mmclient import contract, platform
from mmd.jsonrpc import INTERNAL_ERROR
from mmd.processes.attributes import daemon_attributes
from mmd.rpc.server import Server
from mmd.service import systemd
from mmd.service.address import Address

MAX_CONNECTIONS = 1024
STOP_SECONDS = 5
IDLE_SECONDS = 5
_REFUSAL_SECONDS = 1
_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 10_000

_log = structlog.get_logger()


def run(address: Address, *, until_idle: bool) -> None:
    """Serve until a signal or a client says to stop or, with `until_idle`, nobody is left."""
    uvloop.run(_serve(address, until_idle))


async def _serve(address: Address, until_idle: bool) -> None:
    loop = asyncio.get_running_loop()
    server = Server(replaceable=not address.is_activated)
    loop.set_exception_handler(
        lambda _, context: _log.error("a task failed", exc_info=context.get("exception"))
    )
    _stop_on_signals(server)
    daemon_attributes()  # read now, so that the first client does not wait for it
    listening = await asyncio.start_unix_server(
        _Acceptor(server).accept,
        sock=address.listener,
        limit=contract.MAX_MESSAGE_BYTES,
        backlog=platform.BACKLOG,
        cleanup_socket=False,  # the path may be systemd's
    )
    _shorten_pauses()
    systemd.notify("READY=1")
    _log.info("started", version=contract.VERSION, pid=os.getpid(), socket=address.path)

    await (_wait_until_idle(server) if until_idle else server.stopping.wait())
    server.stopping.set()
    systemd.notify("STOPPING=1")
    _exit_after(STOP_SECONDS)
    address.withdraw()
    listening.close()
    await server.close()
    _log.info("stopped", pid=os.getpid())


def _stop_on_signals(server: Server) -> None:
    loop = asyncio.get_running_loop()

    def stop(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(server.stopping.set)

    # Not the loop's own handlers: it ends by restoring Python's, which prints a traceback.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)


async def _wait_until_idle(server: Server) -> None:
    idle_seconds = 0
    while idle_seconds < IDLE_SECONDS and not server.stopping.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(server.stopping.wait(), 1)
        idle_seconds = idle_seconds + 1 if server.is_idle else 0


def _shorten_pauses() -> None:
    gc.freeze()  # no collection looks at the modules again
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    # The loop waits this long for the GIL after each system call while a thread computes.
    sys.setswitchinterval(_SWITCH_SECONDS)


def _exit_after(seconds: float) -> None:
    """Exit by then, whatever is stuck. The store survives that, and the reaper ends children."""

    def leave() -> None:
        _log.warning("stopped without waiting any longer", seconds=seconds)
        os._exit(0)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()


class _Acceptor:
    """Accepts the daemon's own user, on up to `MAX_CONNECTIONS` connections at once."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connections = 0

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            uid = platform.peer_user(writer.get_extra_info("socket"))
            if uid != os.geteuid():
                _log.warning("refused another user", uid=uid)
            elif self._connections >= MAX_CONNECTIONS:
                await _refuse(reader, writer)
            else:
                await self._admit(reader, writer)
        except asyncio.CancelledError:
            pass  # the daemon is stopping, and asyncio would report this task as failed
        finally:
            writer.close()

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            await self._server.serve(reader, writer)
        finally:
            self._connections -= 1


async def _refuse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    _log.warning("refused a connection", limit=MAX_CONNECTIONS)
    message = f"the daemon is at its limit of {MAX_CONNECTIONS} connections; close some first"
    error = {"code": INTERNAL_ERROR, "message": message}
    writer.write(msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": error}) + b"\n")
    # Hanging up at once would fail the client's write before it has read why.
    with suppress(TimeoutError, OSError):
        async with asyncio.timeout(_REFUSAL_SECONDS):
            while await reader.read(1 << 16):
                pass
