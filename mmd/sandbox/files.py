"""Where a path leads for the file tools, and whether that is within the sandbox's bounds."""

import os

from msgspec import Struct

from mmd.errors import ToolError
from mmd.paths import is_within, relative_to
from mmd.policy.secrets import is_secret_name
from mmd.sandbox import machine
from mmd.sandbox.bounds import absolute
from mmd.sandbox.planner import Planner, clean_git_config
from mmd.sandbox.protected import WATCHED_NAMES, is_protected_name
from mmd.sandbox.safe_files import exists, is_within_any, link_target, resolve, resolve_all
from mmd.sandbox.toolchains import SYSTEM_FOLDERS
from mmd.sandbox.view import OWN_FOLDER, TMP, daemon_paths

MAX_PATH_CHARACTERS = 4096


class Location(Struct, frozen=True):
    path: str
    """As commands see it: absolute, with links resolved."""
    real: str
    """Where the daemon finds it. It holds no link, so open it without following any."""
    inside: bool
    """Whether the access that was asked about is within the bounds."""
    in_project: bool = False
    protected: bool = False
    """Whether the access would change a protected file."""
    secret: bool = False


class Locator:
    def __init__(self, planner: Planner, *, confined: bool) -> None:
        self._planner = planner
        self._bounds = planner.bounds
        self._confined = confined and planner.bounds.project is not None

    def locate(self, written: str, cwd: str, *, change: bool) -> Location:
        """Find where a path leads, to read or to change it. Raise `ToolError` if it is no path."""
        if not written or "\0" in written or len(written) > MAX_PATH_CHARACTERS:
            raise ToolError("`path` is not the name of a file")
        named = absolute(written, cwd, self._bounds.home)
        creating = os.path.normpath(named) if change else None
        try:
            path = resolve(named, lambda step: link_target(self._source(step, creating))).path
            path.encode()
        except UnicodeEncodeError as error:  # neither a hook nor the user could be told of it
            raise ToolError(f"{written} is a link to a name that is not UTF-8") from error
        except OSError as error:
            raise ToolError(f"the links in {written} cannot be followed") from error
        real = self._source(path, creating)
        if is_within(self._planner.scratch.folders.own, real):
            return Location(path, real, inside=not change)
        if real != path:
            return Location(path, real, inside=True)
        protected = change and self.is_protected(path)
        secret = self.is_secret(path, named_so=is_secret_name(named))
        inside = not protected and not secret and self._is_within_bounds(path, change)
        in_project = is_within_any(self._bounds.project_folders, path)
        return Location(path, real, inside, in_project, protected, secret)

    def is_protected(self, path: str) -> bool:
        bounds = self._bounds
        root = next((root for root in bounds.untrusted if is_within(root, path)), "/")
        return (
            is_protected_name("/" + (relative_to(os.path.dirname(root), path) or ""))
            or self._planner.protected.covers(path, bounds.untrusted)
            or is_within_any(self._controls(), path)
        )

    def is_secret(self, path: str, *, named_so: bool = False) -> bool:
        if not is_within_any(self._bounds.untrusted, path):
            return (named_so or is_secret_name(path)) and path not in self._bounds.read
        if self._is_git_config(path) and clean_git_config(path):
            return True
        return self._planner.secrets.is_secret(path, named_so=named_so)

    def _is_git_config(self, path: str) -> bool:
        folder, name = os.path.split(path)
        git_data = self._bounds.project_folders[1:]
        return name == "config" and (is_protected_name(path) or folder in git_data)

    def _controls(self) -> list[str]:
        """Return the protected paths that git's settings name, or that usual names link to."""
        project = self._bounds.project
        if project is None:
            return []
        paths = [f"{project.root}/{name}" for name in WATCHED_NAMES]
        paths += self._planner.settings.git_sources
        if project.repository:
            paths += project.repository.controls(self._bounds.home)
        return [resolved.path for resolved in resolve_all(paths)]

    def _is_within_bounds(self, path: str, change: bool) -> bool:
        bounds = self._bounds
        if is_within_any(bounds.project_folders, path):
            is_writable = not bounds.read_only or self._is_granted_in_project(path)
            return not self._belongs_to_mm(path) and (is_writable or not change)
        if not self._confined:
            return False
        folder, mount = self._planner.base_view().at(path)
        if change:
            return mount.kind == "write"
        if is_within_any(("/proc", "/dev"), path):
            return False
        return mount.is_real and not (folder in SYSTEM_FOLDERS and machine.is_for_root_only(path))

    def _is_granted_in_project(self, path: str) -> bool:
        folders = self._bounds.project_folders
        granted = (each for each in self._bounds.write if each not in folders)
        return is_within_any((each for each in granted if is_within_any(folders, each)), path)

    def _belongs_to_mm(self, path: str) -> bool:
        own = map(os.path.realpath, daemon_paths(self._planner.env.env))
        in_project = (each for each in own if is_within_any(self._bounds.project_folders, each))
        return is_within_any(in_project, path)

    def _source(self, path: str, creating: str | None) -> str:
        """Return where a path is kept: in a private folder, or else under its own name.

        `creating` is the file that the call would write, if it writes.
        """
        if not self._confined or any(
            is_within(folder, path) or is_within(path, folder) for folder in self._bounds.untrusted
        ):
            return path
        folder, mount = self._planner.base_view().at(path)
        if mount.kind not in ("private", "copy") or path == folder:
            return path
        rest = path.removeprefix(folder)
        if folder == OWN_FOLDER:
            return mount.source + rest
        if folder == TMP:
            is_private = self._is_in_private_tmp(mount.source, rest, creating)
        else:
            is_private = _is_in_private_home(mount.source, folder, rest)
        if is_private and folder == TMP:
            self._planner.scratch.create()
        return mount.source + rest if is_private else path

    def _is_in_private_tmp(self, source: str, rest: str, creating: str | None) -> bool:
        """Prefer the private /tmp. What only the real one has can be reached with approval."""
        top = "/" + rest.split("/")[1]
        if self._planner.base_view().leads_to_mount(TMP + top):
            return os.path.isfile(source + rest)
        return exists(source + top) or not exists(TMP + top) or creating == TMP + top


def _is_in_private_home(source: str, home: str, rest: str) -> bool:
    """`~` means the real home, unless the path leads to something that only the private one has."""
    while rest and not exists(source + rest):
        rest = rest.rpartition("/")[0]
    return bool(rest) and not exists(home + rest)
