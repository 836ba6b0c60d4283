"""The times within a question when none of its calls ran. What changed then is someone else's."""

import os
import time
from bisect import bisect

from mmclient import platform

_SECOND = 10**9


class Pauses:
    def __init__(self) -> None:
        self._edges = [time.time_ns()]
        """The start and the end of each pause, in turn. The last may have no end yet."""
        self.is_stopped = False
        self.scanned: set[int] = set()
        """The pauses in which the project was scanned, so that its files are known."""
        self._deletions: dict[bytes, bool] = {}

    @property
    def latest(self) -> int:
        """The number of the pause that began last."""
        return (len(self._edges) - 1) // 2

    def begin(self) -> None:
        if not self.is_stopped and len(self._edges) % 2 == 0:
            self._edges.append(time.time_ns())

    def end(self) -> None:
        if len(self._edges) % 2:
            self._edges.append(max(self._edges[-1], platform.file_time_ns()))

    def stop(self) -> None:
        """Have no more pauses, since the question may change files at any time from now on."""
        self.end()
        self.is_stopped = True

    def at(self, changed_ns: int, has_our_clock: bool) -> int | None:
        """Return the number of the pause in which a file was stamped, if that is certain."""
        # Another file system may be a server's, and some count whole seconds only.
        margin = 0 if has_our_clock and changed_ns % _SECOND else 2 * _SECOND
        index = bisect(self._edges, changed_ns - margin - 1)
        is_inside = index % 2 == 1 and index == bisect(self._edges, changed_ns + margin)
        return index // 2 if is_inside else None

    def include_deletion(self, path: bytes, has_our_clock: bool) -> bool:
        """Return whether a path went during a pause. Ask after each scan that misses it.

        Its folder must have changed in a pause, and a scan in that pause must still have seen it.
        The folder's time is not enough: an editor may save a file there after a call's deletion.
        """
        if path not in self._deletions:
            try:
                pause = self.at(_nearest_folder(path).st_ctime_ns, has_our_clock)
            except OSError:
                pause = None
            self._deletions[path] = pause in self.scanned
        return self._deletions[path]


def _nearest_folder(path: bytes) -> os.stat_result:
    while not os.path.lexists(path := os.path.dirname(path)):
        pass
    return os.lstat(path)
