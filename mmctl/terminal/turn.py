"""Draws a turn as it happens: the answer, the tool calls, and who is doing what."""

import itertools
import os
import select
import time
from contextlib import nullcontext
from typing import Any

from rich.text import Text

from mmclient import contract
from mmclient.text import inert, one_line, warn
from mmctl.notices import progress_line
from mmctl.session import Session, hook_lines
from mmctl.terminal.approval import approve
from mmctl.terminal.calls import diff_lines, diffs_of
from mmctl.terminal.markdown import MarkdownStream
from mmctl.terminal.screen import Screen

Json = dict[str, Any]

FRAME_SECONDS = 0.05
MAX_ACTIVITY_ROWS = 6
MAX_OUTPUT_ROWS = 4
MAX_DIFF_ROWS = 16
_ROW_CHARACTERS = 400
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ENDINGS = {"completed": ("✓ ", "green"), "failed": ("✗ ", "red")}


def watch(session: Session, *, has_keyboard: bool = True) -> "TurnView":
    """Draw the session's turn until it ends."""
    view, connection = TurnView(), session.connection
    usual, session.on_event = session.on_event, view.show
    next_frame = 0.0
    with view.screen.keyboard(editing=False) if has_keyboard else nullcontext():
        try:
            while session.is_busy:
                if connection.requests:
                    view.make_way_for(connection.requests[0]["params"]["toolCall"])
                    approve(session, view.screen)
                elif (pause := next_frame - time.monotonic()) <= 0:
                    view.draw()
                    next_frame = time.monotonic() + FRAME_SECONDS
                elif select.select([connection.socket], [], [], pause)[0]:
                    view.screen.measure()
                    connection.receive()
        finally:
            session.on_event = usual
            view.finish()
    return view


class TurnView:
    def __init__(self) -> None:
        self.screen = Screen(1)
        self._answer = MarkdownStream(self.screen)
        self._started = time.monotonic()
        self._calls: dict[str, Json] = {}
        self._activities: dict[object, tuple[str, str, float]] = {}
        self._progress: dict[str, Json] = {}
        self._thought = self._last_failure = ""
        self._context_share = 0.0
        self._writing = False

    def show(self, event: Json) -> None:
        match event["type"]:
            case "agent_message_chunk":
                self._switch(writing=True)
                self._answer.feed(event["content"]["text"])
            case "agent_thought_chunk":
                self._thought = (self._thought + event["content"]["text"])[-_ROW_CHARACTERS:]
            case "user_message_chunk":
                self.screen.add([Text(f"› {inert(event['content']['text'])}", "bold"), Text()])
            case "tool_call" | "tool_call_update":
                self._track_call(event)
            case "activity" if event["doing"] is None:
                self._activities.pop(event["id"], None)
            case "activity":
                who = " › ".join(event["chain"])
                self._activities[event["id"]] = who, event["doing"], time.monotonic()
            case "progress" if event["done"] == event["total"]:
                self._progress.pop(event["label"], None)
            case "progress":
                self._progress[event["label"]] = event
            case "usage_update" if event["size"]:
                self._context_share = event["used"] / event["size"]
            case "notice" if event["text"] == self._last_failure and os.isatty(2):
                self._last_failure = ""  # It already stands under its call.
            case "notice" if os.isatty(2):
                self._switch(writing=False)
                self._say("! ", event["text"], "yellow")
            case "notice":
                warn(f"mm: {event['text']}")

    def draw(self) -> None:
        self.screen.measure()
        rows = [*self._answer.preview(), Text()]
        if self._thought:
            rows.append(Text(f"  {one_line(self._thought)[4 - self.screen.width :]}", "dim italic"))
        rows += [Text(progress_line(event), "cyan") for event in self._progress.values()]
        activities = list(self._activities.values()) or [("", "working", self._started)]
        rows += [self._activity_row(*activity) for activity in activities[:MAX_ACTIVITY_ROWS]]
        if len(activities) > MAX_ACTIVITY_ROWS:
            rows.append(Text(f"  and {len(activities) - MAX_ACTIVITY_ROWS} more", "dim"))
        self.screen.draw(rows)

    def make_way_for(self, call: Json) -> None:
        """Clear the live rows for an approval, which shows the call's diff in full."""
        self._switch(writing=False)
        self._calls.get(call["toolCallId"], {})["shown"] = True

    def finish(self) -> None:
        self._answer.finish()
        for call in self._calls.values():
            self.screen.add([self._title_row(("– ", "dim"), call)])
        self.screen.draw()

    def sum_up(self, result: Json) -> None:
        """What follows an answer in a conversation: hooks, any error, and the cost."""
        self.screen.gap()
        self.screen.add(Text(line, "dim") for line in hook_lines(result))
        if result.get("context"):
            self._say("! ", result["context"], "yellow")
        if result["status"] == contract.INTERRUPTED:
            self._say("– ", "Cancelled.", "yellow")
        elif result["error"]:
            self._say("✗ ", result["error"], "red")
        usage = result.get("usage") or {}
        if usage.get("inputTokens") or usage.get("outputTokens"):
            self._say("  ", " · ".join(self._cost(usage)), "dim")
        self.screen.gap()
        self.screen.draw()

    def _cost(self, usage: Json) -> list[str]:
        about = "~" if usage["estimated"] else ""
        cached = f" ({usage['cachedTokens']:,} cached)" if usage["cachedTokens"] else ""
        return [
            f"{time.monotonic() - self._started:.1f}s",
            f"{about}{usage['inputTokens']:,} tokens in{cached}",
            f"{about}{usage['outputTokens']:,} out",
            *([f"context {self._context_share:.0%} full"] if self._context_share else []),
        ]

    def _switch(self, *, writing: bool) -> None:
        """Set the answer's text apart from the lines about the work."""
        self._thought = ""
        if writing != self._writing:
            self._answer.finish()
            self.screen.gap()
        self._writing = writing

    def _say(self, mark: str, message: str, style: str) -> None:
        rows = Text(inert(message)).wrap(self.screen.console, self.screen.width - 1 - len(mark))
        self.screen.add(
            Text((" " * len(mark) if n else mark) + row.plain, style) for n, row in enumerate(rows)
        )

    def _track_call(self, event: Json) -> None:
        self._switch(writing=False)
        call = self._calls.setdefault(event["toolCallId"], {"title": "", "diffs": []})
        call.update({name: value for name, value in event.items() if value is not None})
        call["diffs"] = diffs_of(event) or call["diffs"]
        if ending := _ENDINGS.get(call.get("status", "")):
            del self._calls[event["toolCallId"]]
            self.screen.add([self._title_row(ending, call)])
            output = _output(call)
            if call["status"] == "failed" and 0 < len(output) <= _ROW_CHARACTERS:
                self._say("    ", output, "yellow")
                self._last_failure = output
            else:
                self.screen.add(self.screen.clipped(Text("    ") + row) for row in _details(call))

    def _title_row(self, mark: tuple[str, str], call: Json) -> Text:
        return self.screen.clipped(Text.assemble(mark, one_line(call["title"][:_ROW_CHARACTERS])))

    def _activity_row(self, who: str, doing: str, since: float) -> Text:
        now = time.monotonic()
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        clock = f" {now - since:.0f}s"
        what = one_line(doing[:_ROW_CHARACTERS])
        row = Text.assemble((f"{spinner} ", "cyan"), (who and f"{one_line(who)} ", "bold"), what)
        row.truncate(self.screen.width - 1 - len(clock), overflow="ellipsis")
        return row.append(clock, "dim")


def _output(call: Json) -> str:
    parts = (part["content"] for part in call.get("content", ()) if part["type"] == "content")
    return "\n".join(part.get("text", "") for part in parts).strip("\n")


def _details(call: Json) -> list[Text]:
    """The start of a finished call's diff or output."""
    if call["diffs"] and call["status"] == "completed":
        lines = () if call.get("shown") else itertools.chain(*map(diff_lines, call["diffs"]))
        rows, limit = list(lines), MAX_DIFF_ROWS
    elif call.get("kind") == "read" and call["status"] == "completed":
        return []
    else:
        rows = [Text(inert(line[:_ROW_CHARACTERS]), "dim") for line in _output(call).splitlines()]
        limit = MAX_OUTPUT_ROWS
    if len(rows) > limit + 1:
        rows[limit:] = [Text(f"… {len(rows) - limit} more lines", "dim italic")]
    return rows
