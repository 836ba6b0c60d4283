"""What `mmctl` prints. Text from anywhere else goes through `paint` or `one_line` first."""

import os
import time

from mmclient.text import one_line, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "1;31", "32", "33"
_COLOURED = os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show(*lines: str) -> None:
    write(1, "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))


def show_json(value: object) -> None:
    import json

    show(json.dumps(value, indent=2))  # ASCII, so inert too


def paint(text: str, style: str = "") -> str:
    """`text`, inert and on one line, and styled if stdout is a terminal."""
    text = one_line(text)
    return f"\x1b[{style}m{text}\x1b[0m" if _COLOURED and style and text else text


def words(*parts: str | None, between: str = " ") -> str:
    """The parts that are not empty."""
    return between.join(filter(None, parts))


def columns(rows: "Sequence[Sequence[str]]") -> list[str]:
    """Rows of unstyled cells, lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def shorten(text: str, width: int) -> str:
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def moment(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch_seconds))


def place(path: str) -> str:
    """A path as short as it can be for a reader in this folder."""
    for folder, short in ((os.getcwd(), ""), (os.environ.get("HOME"), "~/")):
        if folder and path.startswith(f"{folder}/"):
            return one_line(short + path.removeprefix(f"{folder}/"))
    return one_line(path)
