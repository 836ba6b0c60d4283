"""A turn in the interactive session: it is drawn while the user steers, approves or cancels it."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable

from rich.text import Text

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.conversation import Conversation
from mmclient.text import one_line
from mmctl.terminal.approval import ask_approval
from mmctl.terminal.editor import Cancel, Editor, Input, Interrupted, Prompt
from mmctl.terminal.link import Link
from mmctl.terminal.outputs import ROW_CHARACTERS
from mmctl.terminal.turn import FRAME_SECONDS, TurnView, events_to

PATIENCE_SECONDS = 1
"""A second Ctrl-C this long after the first leaves mm. A quick double press does not."""
SLICE_SECONDS = 0.002
"""The longest that drawing goes on before keys are read again."""
SLICE_CHARACTERS = 100
SPINNER_SECONDS = 0.1
_PROMPT = Prompt(hint="Type to steer · Esc cancels · /detach leaves it running", in_turn=True)


class LiveTurn:
    def __init__(
        self,
        session: Conversation,
        link: Link,
        editor: Editor,
        view: TurnView,
        is_command: Callable[[str], bool],
        run_now: Callable[[str], bool],
    ) -> None:
        """A command never steers. It waits for the turn's end, unless `run_now` takes it."""
        self.queued: list[str] = []
        """The lines to handle after the turn."""
        self._session = session
        self._link = link
        self._editor = editor
        self._view = view
        self._is_command = is_command
        self._run_now = run_now
        self._backlog: deque[Json] = deque()
        self._steering: deque[str] = deque()
        """Steering that the model has yet to get."""
        self._cancelled_at: float | None = None
        self._last_frame = 0.0

    async def follow(self) -> Json:
        """Draw the session's turn until it ends, and return its result."""
        with events_to(self._session, self._receive), self._editor.prompting(_PROMPT):
            try:
                while self._session.is_busy or self._backlog:
                    await self._step()
            except (Failure, Interrupted):
                self._editor.draft.put_back([*self._steering, *self.queued])
                raise
            finally:
                self._view.finish()
                self._editor.print(self._view.screen.take())
        result = self._session.result()
        if result.get("detached"):
            self._view.screen.gap()
            self._editor.print(self._view.screen.take())
            return result
        self._view.sum_up(result)
        self._editor.print(self._view.screen.take())
        # A space keeps text that was meant for the model from being taken for a command.
        self.queued[:0] = (re.sub("^!", " !", text) for text in result.get("unsent") or ())
        if result["status"] not in (contract.ANSWERED, contract.UNAPPROVED):
            # These lines assumed that the turn would go well, so the user decides again.
            self._editor.draft.put_back(self.queued)
            self.queued = []
        return result

    async def _step(self) -> None:
        self._show_backlog()
        if not self._backlog and self._session.is_busy:
            self._link.check()
            if self._session.connection.requests:
                await self._ask_approval()
                return
        if time.monotonic() - self._last_frame >= FRAME_SECONDS:
            self._draw()
        if self._backlog and not (self._editor.inputs and self._session.is_busy):
            await asyncio.sleep(0)
        elif self._session.is_busy and (pressed := await self._editor.next_input(SPINNER_SECONDS)):
            self._handle(pressed)

    def _receive(self, event: Json) -> None:
        """Queue an event. A long text is cut up, so that no one event keeps the keys waiting."""
        if event["type"] == "callOutput":  # This costs little, and a flood must not pile up.
            self._view.show(event)
        elif event["type"] == "agent_message_chunk":
            text = event["content"]["text"]
            for start in range(0, len(text), SLICE_CHARACTERS):
                piece = {"text": text[start : start + SLICE_CHARACTERS]}
                self._backlog.append({"type": event["type"], "content": piece})
        else:
            self._backlog.append(event)

    def _show_backlog(self) -> None:
        self._view.screen.measure()
        deadline = time.monotonic() + SLICE_SECONDS
        while self._backlog and time.monotonic() < deadline:
            event = self._backlog.popleft()
            self._stop_waiting_for(event)
            self._view.show(event)

    def _draw(self) -> None:
        rows = self._view.live_rows()
        rows += [_waiting_row(line, "at the next step") for line in self._steering]
        rows += [_waiting_row(line, "after this turn") for line in self.queued]
        if self._cancelled_at is not None:
            rows.append(Text("  Cancelling… Ctrl-C again leaves mm", "yellow"))
        screen = self._view.screen
        self._editor.print(screen.take())
        self._editor.show_live(screen.live([*rows, Text()], self._editor.rows_needed))
        self._last_frame = time.monotonic()

    async def _ask_approval(self) -> None:
        """Ask for the oldest approval. Events wait, so that none can push it out of sight."""
        self._view.make_way_for(self._session.connection.requests[0]["params"]["toolCall"])
        self._editor.print(self._view.screen.take())
        await ask_approval(self._session, self._link, self._editor, self._handle)

    def _handle(self, pressed: Input) -> None:
        if isinstance(pressed, Cancel):
            self._cancel(pressed)
        elif not self._is_command(pressed.text):
            self._session.steer(pressed.text.strip())
            self._steering.append(pressed.text)
        elif not self._run_now(pressed.text):
            self.queued.append(pressed.text)

    def _cancel(self, pressed: Cancel) -> None:
        now = time.monotonic()
        if self._cancelled_at is None:
            self._cancelled_at = now
            self._session.cancel()
        elif pressed.is_ctrl_c and now - self._cancelled_at >= PATIENCE_SECONDS:
            raise Interrupted

    def _stop_waiting_for(self, event: Json) -> None:
        """Take steering off the live rows once the model has it, or a hook has refused it."""
        is_refusal = (
            event["type"] == "hook"
            and (event["event"], event["outcome"]) == ("preGeneration", "deny")
            and event["agent"] == self._session.info["agent"]
        )
        if self._steering and (is_refusal or event["type"] == "steered"):
            self._steering.popleft()


def _waiting_row(line: str, when: str) -> Text:
    return Text.assemble(("↳ ", "cyan"), one_line(line[:ROW_CHARACTERS]), (f"  ({when})", "dim"))
