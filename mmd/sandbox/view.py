"""The file system as a box shows it. It is built from what is allowed, and starts empty."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from mmclient import contract
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.safe_files import Resolved, exists, is_within_any, resolve_all
from mmd.sandbox.toolchains import SYSTEM_FOLDERS

TMP = "/tmp"
OWN_FOLDER = "/dev/mm"
"""Where commands find the files that mm makes for them. They can't change these."""
_SPARE_HOME = "/home/user"

Kind = Literal["read", "write", "private", "copy", "masked", "hidden", "empty", "link"]


class Mount(NamedTuple):
    """What commands find at a path.

    read, write     the real file or folder
    private         a folder of mm's, in `source`, that they can change
    copy            a file or folder of mm's, in `source`, that they can't change
    masked, hidden  a file that fails to open; a folder that can't be listed
    empty           a folder that holds only other mounts
    link            a link to `source`
    """

    kind: Kind
    source: str = ""

    @property
    def is_real(self) -> bool:
        return self.kind in ("read", "write")


READ = Mount("read")
WRITE = Mount("write")
_NOTHING = Mount("empty")


class PrivateFolders(NamedTuple):
    """Where a sandbox's own folders are really kept."""

    tmp: str
    home: str
    own: str


class View(dict[str, Mount]):
    """Mounts by path. A deeper one covers part of those above it."""

    def at(self, path: str) -> tuple[str, Mount]:
        """Return the mount that decides what is found at `path`, with its own path."""
        while path and path not in self:
            path = path.rpartition("/")[0]
        return (path, self[path]) if path else ("/", self.get("/", _NOTHING))

    def above(self, path: str) -> tuple[str, Mount]:
        """Return what `at` would, if `path` had no mount of its own."""
        return ("/", _NOTHING) if path == "/" else self.at(path.rpartition("/")[0])

    def leads_to_mount(self, path: str) -> bool:
        """Return whether there is a mount at `path`, or anywhere below it."""
        prefix = path.removesuffix("/") + "/"
        return path in self or any(mounted.startswith(prefix) for mounted in self)

    def in_order(self) -> list[tuple[str, Mount]]:
        """Return the mounts, each after those that it lies in."""
        return sorted(self.items())

    def cover(self, path: str) -> None:
        """Make a real file or folder unreadable."""
        if self.at(path)[1].is_real and exists(path):
            self[path] = Mount("hidden" if os.path.isdir(path) else "masked")


def home_inside(home: str) -> str:
    """Return where the private home goes. Service accounts have homes such as / or /usr/sbin."""
    in_use = home in ("/", TMP, *SYSTEM_FOLDERS) or os.path.basename(home) in ("bin", "sbin")
    return _SPARE_HOME if in_use or is_within_any(("/dev", "/proc"), home) else home


def daemon_paths(env: Mapping[str, str]) -> list[str]:
    """Return mm's own folders and socket, which no command may see."""
    return [
        contract.config_dir(env),
        contract.config_dir(),
        contract.state_dir(),
        contract.cache_dir(),
        contract.socket_path(),
        contract.pid_path(contract.socket_path()),
    ]


def build_view(
    bounds: Bounds, env: Mapping[str, str], folders: PrivateFolders, readable: Iterable[Resolved]
) -> View:
    """Return the view before the protected and secret files are dealt with."""
    view = View()
    links = dict(bounds.links)
    wanted = dict.fromkeys(bounds.read, READ)
    for path, followed in readable:
        wanted[path] = READ
        links |= followed
    for _, followed in resolve_all(filter(os.path.isabs, [env.get("HOME", "")])):
        links |= followed
    wanted |= dict.fromkeys(bounds.write, WRITE)
    wanted |= dict.fromkeys(bounds.project_folders, READ if bounds.read_only else WRITE)

    view[TMP] = Mount("private", folders.tmp)
    view[home_inside(bounds.home)] = Mount("private", folders.home)
    view[OWN_FOLDER] = Mount("copy", folders.own)
    own_paths = [path for path, _ in resolve_all(daemon_paths(env))]
    for path in sorted({*wanted, *own_paths}):
        if path in wanted and _adds_something(view, path, wanted[path], bounds):
            view[path] = wanted[path]
        elif path in own_paths:
            view.cover(path)
    if not view.leads_to_mount("/var/tmp"):
        links["/var/tmp"] = TMP
    for link, target in links.items():
        if not view.at(link)[1].is_real and not view.leads_to_mount(link):
            view[link] = Mount("link", target)
    _close_project_parent(view, bounds)
    return view


def _adds_something(view: View, path: str, mount: Mount, bounds: Bounds) -> bool:
    around = view.at(path)[1]
    if around == WRITE:
        return mount == READ and path in bounds.project_folders
    return around != mount and exists(path)


def _close_project_parent(view: View, bounds: Bounds) -> None:
    """Make the parent of a project under /tmp read-only, or files saved there would vanish."""
    if bounds.project:
        parent = os.path.dirname(bounds.project.root)
        if parent != TMP and view.at(parent)[0] == TMP:
            view[parent] = Mount("empty")
