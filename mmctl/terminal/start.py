"""Opens an interactive session, and greets the user before the line editor has loaded."""

import gc
import termios
import tty
from contextlib import ExitStack
from typing import Any

from mmclient import contract
from mmclient.text import write
from mmctl.notices import Notices
from mmctl.options import Arguments
from mmctl.session import Session, hello_for, mention_local_agent_file
from mmctl.terminal.banner import paint, show_banner

Json = dict[str, Any]


def chat(arguments: Arguments) -> int:
    mention_local_agent_file(arguments)
    hello, notices = hello_for(arguments), Notices()
    last_turn: list[Json] = []

    def on_event(event: Json) -> None:
        if event["type"] in ("notice", "progress"):
            notices.show(event)
        elif event["type"] == "user_message_chunk":
            last_turn[:] = [event]
        elif last_turn:
            last_turn.append(event)

    session = Session(hello, arguments.options, on_event)
    session.open(interactive=True)
    session.on_event = notices.show
    # A resumed conversation has its own agent file, and `/new` must keep its guards.
    hello["agent"] = session.info["file"]
    with ExitStack() as until_first_question:
        # Keys that are typed from now on wait for the editor.
        until_first_question.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        tty.setcbreak(0, termios.TCSANOW)
        show_banner(session.info)
        _recall(last_turn)
        write(1, paint("› ", "cyan", "bold").encode())
        gc.disable()
        from mmctl.terminal.chat import Chat

        conversation = Chat(session, hello)
        gc.freeze()  # or the first collection would walk all that was just imported
        gc.enable()
        write(1, b"\r")
        line = conversation.read()
    conversation.run(line)
    return 0


def _recall(turn: list[Json]) -> None:
    """Remind the user where a resumed conversation stood."""
    if turn:
        from mmctl.terminal.turn import TurnView

        view = TurnView()
        for event in turn:
            view.show(event)
        view.finish()
        view.sum_up({"status": contract.ANSWERED, "error": None})
