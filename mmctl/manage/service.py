"""`mmctl install-service`: the shipped units, with this installation's paths."""

import os
import re
import sys
from zlib import crc32

from mmclient import contract, platform
from mmclient.contract import Failure
from mmctl.manage.files import template
from mmctl.manage.output import place, show

_LOCATING_VARIABLES = ("MM_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
_NEXT_STEPS = """
To hand the daemon over to systemd:
  mmctl stop
  systemctl --user daemon-reload
  systemctl --user enable --now mmd.socket"""


def install(force: bool) -> None:
    units = {_unit_path("mmd.socket"): _socket_unit(), _unit_path("mmd.service"): _service_unit()}
    for path in units:
        if not force and _was_edited(path):
            raise Failure(f"{place(path)} has changes of yours; --force replaces it")
    for path, unit in units.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.new", "wb") as file:
            file.write(_signed(unit.encode()))
        os.replace(file.name, path)
        show(f"Wrote {place(path)}")
    show(_NEXT_STEPS)


def is_enabled() -> bool:
    """Tell whether systemd is set to listen on the socket that this client uses."""
    try:
        with open(_unit_path("sockets.target.wants/mmd.socket"), "rb") as unit:
            return os.fsencode(f"{_listen_line()}\n") in unit.read()
    except OSError:
        return False


def _unit_path(name: str) -> str:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    folder = config if os.path.isabs(config) else os.path.expanduser("~/.config")
    return os.path.join(folder, "systemd", "user", name)


def _signed(unit: bytes) -> bytes:
    """Add a checksum, by which a later run knows whether the unit was edited."""
    return b"# Written by `mmctl install-service` (%08x).\n%b" % (crc32(unit), unit)


def _was_edited(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            text = file.read()
    except FileNotFoundError:
        return False
    return text != _signed(text.partition(b"\n")[2])


def _listen_line() -> str:
    return f"ListenStream={contract.socket_path().replace('%', '%%')}"


def _socket_unit() -> str:
    path = contract.socket_path()
    # This setting knows no quoting, and systemd cannot bind a long path.
    too_long = len(os.fsencode(path)) > platform.MAX_SOCKET_PATH_BYTES
    if too_long or not path.isprintable() or path[-1] in " \\":
        raise Failure(f"systemd cannot listen on {path}: set MM_SOCKET to a short, plain path")
    return _with_setting("mmd.socket", "ListenStream", [_listen_line()])


def _service_unit() -> str:
    # systemd refuses a program whose path has a quote or a backslash, but not such an argument.
    runner = "/usr/bin/env " if re.search(r"""["'\\]""", sys.executable) else ""
    # The colon turns off the expansion of $.
    lines = [f"ExecStart=:{runner}{_quoted(sys.executable)} -P -m mmd.main"]
    env = contract.portable_environment()
    lines += [f"Environment={_quoted(f'{n}={env[n]}')}" for n in _LOCATING_VARIABLES if env.get(n)]
    return _with_setting("mmd.service", "ExecStart", lines)


def _with_setting(unit: str, name: str, lines: list[str]) -> str:
    return re.sub(f"(?m)^{name}=.*", lambda _: "\n".join(lines), template(unit))


def _quoted(text: str) -> str:
    """Quote text as one word of a unit file: see systemd.syntax(7)."""
    if not text.isprintable():
        raise Failure(f"a unit file cannot hold {text!r}")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%") + '"'
