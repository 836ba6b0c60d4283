"""What the clients and the daemon agree on: versions, exit statuses, failures and paths.

Every `mm` run imports this, so it loads nothing that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

Json = dict[str, "Any"]

VERSION = "0.2.0"
PROTOCOL = 1
"""The number of mm's own `_mm/` methods. Clients and daemons that share it work together."""
ACP_VERSION = 1
MAX_MESSAGE_BYTES = 32 << 20
START_SECONDS = 60
TOKEN_VARIABLE = "MM_TOKEN"
SANDBOXED_VARIABLE = "MM_INSIDE_SANDBOX"
"""Set inside a sandbox, where a client must never start a daemon."""

ANSWERED = 0
FAILED = 1
BAD_USAGE = 2
REFUSED = 3
UNAPPROVED = 4
INTERRUPTED = 130
TERMINATED = 143

_DAEMON_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG", "MM_HOME", "MM_SOCKET")
# Read at import, so that a daemon keeps the build it started with.
_INSTALLED = os.stat(__file__)


class Failure(Exception):
    """An error whose message names the cause. `status` is what `mm` would exit with."""

    def __init__(self, message: str, status: int = FAILED, data: Json | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.data = data or {}

    def as_result(self) -> Json:
        """Return this in the form of a turn's result."""
        return self.data | {"status": self.status, "error": self.message}


class NotRunning(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon is not running")


class Disconnected(Failure):
    def __init__(self) -> None:
        super().__init__("the daemon stopped before it had answered; see `mmctl logs`")


class TooBig(Failure):
    def __init__(self) -> None:
        limit = MAX_MESSAGE_BYTES >> 20
        super().__init__(f"the message is over the limit of {limit} MiB", BAD_USAGE)


def build() -> str:
    """Identify this installation. An upgrade or a reinstall changes it, whatever the version."""
    return f"{VERSION}-{_INSTALLED.st_ino:x}-{_INSTALLED.st_mtime_ns:x}"


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Failure("the working directory no longer exists", BAD_USAGE) from None


def _folder(env: "Mapping[str, str]", name: str, default: str) -> str:
    if home := env.get("MM_HOME"):
        return os.path.abspath(f"{home.rstrip('/')}/{name}")
    base = env.get(f"XDG_{name.upper()}_HOME", "")
    if not base.startswith("/"):
        base = os.path.join(env.get("HOME") or os.path.expanduser("~"), default)
    return os.path.join(base, "mm")


def config_dir(env: "Mapping[str, str]" = os.environ) -> str:
    return _folder(env, "config", ".config")


def user_agent_file(env: "Mapping[str, str]" = os.environ) -> str:
    return f"{config_dir(env)}/agent.yaml"


def state_dir(env: "Mapping[str, str]" = os.environ) -> str:
    return _folder(env, "state", ".local/state")


def cache_dir() -> str:
    return _folder(os.environ, "cache", ".cache")


def log_path(env: "Mapping[str, str]" = os.environ) -> str:
    return os.path.join(state_dir(env), "mmd.log")


def socket_path(env: "Mapping[str, str]" = os.environ) -> str:
    if path := env.get("MM_SOCKET"):
        return os.path.abspath(path)
    folder = env.get("MM_HOME") or _runtime_dir(env) or state_dir(env)
    return os.path.abspath(os.path.join(folder, "mmd.sock"))


def _runtime_dir(env: "Mapping[str, str]") -> str | None:
    """Return mm's runtime folder, unless it is missing or, as after `su`, another user's."""
    base = env.get("XDG_RUNTIME_DIR", "")
    is_usable = os.path.isabs(base) and os.path.isdir(base) and os.stat(base).st_uid == os.geteuid()
    return os.path.join(base, "mm") if is_usable else None


def pid_path(socket: str) -> str:
    """Return the file that the daemon of this socket keeps locked."""
    return f"{socket}.pid"


def portable_environment(env: "Mapping[str, str]" = os.environ) -> dict[str, str]:
    """Return a copy of `env` in which mm's own paths hold in any directory."""
    portable = dict(env)
    for name in ("MM_HOME", "MM_SOCKET", "MM_CONFIG"):
        if portable.get(name):
            portable[name] = os.path.abspath(portable[name])
    return portable


def minimal_environment(env: "Mapping[str, str]" = os.environ) -> dict[str, str]:
    """Return what a daemon needs to find its files, and nothing that belongs to one client."""
    kept = {
        name: value
        for name, value in portable_environment(env).items()
        if name in _DAEMON_VARIABLES or name.startswith("XDG_")
    }
    return kept | {"PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin"}
