"""The times within a question when none of its calls ran. What changed then is someone else's."""

import time
from bisect import bisect

from mmclient import platform


class Pauses:
    def __init__(self) -> None:
        self._edges = [time.time_ns()]
        """The start and the end of each pause, in turn. The last may have no end yet."""
        self.is_stopped = False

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

    def include(self, moment_ns: int, margin_ns: int) -> bool:
        """Return whether a moment lies in a pause, and at least the margin from its ends."""
        index = bisect(self._edges, moment_ns - margin_ns - 1)
        return index % 2 == 1 and index == bisect(self._edges, moment_ns + margin_ns)
