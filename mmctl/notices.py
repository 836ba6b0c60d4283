"""Notices and progress on stderr, for when no turn is being drawn."""

import os

from mmclient.contract import Json
from mmclient.text import one_line
from mmctl.stdio import warn, write

_BAR_CELLS = 20


def progress_line(event: Json) -> str:
    share = min(event["done"] / event["total"], 1) if event["total"] else 0
    bar = "━" * int(share * _BAR_CELLS)
    return f"{bar:┄<{_BAR_CELLS}} {share:4.0%} {one_line(event['label'])}"


class Notices:
    def __init__(self, command: str = "mm") -> None:
        self._command = command
        self._announced: set[str] = set()
        self._has_bar = False

    def __enter__(self) -> "Notices":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def on_notification(self, method: str, params: Json) -> None:
        if method == "_mm/event":
            self.show(params)

    def show(self, event: Json) -> None:
        if event["type"] == "notice":
            self.clear()
            warn(f"{self._command}: {event['text']}")
        elif event["type"] == "progress":
            self._show_progress(event)

    def clear(self) -> None:
        if self._has_bar:
            self._has_bar = False
            write(2, b"\x1b[K")

    def _show_progress(self, event: Json) -> None:
        if event["done"] == event["total"]:
            self.clear()
        elif os.isatty(2):
            self._has_bar = True
            # Wrapping is off while the bar is drawn, so that it stays on one row.
            write(2, f"\x1b[?7l{progress_line(event)}\x1b[K\r\x1b[?7h".encode())
        elif event["label"] not in self._announced:
            self._announced.add(event["label"])
            warn(f"{self._command}: {one_line(event['label'])}…")
