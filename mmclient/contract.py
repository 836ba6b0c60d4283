"""What the clients and the daemon agree on: versions, paths and exit statuses.

Every `mm` run imports this, so it loads nothing that Python has not loaded already.
"""

import os
import sys

from mmclient.platform import use_socket_path as use_socket_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

VERSION = "0.1.0"
PROTOCOL = 1
"""The number of mm's own `_mm/` methods. Clients and daemons that share it work together."""
ACP_VERSION = 1
MAX_MESSAGE_BYTES = 32 << 20
TOKEN_VARIABLE = "MM_TOKEN"

ANSWERED = 0
FAILED = 1
BAD_USAGE = 2
REFUSED = 3
UNAPPROVED = 4
INTERRUPTED = 130

_DAEMON_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG", "MM_HOME", "MM_SOCKET")
# Read at import, so that a daemon keeps the build it started with.
_INSTALLED = os.stat(__file__)


def build() -> str:
    """Names this installation. An upgrade or a reinstall changes it, even at the same version."""
    return f"{VERSION}-{_INSTALLED.st_ino:x}-{_INSTALLED.st_mtime_ns:x}"


def _folder(env: "Mapping[str, str]", name: str, default: str) -> str:
    if home := env.get("MM_HOME"):
        return os.path.abspath(os.path.join(home, name))
    base = env.get(f"XDG_{name.upper()}_HOME", "")
    if not os.path.isabs(base):
        base = os.path.join(env.get("HOME") or os.path.expanduser("~"), default)
    return os.path.join(base, "mm")


def config_dir(env: "Mapping[str, str]" = os.environ) -> str:
    return _folder(env, "config", ".config")


def user_agent_file(env: "Mapping[str, str]" = os.environ) -> str:
    return os.path.join(config_dir(env), "agent.yaml")


def state_dir() -> str:
    return _folder(os.environ, "state", ".local/state")


def cache_dir() -> str:
    return _folder(os.environ, "cache", ".cache")


def log_path() -> str:
    return os.path.join(state_dir(), "mmd.log")


def socket_path() -> str:
    if path := os.environ.get("MM_SOCKET"):
        return os.path.abspath(path)
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    folder = os.environ.get("MM_HOME") or (os.path.join(runtime, "mm") if runtime else state_dir())
    return os.path.abspath(os.path.join(folder, "mmd.sock"))


def pid_path() -> str:
    """The file that a running daemon keeps locked."""
    return socket_path() + ".pid"


def try_lock(descriptor: int, kind: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def portable_environment() -> dict[str, str]:
    """This process's environment, with mm's own paths made to hold in any directory."""
    env = dict(os.environ)
    for name in ("MM_HOME", "MM_SOCKET", "MM_CONFIG"):
        if env.get(name):
            env[name] = os.path.abspath(env[name])
    return env


def minimal_environment() -> dict[str, str]:
    """What a daemon needs to find its files, and nothing that belongs to one client."""
    kept = {
        name: value
        for name, value in portable_environment().items()
        if name in _DAEMON_VARIABLES or name.startswith("XDG_")
    }
    return kept | {"PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin"}
