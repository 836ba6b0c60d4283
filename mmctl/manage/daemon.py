"""`mmctl status`, `start` and `stop`."""

import os
import select
import signal
import time
from contextlib import suppress

from mmclient import contract, platform
from mmclient.contract import Failure, Json, NotRunning
from mmclient.locks import SOCKET_GONE, daemon_exists, private_socket_paths, recorded_pid
from mmclient.text import one_line
from mmclient.wire import connect
from mmctl.manage.output import columns, duration, place, show, show_json
from mmctl.notices import Notices
from mmctl.stdio import warn

_STOP_SECONDS = 15
_START_PAUSES = (0, 0.01, 0.1, 0.5)


def status(as_json: bool) -> int:
    _require_outside_sandbox()
    state = _ask_daemon()
    private = [recorded_pid(path) for path in private_socket_paths(os.environ)]
    if as_json:
        absent = {"pid": None, "version": None, "socket": contract.socket_path()}
        show_json((state or absent) | {"privateDaemons": private})
    else:
        show(*_describe(state) if state else ["mmd is not running"])
        for pid in private:
            show(f"a private daemon (pid {pid}) serves a client with other rights or limits")
    return 0 if state else contract.FAILED


def start() -> None:
    _require_outside_sandbox()
    connection = connect({}, Notices("mmctl").on_notification)
    show(f"mmd is running (pid {connection.call('_mm/status')['pid']})")


def stop() -> None:
    """Stop the daemon and its private ones by signal, which every version obeys."""
    _require_outside_sandbox()
    paths = [*filter(daemon_exists, [contract.socket_path()]), *private_socket_paths(os.environ)]
    for path in paths:
        with suppress(ProcessLookupError):
            _end(_lock_holder(path))
    show("mmd has stopped" if paths else "mmd is not running")


def _require_outside_sandbox() -> None:
    """Refuse inside a sandbox, which hides the daemon's files: it would seem not to run."""
    if os.environ.get(contract.SANDBOXED_VARIABLE):
        raise Failure("inside a sandbox, mmctl cannot manage the daemon", contract.BAD_USAGE)


def _ask_daemon() -> Json | None:
    # The lock comes first: under systemd, merely connecting starts the daemon.
    for pause in _START_PAUSES:
        time.sleep(pause)
        if not daemon_exists(contract.socket_path()):
            return None
        with suppress(NotRunning):  # it has the lock, and is about to listen or to exit
            # This runs no command, so the main daemon serves it whatever this process may do.
            connection = connect({"process": None}, Notices("mmctl").on_notification, start=False)
            state: Json = connection.call("_mm/status")
            return state
    warn(f"mmctl: {SOCKET_GONE}")
    return None


def _end(pid: int) -> None:
    process = platform.open_process(pid)
    platform.signal_process(process, signal.SIGTERM)
    platform.signal_process(process, signal.SIGCONT)  # in case it is suspended
    if not select.select([process], [], [], _STOP_SECONDS)[0]:
        raise Failure(f"the daemon is still there after {_STOP_SECONDS} s: kill -9 {pid}")


def _lock_holder(socket_path: str) -> int:
    """Return the pid in the pid file, once that process is seen to have the file open.

    The number may be the last daemon's, or belong to another container: never signal a stranger.
    """
    path = contract.pid_path(socket_path)
    for pause in _START_PAUSES:
        time.sleep(pause)
        if not daemon_exists(socket_path):
            raise ProcessLookupError
        with suppress(OSError, ValueError):
            pid = recorded_pid(socket_path)
            for file in platform.open_files(pid):
                with suppress(OSError):
                    if os.path.samefile(file, path):
                        return pid
    raise Failure(f"cannot find the process that has locked {path}")


def _describe(state: Json) -> list[str]:
    warm, sessions = state["warm"], state["sessions"]
    workers = warm["wasmWorkers"]
    agent_files = filter(os.path.exists, warm["agentFiles"])  # not the drafts of `mmctl init`
    facts = {
        "socket": one_line(state["socket"]),
        "agent files": ", ".join(map(place, agent_files)),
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
