"""A box's view with every protected and secret file in it, and whether that still holds."""

import os
from collections.abc import Iterator
from contextlib import suppress

import structlog

from mmclient import platform
from mmd.sandbox.safe_files import exists, link_target, put_link, set_aside, shown
from mmd.sandbox.view import View

_log = structlog.get_logger()


class Layout:
    def __init__(self, view: View) -> None:
        self.view = view
        self.absent: set[str] = set()
        """Protected paths that do not exist, and so can have no mount."""
        self.links: dict[str, str] = {}
        """The links on the way to protected paths, with their targets. No mount fits a link."""
        self.git_settings: str | None = None
        self._identities: dict[str, tuple[int, int]] = {}
        self._held: list[int] = []
        self.watched: list[str] = []
        """The protected and secret files that the user may save while commands run."""

    def remember(self, path: str) -> None:
        """Note which file a mount lies on. It is held open, or another could get its inode."""
        with suppress(OSError):
            self._held.append(os.open(path, platform.O_PATH | os.O_NOFOLLOW))
            status = os.fstat(self._held[-1])
            self._identities[path] = status.st_dev, status.st_ino

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def is_current(self) -> bool:
        """Return whether nothing was saved, created or removed under a mount or in place of one."""
        is_same = all(_identity(path) == known for path, known in self._identities.items())
        return is_same and not self.has_unguarded_changes()

    def replaced(self) -> str | None:
        """Return a watched path that holds a new file. The mount went with the old one."""
        for path in self.watched:
            if _identity(path) not in (None, self._identities.get(path)):
                return path
        return None

    def has_unguarded_changes(self) -> bool:
        is_relinked = any(link_target(link) != target for link, target in self.links.items())
        return is_relinked or any(map(exists, self.absent))

    def serves_for(self, new: "Layout") -> bool:
        """Return whether a box that was made from this layout has all that `new` asks for."""
        remaining = {
            path: mount
            for path, mount in self.view.items()
            if path in new.view or path not in self._identities or exists(path)
        }
        return remaining == new.view and new._identities.items() <= self._identities.items()

    def accept_changes(self) -> None:
        """Stop guarding what has just been changed with the user's approval."""
        self.absent = {path for path in self.absent if not exists(path)}
        self.links = {link: to for link, to in self.links.items() if link_target(link) == to}

    def undo_changes(self) -> Iterator[str]:
        """Take back what commands did to the paths that no mount guards, and yield what it was."""
        for link, target in self.links.items():
            if link_target(link) != target:
                put_link("/", link, target)
                yield f"{shown(link)} is protected, so mm made it a link to {shown(target)} again"
        for path in sorted(filter(exists, self.absent)):
            if exists(path):  # unless it went with a link above it
                yield move_aside(path)


def move_aside(path: str) -> str:
    new = set_aside(path)
    _log.warning("set a new protected file aside", path=shown(new))  # its session may have closed
    return (
        f"{shown(path)} is protected, so the new one was set aside as {shown(new)}. "
        "To keep it, rename it back outside the sandbox"
    )


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
