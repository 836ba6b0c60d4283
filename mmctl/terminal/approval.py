"""Asks the user about a tool call."""

import os
import re
import select
import termios
from typing import Any

from rich.text import Text

from mmclient.text import one_line
from mmctl.session import Session
from mmctl.terminal.calls import call_lines, framed
from mmctl.terminal.screen import Screen

_LINE_BYTES = 4096
_PASTE_MARK = re.compile(r"\x1b\[20[01]~")
_YES = {"y": "once", "yes": "once", "a": "session", "always": "session"}


def approve_beside_output(session: Session) -> None:
    """Ask on the keyboard's terminal, when stdout goes elsewhere."""
    descriptor = os.dup(2) if os.isatty(2) else os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY)
    try:
        approve(session, Screen(descriptor))
    finally:
        os.close(descriptor)


def approve(session: Session, screen: Screen) -> None:
    """Answer the oldest request. Events wait meanwhile, so that none can push it out of sight."""
    request = session.connection.requests[0]
    choices = {option["optionId"]: option["name"] for option in request["params"]["options"]}
    held: list[dict[str, Any]] = []
    show, session.on_event = session.on_event, held.append
    try:
        with screen.keyboard(editing=True):
            screen.gap()
            screen.add(_describe(request["params"], choices, screen))
            termios.tcflush(0, termios.TCIFLUSH)  # What was typed before is no answer to this.
            screen.draw()
            reply = _read_reply(session, request, choices, screen)
    finally:
        session.on_event = show
    if request in session.connection.requests:
        session.connection.requests.remove(request)
    session.connection.respond(request, reply)
    screen.gap()
    screen.draw()
    for event in held:
        show(event)


def _describe(params: dict[str, Any], choices: dict[str, str], screen: Screen) -> list[Text]:
    about, call = params["_meta"]["mm"], params["toolCall"]
    who, tool = one_line(" › ".join(about["chain"])), one_line(about["tool"])
    rows = [Text.assemble(("? ", "bold yellow"), (who, "bold"), " wants to use ", (tool, "bold"))]
    rows += (body := framed(list(call_lines(about["tool"], about["title"], call)), screen.width))
    if about.get("reason"):
        rows.append(Text(f"  A hook asks: {one_line(about['reason'])}", "yellow"))
    rows.append(_choice("y", "Allow once"))
    if "session" in choices:
        rows.append(_choice("a", one_line(choices["session"])))
    rows.append(_choice("n", "Decline; words after the n tell the model why"))
    if sum(row.cell_len // screen.width + 1 for row in rows) >= screen.height:
        warning = f"  The call takes {len(body)} rows: scroll up to read all of it."
        rows.append(Text(warning, "bold yellow"))
    return rows


def _choice(key: str, meaning: str) -> Text:
    return Text.assemble("  ", (key, "bold yellow"), "  ", (meaning, "dim"))


def _read_reply(
    session: Session, request: dict[str, Any], choices: dict[str, str], screen: Screen
) -> dict[str, Any]:
    """An answer ends with Enter, so that a stray key approves nothing."""
    question = f"  Allow? [{'y/a/n' if 'session' in choices else 'y/n'}] "
    connection = session.connection
    screen.write(question)
    while session.is_busy and request in connection.requests:
        if 0 not in select.select([0, connection.socket.fileno()], [], [])[0]:
            connection.receive()
            continue
        line = os.read(0, _LINE_BYTES).decode(errors="replace")
        line = _PASTE_MARK.sub("", line)
        if not line.endswith("\n"):
            screen.write("\n")
        word, _, reason = (line or "n").strip().partition(" ")
        if word.lower().rstrip(",:") in ("n", "no"):
            return _selected("no") | {"_meta": {"mm": {"reason": reason.strip() or None}}}
        if not reason and (choice := _YES.get(word.lower(), "")) in choices:
            return _selected(choice)
        screen.write(question)
    termios.tcflush(0, termios.TCIFLUSH)
    screen.write(" (withdrawn)\n")
    return {"outcome": {"outcome": "cancelled"}}


def _selected(choice: str) -> dict[str, Any]:
    return {"outcome": {"outcome": "selected", "optionId": choice}}
