"""`mmctl status`, `start` and `stop`."""

import os
import select
import signal
import time
from contextlib import suppress

from mmclient import contract, platform
from mmclient.connection import connect
from mmclient.failure import Failure, NotRunning
from mmclient.locks import SOCKET_GONE, daemon_exists
from mmclient.text import one_line, warn
from mmctl.manage.output import columns, duration, place, show, show_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.connection import Json

_STOP_SECONDS = 15
_START_PAUSES = (0, 0.01, 0.1, 0.5)


def status(as_json: bool) -> int:
    # The lock comes first: under systemd, merely connecting starts the daemon.
    for pause in _START_PAUSES:
        time.sleep(pause)
        if not daemon_exists():
            break
        with suppress(NotRunning):  # it has the lock, and is about to listen or to exit
            state = connect({}, start=False).call("_mm/status")
            if as_json:
                show_json(state)
            else:
                show(*_describe(state))
            return 0
    else:
        warn(f"mmctl: {SOCKET_GONE}")
    if as_json:
        show_json({"pid": None, "version": None, "socket": contract.socket_path()})
    else:
        show("mmd is not running")
    return contract.FAILED


def start() -> None:
    show(f"mmd is running (pid {connect({}).call('_mm/status')['pid']})")


def stop() -> None:
    """By signal, which a daemon of any version obeys."""
    if not daemon_exists():
        show("mmd is not running")
        return
    with suppress(ProcessLookupError):
        pid = _lock_holder()
        process = platform.open_process(pid)
        platform.signal_process(process, signal.SIGTERM)
        platform.signal_process(process, signal.SIGCONT)  # in case it is suspended
        if not select.select([process], [], [], _STOP_SECONDS)[0]:
            raise Failure(f"the daemon is still there after {_STOP_SECONDS} s: kill -9 {pid}")
    show("mmd has stopped")


def _lock_holder() -> int:
    """The pid in the file, once that process is seen to have the file open.

    The number may be the last daemon's, or belong to another container: never signal a stranger.
    """
    path = contract.pid_path()
    for pause in _START_PAUSES:
        time.sleep(pause)
        if not daemon_exists():
            raise ProcessLookupError
        with suppress(OSError, ValueError), open(path) as file:
            pid = int(file.read())
            for descriptor in platform.open_files(pid):
                with suppress(OSError):
                    if os.path.samefile(descriptor, path):
                        return pid
    raise Failure(f"cannot find the process that has locked {path}")


def _describe(state: "Json") -> list[str]:
    warm, sessions = state["warm"], state["sessions"]
    workers = warm["wasmWorkers"]
    facts = {
        "socket": one_line(state["socket"]),
        "agent files": ", ".join(map(place, warm["agentFiles"])),
        "modules": ", ".join(map(place, warm["modules"])),
        "wasm workers": str(workers or ""),
        "MCP servers": one_line(", ".join(warm["mcpServers"])),
        "callees": one_line(", ".join(warm["callees"])),
        "local models": one_line(", ".join(warm["localModels"])),
        "sessions": f"{len(sessions)} open, {sum(s['busy'] for s in sessions)} at work",
    }
    rows = [
        [s["sessionId"], "running" if s["busy"] else "idle", one_line(s["agent"]), place(s["cwd"])]
        for s in sessions
    ]
    return [
        f"mmd {state['version']} is running: pid {state['pid']}, "
        f"up {duration(state['uptimeSeconds'])}, {state['memoryBytes'] / 1e6:.0f} MB",
        *columns([[f"  {name}", value] for name, value in facts.items() if value]),
        *(f"    {row}" for row in columns(rows)),
    ]
