"""The banner, and other text between turns. It needs no library, so it appears at once."""

import os

from mmclient import contract
from mmclient.contract import Json
from mmclient.text import inert, one_line

MIN_COLUMNS = 12
ERASE_BELOW = "\r\x1b[K\x1b[C\x1b[J\r"
"""Erases from the cursor's row down. It takes one step right first, because tmux answers an erase
from its top left corner by copying the screen into its history."""
_CODES = {"bold": "1", "dim": "2", "red": "31", "yellow": "33", "cyan": "36"}
_WEIGHTS = ("bold", "dim")


def is_dumb() -> bool:
    return os.environ.get("TERM") in ("dumb", "unknown")


def window_size(descriptor: int) -> tuple[int, int]:
    """Return the columns and rows. A serial line, which reports none, gets the usual ones."""
    columns, rows = os.get_terminal_size(descriptor)
    return max(columns or 80, MIN_COLUMNS), rows or 24


def paint(text: str, *styles: str) -> str:
    if os.environ.get("NO_COLOR"):
        styles = tuple(style for style in styles if style in _WEIGHTS)
    if not styles or is_dumb():
        return text
    return f"\x1b[{';'.join(_CODES[style] for style in styles)}m{text}\x1b[0m"


def paragraph(*lines: str) -> str:
    """Join the lines, and end them with an empty one."""
    return "".join(f"{line}\n" for line in (*lines, ""))


def banner(info: Json) -> str:
    hooks = " ".join(f"{event}×{count}" for event, count in info["hooks"].items())
    facts = {
        "model:": one_line(info["model"]),
        "asks:": one_line(", ".join(info["callees"])),
        "yolo:": info["yolo"] and paint("calls run without approval", "yellow"),
        "sandbox:": one_line(info.get("sandbox") or ""),
        "hooks:": hooks or "none",
    }
    name = paint("mm", "cyan", "bold")
    version = paint(f"{contract.VERSION} ·", "dim")
    agent = paint(one_line(info["agent"]), "bold")
    rows = (f"{label:<6} {fact}" for label, fact in facts.items() if fact)
    return paragraph(f"{name} {version} {agent}", *rows)


def entered(line: str) -> str:
    """Return a line that the user entered, as the transcript shows it."""
    return paragraph(paint("› ", "cyan", "bold") + inert(line).replace("\n", "\n  "))


def not_sent(text: str) -> str:
    """Return text that mm has no more use for, in a form that the user can copy."""
    return paragraph(paint("Not sent:", "yellow") + f" {inert(text)}") if text.strip() else ""


def help_text(*tables: dict[str, str]) -> str:
    width = max(len(name) for table in tables for name in table)

    def row(name: str, meaning: str) -> str:
        return f"  {paint(name.ljust(width), 'cyan')}  {meaning}"

    return "".join(paragraph(*map(row, table, table.values())) for table in tables)
