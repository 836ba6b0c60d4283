"""Notices and progress on stderr, for when no turn is being drawn."""

import os

from mmctl.text import one_line, warn, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmctl.connection import Json

_BAR_CELLS = 20


def progress_line(event: "Json") -> str:
    share = min(event["done"] / event["total"], 1) if event["total"] else 0
    bar = "━" * int(share * _BAR_CELLS)
    return f"{bar:┄<{_BAR_CELLS}} {share:4.0%} {one_line(event['label'])}"


class Notices:
    def __init__(self) -> None:
        self._announced: set[str] = set()

    def show(self, event: "Json") -> None:
        if event["type"] == "notice":
            warn(f"mm: {event['text']}")
        elif event["type"] == "progress" and os.isatty(2):
            line = progress_line(event) if event["done"] != event["total"] else ""
            # Wrapping is off while the bar is drawn, so that it stays on one row.
            write(2, f"\x1b[?7l{line}\x1b[K\r\x1b[?7h".encode())
        elif event["type"] == "progress" and event["label"] not in self._announced:
            self._announced.add(event["label"])
            warn(f"mm: {one_line(event['label'])}…")
