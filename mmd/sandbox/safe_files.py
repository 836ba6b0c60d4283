"""Working in folders that commands can change, where any name may be a link to anywhere."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from mmclient import platform
from mmd.paths import is_within

MAX_LINKS = 40
_MARK_LASTS_SECONDS = 60
_SET_ASIDE_SUFFIX = ".set-aside"


class Resolved(NamedTuple):
    path: str
    links: dict[str, str]
    """The links that were followed, each with its target as written."""


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def resolve(path: str, read_link: Callable[[str], str | None] = link_target) -> Resolved:
    """Follow the links in an absolute path, which need not exist. Raise `OSError` for a loop."""
    resolved = ""
    links: dict[str, str] = {}
    followed = 0
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        if name in ("", ".", ".."):
            continue
        step = f"{resolved}/{name}"
        target = read_link(step)
        if target is None:
            resolved = step
            continue
        followed += 1
        if followed > MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        links[step] = target
        pending += target.split("/")[::-1]
        if target.startswith("/"):
            resolved = ""
    return Resolved(resolved or "/", links)


def resolve_all(paths: Iterable[str]) -> Iterator[Resolved]:
    """Resolve each path, and leave out those that loop."""
    read_link = cache(link_target)  # most paths start alike
    for path in paths:
        with suppress(OSError):
            yield resolve(path, read_link)


def exists(path: str) -> bool:
    """Return whether anything has this name, even a broken link."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def change_mark(paths: Iterable[str]) -> object:
    """Return a cache key that differs once one of the paths has changed, and within a minute."""
    changes = []
    for path in paths:
        with suppress(OSError):
            changes.append(os.stat(path).st_ctime_ns)
    return *changes, time.monotonic() // _MARK_LASTS_SECONDS


def is_within_any(folders: Iterable[str], path: str) -> bool:
    return any(is_within(folder, path) for folder in folders)


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def shown(path: str) -> str:
    """Return a path as one line of valid text."""
    if path.isprintable():
        return path
    return "".join(character if character.isprintable() else "?" for character in path)


def read_file(path: str, max_bytes: int = 1 << 20) -> bytes | None:
    """Return a regular file's bytes, or None if it is missing, too large or anything else."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(max_bytes)
    return None


def read_text(path: str) -> str:
    return os.fsdecode(read_file(path) or b"").removeprefix("\N{BYTE ORDER MARK}")


@contextmanager
def open_folder(
    root: str | int,
    relative: str | bytes,
    *,
    make: Callable[[int, str], None] | None = None,
    readable: bool = False,
) -> Iterator[int]:
    """Open a folder under `root`, which is a path or a descriptor. A link on the way is an error.

    `make` gets the parent and the name of each folder that is not there. Unless it is `readable`,
    the descriptor serves only as a `dir_fd`.
    """
    names = [name for name in os.fsdecode(relative).split("/") if name]
    folder = os.dup(root) if isinstance(root, int) else os.open(root, platform.O_PATH)
    try:
        for depth, name in enumerate(names, 1):
            access = os.O_RDONLY if readable and depth == len(names) else platform.O_PATH
            flags = access | os.O_DIRECTORY | os.O_NOFOLLOW
            try:
                inner = os.open(name, flags, dir_fd=folder)
            except (FileNotFoundError, NotADirectoryError):
                if make is None:
                    raise
                make(folder, name)
                inner = os.open(name, flags, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def make_subfolder(parent: int, name: str, mode: int) -> None:
    """Make a folder with this mode whatever the umask, unless something has that name."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        # By its descriptor, since a job may put a link in its place.
        with open_folder(parent, name, readable=True) as made:
            os.fchmod(made, mode | os.fstat(made).st_mode & stat.S_ISGID)


def make_folder(root: str, relative: str) -> None:
    """Make a folder under `root`, and set aside whatever is in the way."""
    with open_folder(root, relative, make=_force_folder):
        pass


def put_file(root: str, relative: str, content: bytes) -> None:
    """Make a file under `root` hold `content`, whatever is there now."""
    parent, name = os.path.split(relative)
    with open_folder(root, parent, make=_force_folder) as folder:
        mode = _mode(folder, name)
        path = f"{platform.descriptor_path(folder)}/{name}"
        if stat.S_ISREG(mode) and read_file(path) == content:
            return
        if stat.S_ISDIR(mode):
            _rename_aside(folder, name)
        draft = f".{name}.{os.urandom(6).hex()}"
        created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(created, "wb") as file:
            file.write(content)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def put_link(root: str, relative: str, target: str) -> None:
    """Make a name under `root` a link to `target`, and set aside whatever else has that name."""
    parent, name = os.path.split(relative)
    with open_folder(root, parent, make=_force_folder) as folder:
        if link_target(f"{platform.descriptor_path(folder)}/{name}") == target:
            return
        if _mode(folder, name):
            _rename_aside(folder, name)
        os.symlink(target, name, dir_fd=folder)


def remove_file(root: str, relative: str) -> None:
    parent, name = os.path.split(relative)
    with suppress(OSError), open_folder(root, parent) as folder:
        os.unlink(name, dir_fd=folder)


def set_aside(path: str) -> str:
    """Rename a file, or else the first link on the way to it. Return the new path."""
    links = [folder for folder in parents(path) if os.path.islink(folder)]
    old = links[-1] if links else path
    parent, name = os.path.split(old)
    with open_folder("/", parent) as folder:
        return os.path.join(parent, _rename_aside(folder, name))


def _mode(folder: int, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0


def _force_folder(parent: int, name: str) -> None:
    mode = _mode(parent, name)
    if stat.S_ISDIR(mode):
        return
    if mode:
        _rename_aside(parent, name)
    with suppress(FileExistsError):
        os.mkdir(name, 0o755, dir_fd=parent)


def _rename_aside(folder: int, name: str) -> str:
    new_name = name + _SET_ASIDE_SUFFIX
    if _mode(folder, new_name):
        new_name += f"-{os.urandom(3).hex()}"
    try:
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
    except PermissionError:  # a command made the folder read-only
        path = platform.descriptor_path(folder)
        os.chmod(path, os.stat(folder).st_mode | stat.S_IRWXU)
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
    return new_name
