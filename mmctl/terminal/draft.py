"""The text that is being typed, and when it was typed."""

import time
from dataclasses import dataclass
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

PAUSE_SECONDS = 1.0


@dataclass
class Burst:
    """A run of typing. One starts on an empty line, or after a pause."""

    before: Document
    began: float
    ended: float

    def added_to(self, text: str) -> str:
        """Return what this burst added to make `text`, or nothing if it did more than add."""
        head, tail = self.before.text_before_cursor, self.before.text_after_cursor
        added = text[len(head) : len(text) - len(tail)]
        return added if head + added + tail == text else ""


class Draft(Buffer):
    def __init__(self, **options: Any) -> None:
        super().__init__(multiline=True, **options)
        self.burst = Burst(Document(), began=0, ended=0)
        self.on_text_changed += self._extend_burst

    def insert_text(self, data: str, *arguments: Any, **options: Any) -> None:
        now = time.monotonic()
        if not self.text or now - self.burst.ended >= PAUSE_SECONDS:
            self.burst = Burst(self.document, began=now, ended=now)
        if not self.text and data.startswith("!") and "\n" in data:
            data = f" {data}"  # Pasted lines that happen to start with ! are not a script.
        super().insert_text(data, *arguments, **options)

    def put_back(self, lines: list[str]) -> None:
        """Put lines that were entered but never used before what is being typed."""
        if lines:
            self.document = Document("\n".join(filter(None, [*lines, self.text])))

    def _extend_burst(self, _: Buffer) -> None:
        self.burst.ended = time.monotonic()
