"""Opens an interactive session, and greets the user before the line editor has loaded."""

import gc
import signal
import termios
import tty
from contextlib import ExitStack

from mmclient.contract import Failure, Json
from mmclient.conversation import Conversation
from mmctl.notices import Notices
from mmctl.options import Arguments
from mmctl.stdio import write
from mmctl.terminal.plain import banner, entered, paint
from mmctl.terminal.unconfined import offer_unconfined


def chat(arguments: Arguments) -> int:
    arguments.mention_local_agent_file()
    hello = arguments.hello()
    given = arguments.options
    if given.get("resume") == "":
        from mmctl.terminal.resume import choose_session

        given["resume"] = choose_session(hello["agent"])
    try:
        session, last_turn = _open(hello, arguments)
    except Failure as failure:
        if not offer_unconfined(failure):
            raise
        session, last_turn = _open(hello, arguments)
    # A resumed conversation has its own agent file, and `/new` must keep its guards.
    hello["agent"] = session.info["file"]
    with ExitStack() as stack:
        # Keys that are typed from now on wait for the editor.
        stack.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        tty.setcbreak(0, termios.TCSANOW)
        signal.signal(signal.SIGINT, lambda *_: None)  # Only a turn can be interrupted.
        greeting = banner(session.info) + _recall(last_turn)
        if question := session.info.get("question"):
            greeting += entered(question)
        write(1, (greeting + paint("› ", "cyan", "bold")).encode())
        gc.disable()
        from mmctl.terminal.chat import Chat

        conversation = Chat(session, hello)
        gc.freeze()  # The first collection would otherwise walk all that was just imported.
        gc.enable()
        write(1, b"\r")
        conversation.run(attach="attach" in given)
    return 0


def _open(hello: Json, arguments: Arguments) -> tuple[Conversation, list[Json]]:
    """Open the session. Return it with the events of its last turn, if it is resumed."""
    notices = Notices()
    last_turn: list[Json] = []

    def on_event(event: Json) -> None:
        if event["type"] in ("notice", "progress"):
            notices.show(event)
        elif event["type"] == "user_message_chunk":
            last_turn[:] = [event]
        elif last_turn:
            last_turn.append(event)

    session = Conversation(
        hello, on_event, resume=arguments.resume, attach=arguments.options.get("attach")
    )
    session.open(interactive=True)
    return session, last_turn


def _recall(turn: list[Json]) -> str:
    """Return the last turn as it was drawn, to remind the user where the conversation stood."""
    if not turn:
        return ""
    from mmctl.terminal.turn import TurnView

    view = TurnView()
    for event in turn:
        view.show(event)
    view.finish()
    view.screen.gap()
    return view.screen.take()
