"""Turns a view into a bubblewrap command. Version 0.8 is enough."""

import os
import subprocess
from collections.abc import Iterator, Sequence

from mmclient import platform
from mmd.paths import relative_to
from mmd.processes import Child, ProcessEnv, Scope, Sink
from mmd.sandbox import seccomp
from mmd.sandbox.safe_files import make_folder, parents, put_file, put_link
from mmd.sandbox.view import Mount, View

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL", "--as-pid-1", "--die-with-parent"),
    *("--chdir", "/"),
)
_SPAWNER_MEMORY = ("/proc/1/mem", "/proc/1/task/1/mem")


def start(
    scope: Scope,
    bubblewrap: str,
    view: View,
    command: Sequence[str],
    env: ProcessEnv,
    *,
    stdin: int = subprocess.DEVNULL,
    stderr: Sink,
    info: int | None = None,
) -> Child:
    """Run a command as process 1 of a new box. Raise `ProcessError` if bubblewrap can't start.

    To the descriptor `info`, bubblewrap writes JSON that names that process.
    """
    rules = _memory_file(seccomp.build_filter(os.uname().machine))
    # In a file, since `pkill -f` outside should not match the paths of every sandbox.
    options = [*_ISOLATION, "--seccomp", str(rules), *mount_options(view)]
    if info is not None:
        options += ["--info-fd", str(info)]
    arguments = _memory_file(os.fsencode("\0".join(options) + "\0"))
    try:
        return scope.spawn(
            [bubblewrap, "--args", str(arguments), "--", *command],
            ProcessEnv("/", {"LC_ALL": "C"}, 0o022, env.attributes),  # Python then loads no locale
            stdin=stdin,
            stderr=stderr,
            pass_fds=(rules, arguments) if info is None else (rules, arguments, info),
        )
    finally:
        os.close(rules)
        os.close(arguments)


def make_mount_points(view: View) -> None:
    """Create the mount points in private folders, where bubblewrap before 0.12 follows links."""
    for path, mount in view.in_order():
        folder, around = view.above(path)
        if around.kind != "private":
            continue
        relative = relative_to(folder, path) or ""
        if mount.kind == "link":
            put_link(around.source, relative, mount.source)
        elif mount.is_real and not os.path.isdir(path):
            put_file(around.source, relative, b"")
        else:
            make_folder(around.source, relative)


def mount_options(view: View) -> list[str]:
    mounts = view.in_order()
    pins = _pins(view)
    options: list[str] = []
    if mounts[0][0] == "/":
        options += _mount(view, *mounts.pop(0), pins)
    options += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]
    for path in _SPAWNER_MEMORY:
        options += ["--ro-bind", os.devnull, path]
    for path, mount in mounts:
        options += _mount(view, path, mount, pins)
    closed = [path for path, mount in mounts if mount.kind in ("hidden", "empty")]
    closed += ["/dev"] if "/" in view else ["/dev", "/"]
    if os.geteuid() == 0:  # root owns the files there, and could change their modes
        closed.append("/proc")
    for path in closed:
        options += ["--remount-ro", path]
    return options


def _pins(view: View) -> dict[str, set[str]]:
    """Return, for each mount that commands can change, its folders that lead to other mounts."""
    pins: dict[str, set[str]] = {}
    for path, mount in view.items():
        folder, around = view.above(path)
        if around.kind in ("write", "private") and mount.kind != "link":
            between = (parent for parent in parents(path) if len(parent) > len(folder))
            pins.setdefault(folder, set()).update(between)
    return pins


def _mount(view: View, path: str, mount: Mount, pins: dict[str, set[str]]) -> Iterator[str]:
    match mount.kind:
        case "write" | "private":
            bind = ("--bind", mount.source or path, path)
            yield from bind
            # A mount point can't be renamed. Covering the pins lets files be moved across them.
            if pins.get(path):
                for pin in sorted(pins[path], reverse=True):
                    yield from ("--tmpfs", pin)
                yield from bind
        case "read" if view.above(path)[1].kind != "write":
            yield from ("--ro-bind-try", path, path)
        case "read" | "copy":
            yield from ("--ro-bind", mount.source or path, path)
        case "masked":
            yield from ("--ro-bind", os.devnull, path)  # without device access, it fails to open
        case "hidden":
            yield from ("--perms", "0111", "--tmpfs", path)
        case "empty":
            yield from ("--tmpfs", path)
        case "link" if view.above(path)[1].kind != "private":
            yield from ("--symlink", mount.source, path)


def _memory_file(content: bytes) -> int:
    descriptor = platform.memory_file("bubblewrap")
    os.pwrite(descriptor, content, 0)
    return descriptor
