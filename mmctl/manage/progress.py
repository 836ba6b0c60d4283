"""The daemon's notices and progress, on stderr."""

import os
import time

from mmctl.manage.output import shorten
from mmctl.text import warn, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmctl.connection import Json

_QUIET_SECONDS = 0.3
_BAR_CELLS = 20


class Progress:
    """Draws a bar on a terminal, once the work has turned out to be long."""

    def __enter__(self) -> "Progress":
        self._began, self._drawn = time.monotonic(), False
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def on_notification(self, method: str, event: "Json") -> None:
        kind = event["type"] if method == "_mm/event" else None
        if kind == "notice":
            self.clear()
            warn(f"mmctl: {event['text']}")
        elif kind == "progress" and os.isatty(2) and event["total"]:
            self._draw(event["label"], event["done"] / event["total"])

    def clear(self) -> None:
        if self._drawn:
            write(2, b"\r\x1b[K")
            self._drawn = False

    def _draw(self, label: str, share: float) -> None:
        if time.monotonic() - self._began > _QUIET_SECONDS:
            bar = ("█" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS, "░")
            line = shorten(
                f"{bar} {share:.0%} {label}", (os.get_terminal_size(2).columns or 80) - 1
            )
            write(2, f"\r{line}\x1b[K".encode())
            self._drawn = True
