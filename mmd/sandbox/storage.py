"""Where sandboxes keep things on disk."""

import asyncio
import fcntl
import hashlib
import itertools
import os
import time
from contextlib import suppress
from functools import cache, cached_property

from mmclient import contract
from mmclient.locks import try_lock
from mmd import reaper
from mmd.processes import DAEMON_MARK, remove_at_exit
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.view import PrivateFolders

LOGS = "logs"
_NEW_FOLDER_SECONDS = 60
_serials = itertools.count()


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@cache
def _sessions_folder() -> str:
    return os.path.realpath(os.path.join(contract.state_dir(), "sandbox", "sessions"))


def ledger_path(project_root: str) -> str:
    return os.path.join(contract.state_dir(), "sandbox", f"{_digest(project_root)}.json")


def private_home(bounds: Bounds) -> str:
    """Return the home for these bounds. A shared one would let agents get around them."""
    root = bounds.root or "/"
    grants = [sorted(each) for each in (bounds.write, bounds.read, bounds.network)]
    name = f"{os.path.basename(root)[:40]}-{_digest((root, bounds.read_only, grants))}"
    return os.path.realpath(os.path.join(contract.cache_dir(), "sandbox-homes", name))


class Scratch:
    """A sandbox's private folders. All but the home are removed with it."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._name = f"{DAEMON_MARK}/{next(_serials)}"
        self.created = False

    @cached_property
    def folders(self) -> PrivateFolders:
        root = os.path.join(_sessions_folder(), self._name)
        return PrivateFolders(f"{root}/tmp", private_home(self._bounds), f"{root}/own")

    def create(self) -> PrivateFolders:
        """Make the folders that last for the session. Raise `OSError` if that fails."""
        if not self.created:
            _claim_daemon_folder()
            for folder in (self.folders.tmp, self.folders.own):
                os.makedirs(folder, 0o700, exist_ok=True)
            self.created = True
        return self.folders

    def remove(self) -> None:
        if self.created:
            self.created = False
            root = os.path.dirname(self.folders.tmp)
            asyncio.get_running_loop().run_in_executor(None, reaper.remove_tree, root)


def make_private_folder(path: str) -> None:
    """Make a folder, and a parent that other users can't enter, whatever commands do to it."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    os.makedirs(path, 0o700, exist_ok=True)
    os.chmod(path, 0o700)


@cache
def _claim_daemon_folder() -> None:
    folder = os.path.join(_sessions_folder(), DAEMON_MARK)
    make_private_folder(folder)
    try_lock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # held for the daemon's life
    remove_at_exit(folder)
    asyncio.get_running_loop().run_in_executor(None, _remove_abandoned_folders)


def _remove_abandoned_folders() -> None:
    """Remove what other daemons left when their machine went down."""
    with suppress(OSError):
        for entry in list(os.scandir(_sessions_folder())):
            if time.time() - entry.stat().st_mtime > _NEW_FOLDER_SECONDS:
                folder = os.open(entry, os.O_RDONLY)
                if try_lock(folder, fcntl.LOCK_EX):
                    reaper.remove_tree(entry.path)
                os.close(folder)
