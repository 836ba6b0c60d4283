"""When commands were running. A file that changed at such a time is taken for theirs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mmclient import platform


class CommandTimes:
    def __init__(self) -> None:
        self._periods: list[list[float]] = []
        self._searched_ns = 0

    @contextmanager
    def command(self) -> Iterator[None]:
        period = [platform.file_time_ns(), float("inf")]
        self._periods.append(period)
        try:
            yield
        finally:
            period[1] = time.time_ns()

    def includes(self, changed_ns: int) -> bool:
        return any(start <= changed_ns <= end for start, end in self._periods)

    def made(self, path: str, jobs_until_ns: float) -> bool:
        """Return whether a command or job may have made a file that the last search did not find.

        A file that is older than that search must have been moved here from a skipped folder.
        """
        with suppress(OSError):
            changed_ns = os.lstat(path).st_ctime_ns
            is_older = changed_ns < self._searched_ns
            is_commands = self.includes(changed_ns) or (is_older and bool(self._periods))
            return is_commands or changed_ns <= jobs_until_ns
        return False

    def forget_before(self, moment_ns: int) -> None:
        """Take note of a search that began at this moment."""
        self._searched_ns = moment_ns
        self._periods = [period for period in self._periods if period[1] > moment_ns]
