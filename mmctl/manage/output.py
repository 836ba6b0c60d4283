"""What `mmctl` prints. Text from anywhere else goes through `paint` or `one_line` first."""

import os
import time
from collections.abc import Sequence

from mmclient.text import one_line
from mmctl.stdio import write

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "1;31", "32", "33"
_LINE_BYTES = 4096
_COLOURED = os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show(*lines: str) -> None:
    write(1, "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))


def show_json(value: object) -> None:
    import json

    show(json.dumps(value, indent=2))  # ASCII, so inert too


def ask(question: str, keyboard: int = 0) -> str | None:
    """Ask on stderr, and return the line that the user types. Return None for Ctrl-D."""
    write(2, question.encode())
    line = os.read(keyboard, _LINE_BYTES)
    if not line:
        write(2, b"\n")
        return None
    return line.decode(errors="replace").strip()


def confirm(question: str, *, default: bool, keyboard: int = 0) -> bool:
    """Ask until the answer is yes or no. Enter alone means `default`, and Ctrl-D means no."""
    meanings = {"": default, "y": True, "yes": True, "n": False, "no": False}
    while (answer := ask(f"{question} [{'Y/n' if default else 'y/N'}] ", keyboard)) is not None:
        if answer.lower() in meanings:
            return meanings[answer.lower()]
    return False


def paint(text: str, style: str = "") -> str:
    """Return `text` inert and on one line, and styled if stdout is a terminal."""
    return styled(one_line(text), style)


def styled(text: str, style: str) -> str:
    """Return `text`, which must be inert already, styled if stdout is a terminal."""
    return f"\x1b[{style}m{text}\x1b[0m" if _COLOURED and style and text else text


def words(*parts: str | None, between: str = " ") -> str:
    """Join the parts that are not empty."""
    return between.join(filter(None, parts))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Line up rows of unstyled cells."""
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


def dollars(amount: float) -> str:
    """Format a cost. A small one keeps two significant digits, so that it never reads as zero."""
    decimals = 2
    while 0 < amount < 10 ** (1 - decimals):
        decimals += 1
    return f"${amount:,.{decimals}f}"


def moment(epoch_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch_seconds))


def place(path: str) -> str:
    """Shorten a path for a reader who is in this folder."""
    for folder, short in ((os.getcwd(), ""), (os.environ.get("HOME"), "~/")):
        if folder and path.startswith(f"{folder}/"):
            return one_line(short + path.removeprefix(f"{folder}/"))
    return one_line(path)
