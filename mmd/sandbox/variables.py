"""The environment of a command in a box."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from mmclient import contract
from mmd.network.proxy import proxy_variables
from mmd.processes import ProcessEnv
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.project import account_home
from mmd.sandbox.safe_files import is_within_any
from mmd.sandbox.settings import RELOCATING_VARIABLES
from mmd.sandbox.view import OWN_FOLDER, home_inside

PROXY_PORT = 61080
"""Above the ports that Linux hands out, so that no test server is given it."""
SOCKET_NAME = "mmd.sock"

_UNREACHABLE = frozenset(
    {"XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "SSH_AGENT_PID", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY"}
    | {"WAYLAND_DISPLAY", "XAUTHORITY", "GIT_ASKPASS", "SSH_ASKPASS", "TMUX", "NOTIFY_SOCKET"}
)
_SCRATCH_FOLDERS = frozenset(
    {"TMPDIR", "TMP", "TEMP", "XDG_CACHE_HOME", "XDG_STATE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR"}
    | {"npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "CARGO_TARGET_DIR", "GOPATH"}
    | {"GOCACHE", "GOMODCACHE", "GOTMPDIR", "GRADLE_USER_HOME", "CCACHE_DIR", "PYTHONPYCACHEPREFIX"}
)
_DEFAULTS = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
    "NO_UPDATE_NOTIFIER": "1",
    "YARN_DISABLE_SELF_UPDATE_CHECK": "true",
    "YARN_ENABLE_TELEMETRY": "0",
    "CONDA_NOTIFY_OUTDATED_CONDA": "false",
    "CHECKPOINT_DISABLE": "1",
    "UV_LINK_MODE": "copy",  # the cache is on another mount than the project
}


def inside_env(env: ProcessEnv, bounds: Bounds, git_settings: str | None) -> ProcessEnv:
    """Return `env` for use in a box. `git_settings` is a file that overrides git's others."""
    home = home_inside(bounds.home)
    variables = _DEFAULTS | {
        name: value for name, value in env.env.items() if _still_holds(name, value, bounds)
    }
    variables |= proxy_variables(PROXY_PORT)
    variables |= {
        "MM_SOCKET": f"{OWN_FOLDER}/{SOCKET_NAME}",
        contract.SANDBOXED_VARIABLE: "1",
    }
    if home != bounds.home or not os.path.isabs(variables.get("HOME", "")):
        variables["HOME"] = home
    for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
        variables[name] = f"{variables.get(name, '')} {_java_options(home)}".lstrip()
    if os.geteuid() == 0:  # root would give files to users that the box does not have
        variables["TAR_OPTIONS"] = f"--no-same-owner {variables.get('TAR_OPTIONS', '')}".rstrip()
    if git_settings:
        variables |= _git_include(variables, git_settings)
    return replace(env, env=variables)


def _still_holds(name: str, value: str, bounds: Bounds) -> bool:
    """A variable that names a folder out of reach is dropped, so that the usual one is used."""
    if name in _SCRATCH_FOLDERS or name in RELOCATING_VARIABLES:
        is_relative = not os.path.isabs(value)
        return is_relative or value == os.devnull or is_within_any(bounds.writable, value)
    return name not in _UNREACHABLE


def _java_options(home: str) -> str:
    """Java reads neither the proxy variables nor HOME."""
    options = ["-Daether.connector.http.useSystemProperties=true"]
    for scheme in ("http", "https"):
        options += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={PROXY_PORT}"]
    if home != account_home() and " " not in home:
        options.append(f"-Duser.home={home}")
    return " ".join(options)


def _git_include(variables: Mapping[str, str], path: str) -> dict[str, str]:
    given = variables.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    return {
        f"GIT_CONFIG_KEY_{count}": "include.path",
        f"GIT_CONFIG_VALUE_{count}": path,
        "GIT_CONFIG_COUNT": str(count + 1),
    }
