"""Draws a turn as it happens: the answer, the tool calls, and who is doing what."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.text import Text

from mmclient import contract
from mmclient.contract import Json
from mmclient.conversation import Conversation
from mmclient.text import hook_list, inert, one_line
from mmctl.manage.output import counted
from mmctl.notices import progress_line
from mmctl.stdio import warn
from mmctl.terminal.calls import diff_lines, diffs_of
from mmctl.terminal.footer import elapsed, footer, running_totals
from mmctl.terminal.markdown import MarkdownStream
from mmctl.terminal.outputs import ROW_CHARACTERS, LiveOutput, Outputs, last_lines, plain_line
from mmctl.terminal.screen import Screen

FRAME_SECONDS = 0.05
MAX_ACTIVITY_ROWS = 6
MAX_LIVE_OUTPUT_ROWS = 6
MAX_OUTPUT_ROWS = 4
MAX_FAILURE_ROWS = 12
MAX_OWN_COMMAND_ROWS = 200
MAX_DIFF_ROWS = 16
_INDENT = "    "
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"completed": ("✓ ", "green"), "failed": ("✗ ", "red")}
_UNFINISHED_MARK = ("– ", "dim")


@contextmanager
def events_to(session: Conversation, handler: Callable[[Json], None]) -> Iterator[None]:
    usual = session.on_event
    session.on_event = handler
    try:
        yield
    finally:
        session.on_event = usual


class _Activity(NamedTuple):
    who: str
    doing: str
    since: float


@dataclass
class _Call:
    title: str = ""
    kind: str = ""
    diffs: list[Json] = field(default_factory=list)
    is_diff_shown: bool = False


class TurnView:
    def __init__(self, outputs: Outputs | None = None, *, is_own_command: bool = False) -> None:
        """Finished calls leave their output in `outputs`. `is_own_command` is for `!COMMAND`."""
        self.screen = Screen(1)
        self.is_timed = True
        """False for a turn that began before this client attached."""
        self._outputs = outputs
        self._is_own_command = is_own_command
        self._answer = MarkdownStream(self.screen)
        self._started = time.monotonic()
        self._calls: defaultdict[str, _Call] = defaultdict(_Call)
        self._live_outputs: defaultdict[str, LiveOutput] = defaultdict(LiveOutput)
        self._activities: dict[object, _Activity] = {}
        self._progress: dict[str, Json] = {}
        self._meter: Json = {}
        self._thought = ""
        self._last_failure = ""
        self._is_writing = False

    def show(self, event: Json) -> None:
        match event["type"]:
            case "agent_message_chunk":
                self._switch(writing=True)
                self._answer.feed(event["content"]["text"])
            case "agent_thought_chunk":
                self._thought = (self._thought + event["content"]["text"])[-ROW_CHARACTERS:]
            case "user_message_chunk" if "text" in event["content"]:
                self._show_question(event["content"]["text"])
            case "steered":
                self._show_question(event["text"])
            case "tool_call" | "tool_call_update":
                self._track_call(event)
            case "callOutput":
                self._live_outputs[event["id"]].add(event["text"])
            case "activity" if event["doing"] is None:
                self._activities.pop(event["id"], None)
            case "activity":
                who = " › ".join(event["chain"])
                self._activities[event["id"]] = _Activity(who, event["doing"], time.monotonic())
            case "progress" if event["done"] == event["total"]:
                self._progress.pop(event["label"], None)
            case "progress":
                self._progress[event["label"]] = event
            case "usage_update":
                self._meter = event
            case "notice" if not os.isatty(2):
                warn(f"mm: {event['text']}")
            case "notice" if event["text"] == self._last_failure:
                self._last_failure = ""  # It already stands under its call.
            case "notice":
                self._switch(writing=False)
                self._say("! ", event["text"], "yellow")

    def live_rows(self) -> list[Text]:
        """Return the rows that go under the transcript, and change from frame to frame."""
        self.screen.measure()
        rows = self._answer.preview()
        if rows or not self.screen.ends_with_gap:
            rows.append(Text())
        if self._thought:
            rows.append(Text(f"  {one_line(self._thought)[4 - self.screen.width :]}", "dim italic"))
        rows += [Text(progress_line(event), "cyan") for event in self._progress.values()]
        activities = list(self._activities.values()) or [_Activity("", "working", self._started)]
        rows += map(self._activity_row, activities[:MAX_ACTIVITY_ROWS])
        if len(activities) > MAX_ACTIVITY_ROWS:
            rows.append(Text(f"  and {len(activities) - MAX_ACTIVITY_ROWS} more", "dim"))
        rows += self._live_output_rows()
        if totals := running_totals(self._meter):
            rows.append(Text(f"  {' · '.join(totals)}", "dim"))
        return rows

    def make_way_for(self, call: Json) -> None:
        """End the answer's text before an approval, which shows the call's diff in full."""
        self._switch(writing=False)
        self.screen.gap()
        if call["toolCallId"] in self._calls:
            self._calls[call["toolCallId"]].is_diff_shown = True

    def finish(self) -> None:
        self._answer.finish()
        self.screen.add(self._title_row(_UNFINISHED_MARK, call) for call in self._calls.values())

    def sum_up(self, result: Json) -> None:
        """Add what follows an answer in a conversation: the hooks, any error, and the footer."""
        self.screen.gap()
        self.screen.add(Text(f"  {line}", "dim") for line in hook_list(result.get("hooks") or ()))
        if result.get("context"):
            self._say("! ", result["context"], "yellow")
        if result["status"] == contract.INTERRUPTED:
            self._say("– ", "Cancelled.", "yellow")
        elif result["error"]:
            self._say("✗ ", result["error"], "red")
        seconds = time.monotonic() - self._started if self.is_timed else None
        if parts := footer(seconds, result.get("usage") or {}, self._meter):
            self._say("  ", " · ".join(parts), "dim")
        self.screen.gap()

    def _switch(self, *, writing: bool) -> None:
        """Set the answer's text apart from the lines about the work."""
        self._thought = ""
        if writing != self._is_writing:
            self._answer.finish()
            self.screen.gap()
        self._is_writing = writing

    def _say(self, mark: str, message: str, style: str) -> None:
        self.screen.add(self.screen.wrapped(Text(mark, style), Text(inert(message), style)))

    def _show_question(self, text: str) -> None:
        self._switch(writing=False)
        self.screen.gap()
        self.screen.add(self.screen.wrapped(Text("› ", "bold cyan"), Text(inert(text))))
        self.screen.gap()

    def _track_call(self, event: Json) -> None:
        self._switch(writing=False)
        call_id = event["toolCallId"]
        call = self._calls[call_id]
        call.title = event.get("title") or call.title
        call.kind = event.get("kind") or call.kind
        call.diffs = diffs_of(event) or call.diffs
        status = event.get("status", "")
        if status not in _MARKS:
            return
        del self._calls[call_id]
        live = self._live_outputs.pop(call_id, LiveOutput())
        outcome, output = event.get("_meta", {}).get("mm", {}).get("outcome"), _output_of(event)
        if outcome == "cancelled" and live.tail:  # Its last lines may tell why it hung.
            output = f"{live.tail.rstrip()}\n{output}"
        if outcome == "dropped":
            call.title += " (dropped for your message)"
            self.screen.add([self._title_row(_UNFINISHED_MARK, call)])
            return
        self.screen.add([self._title_row(_MARKS[status], call)])
        self._show_result(call, output, live, failed=status == "failed")

    def _show_result(self, call: _Call, output: str, live: LiveOutput, *, failed: bool) -> None:
        if call.diffs and not failed:
            rows = [] if call.is_diff_shown else _start_of_diffs(call.diffs)
        elif call.kind == "read" and not failed:
            rows = []
        elif failed and "\n" not in output and 0 < len(output) <= ROW_CHARACTERS:
            self._last_failure = output
            self._keep(call, output, live)
            self._say(_INDENT, output, "yellow")
            return
        else:
            rows = self._excerpt(call, output, self._keep(call, output, live), failed=failed)
        self.screen.add(self.screen.clipped(Text(_INDENT) + row) for row in rows)

    def _keep(self, call: _Call, output: str, live: LiveOutput) -> str:
        """Keep an output for `/output`, and return the command that shows it."""
        if self._outputs is None or not output:
            return ""
        whole = max(output, live.text(), key=len)  # The model gets an excerpt of a long one.
        return f" (/output {self._outputs.keep(call.title, whole)})"

    def _excerpt(self, call: _Call, output: str, advice: str, *, failed: bool) -> list[Text]:
        """Return the end of a command's output, where its verdict is, or the start of another."""
        limit = MAX_FAILURE_ROWS if failed else MAX_OUTPUT_ROWS
        lines = output.split("\n") if output else []
        if self._is_own_command:
            limit = MAX_OWN_COMMAND_ROWS
        else:
            lines = list(filter(None, lines))
        if len(lines) <= limit + 1:
            return _output_rows(lines)
        if call.kind == "execute":
            return [_note(f"… earlier lines{advice}"), *_output_rows(lines[-limit:])]
        more = counted(len(lines) - limit, "more line")
        return [*_output_rows(lines[:limit]), _note(f"… {more}{advice}")]

    def _live_output_rows(self) -> Iterator[Text]:
        """Yield the latest lines of each running command, under its title if there are several."""
        running = list(self._live_outputs.items())[:MAX_ACTIVITY_ROWS]
        for call_id, output in running:
            if len(running) > 1 and call_id in self._calls:
                yield self._title_row(("  ", ""), self._calls[call_id])
            for line in last_lines(output.tail, MAX_LIVE_OUTPUT_ROWS // len(running)):
                yield Text(_INDENT + line, "dim")

    def _title_row(self, mark: tuple[str, str], call: _Call) -> Text:
        return self.screen.clipped(Text.assemble(mark, _joined(call.title)))

    def _activity_row(self, activity: _Activity) -> Text:
        now = time.monotonic()
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        who = f"{one_line(activity.who)} " if activity.who else ""
        what = one_line(activity.doing[:ROW_CHARACTERS])
        clock = f" {elapsed(now - activity.since)}"
        row = Text.assemble((f"{spinner} ", "cyan"), (who, "bold"), what)
        row.truncate(self.screen.width - 1 - len(clock), overflow="ellipsis")
        return row.append(clock, "dim")


def _joined(title: str) -> str:
    """Put a title on one row, with a mark where each of its lines ended."""
    return one_line(title[:ROW_CHARACTERS].strip().replace("\n", " ↵ "))


def _output_of(event: Json) -> str:
    parts = (part["content"] for part in event.get("content") or () if part["type"] == "content")
    return "\n".join(part.get("text", "") for part in parts).strip("\n")


def _output_rows(lines: list[str]) -> list[Text]:
    return [Text(plain_line(line), "dim") for line in lines]


def _start_of_diffs(diffs: list[Json]) -> list[Text]:
    lines = itertools.chain.from_iterable(map(diff_lines, diffs))
    rows = list(itertools.islice(lines, MAX_DIFF_ROWS + 2))
    if len(rows) > MAX_DIFF_ROWS + 1:
        rows[MAX_DIFF_ROWS:] = [_note("… more lines")]
    return rows


def _note(text: str) -> Text:
    return Text(text, "dim italic")
