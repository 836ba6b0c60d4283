"""The few lines that are printed between turns, with no library to wait for."""

import os
from typing import Any

from mmclient import contract
from mmclient.text import one_line, write

_CODES = {"bold": "1", "dim": "2", "red": "31", "yellow": "33", "cyan": "36"}
_WEIGHTS = ("bold", "dim")


def paint(text: str, *styles: str) -> str:
    if os.environ.get("NO_COLOR"):
        styles = tuple(style for style in styles if style in _WEIGHTS)
    if not styles or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{';'.join(_CODES[style] for style in styles)}m{text}\x1b[0m"


def say(*lines: str) -> None:
    """Print the lines, and an empty one."""
    write(1, "".join(f"{line}\n" for line in (*lines, "")).encode())


def show_banner(info: dict[str, Any]) -> None:
    agent = paint(one_line(info["agent"]), "bold")
    hooks = " ".join(f"{event}×{count}" for event, count in info["hooks"].items())
    facts = {
        "model:": one_line(info["model"]),
        "asks:": one_line(", ".join(info["callees"])),
        "yolo:": info["yolo"] and paint("calls run without approval", "yellow"),
        "hooks:": hooks or "none",
    }
    title = f"{paint('mm', 'cyan', 'bold')} {paint(f'{contract.VERSION} ·', 'dim')} {agent}"
    say(title, *(f"{label:<6} {fact}" for label, fact in facts.items() if fact))


def show_help(*tables: dict[str, str]) -> None:
    width = max(len(name) for table in tables for name in table)
    for table in tables:
        say(*(f"  {paint(name.ljust(width), 'cyan')}  {text}" for name, text in table.items()))
