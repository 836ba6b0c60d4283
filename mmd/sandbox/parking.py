"""Keeps a closed session's box for a few seconds, in case a session like it follows."""

import asyncio
import os
from typing import NamedTuple

from mmd.sandbox.box import Box
from mmd.sandbox.layout import Layout
from mmd.sandbox.storage import LOGS, Scratch
from mmd.sandbox.view import TMP, View

PARKED_SECONDS = 5
MAX_PARKED = 2


class Parked(NamedTuple):
    key: object
    """Equal for sessions that may use the same box."""
    box: Box
    layout: Layout
    scratch: Scratch


class Parking:
    def __init__(self) -> None:
        self.unused: set[object] = set()
        """The keepers of the boxes that were started ahead, and have run nothing yet."""
        self._parked: dict[Box, tuple[Parked, asyncio.TimerHandle]] = {}

    def offer(self, parked: Parked) -> bool:
        """Take over a box, unless its session left something in it."""
        if not _is_as_new(parked):
            return False
        if len(self._parked) >= MAX_PARKED:
            self._drop(next(iter(self._parked)))
        timer = asyncio.get_running_loop().call_later(PARKED_SECONDS, self._drop, parked.box)
        self._parked[parked.box] = parked, timer
        parked.box.on_exit = lambda: None
        return True

    def take(self, key: object) -> Parked | None:
        fitting = (box for box, (each, _) in self._parked.items() if each.key == key and box.alive)
        box = next(fitting, None)
        return self._remove(box) if box else None

    def _remove(self, box: Box) -> Parked:
        parked, timer = self._parked.pop(box)
        timer.cancel()
        return parked

    def _drop(self, box: Box) -> None:
        parked = self._remove(box)
        parked.box.close()
        parked.layout.close()
        parked.scratch.remove()


def _is_as_new(parked: Parked) -> bool:
    folders = parked.scratch.folders
    try:
        has_files = LOGS in os.listdir(folders.own) or parked.box.shared_memory_files()
        return not has_files and _holds_only_mounts(folders.tmp, TMP, parked.layout.view)
    except OSError:
        return False


def _holds_only_mounts(source: str, folder: str, view: View) -> bool:
    for name in os.listdir(source):
        path = f"{folder}/{name}"
        if path in view:
            continue
        if not (view.leads_to_mount(path) and _holds_only_mounts(f"{source}/{name}", path, view)):
            return False
    return True
