"""What commands printed: the latest lines while one runs, and all of it for `/output`."""

import re
from collections import deque

from mmclient.contract import Failure
from mmclient.text import inert, one_line
from mmctl.terminal.plain import paint, paragraph

MAX_KEPT_CALLS = 50
MAX_KEPT_CHARACTERS = 1_000_000
ROW_CHARACTERS = 400
_TAIL_CHARACTERS = 4000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


class LiveOutput:
    """A running command's output. Past `MAX_KEPT_CHARACTERS`, its start is dropped."""

    def __init__(self) -> None:
        self.tail = ""
        self._pieces: deque[str] = deque()
        self._kept = 0
        self._dropped = 0

    def add(self, text: str) -> None:
        self.tail = (self.tail + text[-_TAIL_CHARACTERS:])[-_TAIL_CHARACTERS:]
        self._pieces.append(text)
        self._kept += len(text)
        while self._kept > MAX_KEPT_CHARACTERS and len(self._pieces) > 1:
            size = len(self._pieces.popleft())
            self._kept -= size
            self._dropped += size

    def text(self) -> str:
        note = f"[the first {self._dropped:,} characters were not kept]\n" if self._dropped else ""
        return note + "".join(self._pieces)


class Outputs:
    """The outputs of the latest calls, by number."""

    def __init__(self) -> None:
        self._kept: deque[tuple[str, str]] = deque(maxlen=MAX_KEPT_CALLS)
        self._count = 0

    def keep(self, title: str, output: str) -> int:
        """Keep a call's output, and return the number that `/output` knows it by."""
        self._kept.append((title, output))
        self._count += 1
        return self._count

    def whole(self, number: str) -> str:
        """Return the output of the call with this number, or else of the last one."""
        if not self._kept:
            raise Failure("no command has printed anything yet")
        first = self._count - len(self._kept) + 1
        kept = {str(n): call for n, call in enumerate(self._kept, first)}
        if number and number not in kept:
            raise Failure(f"/output takes a number from {first} to {self._count}")
        title, output = kept[number or str(self._count)]
        text = _COLOUR_CODE.sub("", output).replace("\r\n", "\n").rstrip("\n")
        return paragraph(paint(one_line(title), "bold"), inert(text))


def plain_line(line: str) -> str:
    """Return a line without its colours, and without what a progress bar has overwritten."""
    last = line.rstrip("\r").rpartition("\r")[2]
    return inert(_COLOUR_CODE.sub("", last)[:ROW_CHARACTERS])


def last_lines(output: str, count: int) -> list[str]:
    return [plain_line(line) for line in output.rstrip("\r\n").rsplit("\n", count)[-count:]]
