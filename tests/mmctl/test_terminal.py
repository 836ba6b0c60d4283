"""`mm` as a person sees it, in a real pseudo-terminal whose screen is emulated."""

import json
import os
import re
import signal
import termios
import threading
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmclient.text import inert
from mmctl.terminal.markdown import MAX_TAIL_CHARACTERS, MarkdownStream
from mmctl.terminal.screen import Screen
from tests.support import Answer, Held, call, is_running, wait_until
from tests.support.window import PROMPT, STEER

UP = "\x1b[A"


def test_the_banner_ends_with_the_hooks(mm, window):
    hooks = {"postAsk": [mm.hook("after")], "preAsk": [mm.hook("before")]}
    shown = window(mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}, hooks=hooks))
    shown.see(f"\nhooks: preAsk×1 postAsk×1\n\n{PROMPT}")
    assert "model: openai/agent" in shown.text
    shown.child.sendeof()
    assert shown.status() == 0
    assert termios.tcgetattr(shown.child.child_fd)[3] & termios.ECHO


def test_keys_typed_as_mm_starts_are_kept(mm, model, window):
    model.say("Heard.")
    shown = window(mm.agent())
    shown.child.expect("hooks: none")
    shown.child.send("early\r")
    shown.see("Heard.")
    assert model.requests[0].last == "early"


def test_markdown_streams_under_a_live_line(mm, model, window):
    go_on = threading.Event()

    def pieces():
        yield "# Title\n\n- **one** and `two`\n\nhalf a "
        go_on.wait(30)
        yield "line\n\n```python\ndef __init__(): ...\n```\n| a | b |\n|---|---|\n| 1 | 2 |"

    model.say(Answer(pieces()))
    shown = window(mm.agent())
    shown.ask("hi")
    wait_until(
        lambda: re.search(r"Title\n\n• one and two\n\nhalf a\n\n. agent .* \d+s\n", shown.text)
    )
    go_on.set()
    shown.see("10 tokens in · 5 out")
    assert re.search(r"a line\n\n  def __init__\(\): ...\n\n a +b\n─+\n 1 +2", shown.text)


def test_an_answer_cannot_act_on_the_terminal(mm, model, window):
    model.say("a\x1b]0;title\x07b\rc\u202ed &#x202e;")
    shown = window(mm.agent(), "-p", "hi")
    assert shown.status() == 0
    assert shown.text == r"a\x1b]0;title\x07b\rc\u202ed &#x202e;"


def test_ctrl_c_cancels_the_turn_and_keeps_the_session(mm, model, window):
    model.say("Noted.", held := Held(), call("bash", command="true"), "Still here.")
    shown = window(mm.agent())
    shown.ask("one")
    shown.see("Noted.")
    shown.ask("two")
    assert held.arrived.wait(30)
    shown.child.sendintr()
    shown.see("Cancelled.")
    shown.ask("three")
    shown.see_last("n]")
    shown.child.sendintr()
    shown.ask("four")
    shown.see("Still here.")
    assert model.requests[-1].contents("user")[0] == "one"


def test_a_paste_and_a_continued_line_are_one_question(mm, model, window):
    model.say("ok")
    window(mm.agent()).ask("\x1b[200~one\rtwo\x1b[201~\\\rthree\x1b\rfour")
    assert wait_until(lambda: model.requests)[0].last == "one\ntwo\nthree\nfour"


def test_commands_complete_and_run(mm, model, window):
    model.say("Paris", to="expert")
    model.say("Hello.")
    shown = window(mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}))
    shown.see(PROMPT)
    shown.child.send("/as")
    shown.see("/ask-expert")
    shown.child.send("\t Capital?\r")
    shown.see("Paris")
    for keys, reply in (("/hlep", "mean /help?"), ("/help", "/compact"), ("/new", "/new\n\nmm")):
        shown.ask(keys)
        shown.see(reply)
    shown.ask("hi")
    shown.see("Hello.")
    assert model.requests[-1].contents("user") == ["hi"]
    shown.ask("/exit")
    assert shown.status() == 0


@pytest.mark.parametrize("flags", [[], ["--no-save"]])
def test_history_keeps_only_what_hooks_let_pass(mm, model, window, flags):
    model.always(lambda request: f"heard {'x' if 'note' in request.last else request.last}")
    replies = {
        "masked": {"prompt": "x", "context": "note"},
        "refused": {"action": "deny", "reason": "stopped"},
    }
    guard = mm.hook("guard", code=f"reply = {replies}.get(event['prompt'])")
    agent = mm.agent(hooks={"preGeneration": [guard]})
    shown = window(agent, *flags)
    for keys, reply in (("plain", "heard plain"), ("masked", "heard x"), ("refused", "stopped")):
        shown.ask(keys)
        shown.see(reply)
    shown.ask("/exit")
    assert shown.status() == 0
    history = mm.home / "state" / "history"
    if flags:
        assert not history.exists()
        return
    assert (json.loads(history.read_text())[1], history.stat().st_mode & 0o777) == ("plain", 0o600)
    again = window(agent)
    again.see(PROMPT)
    again.child.send(UP)
    again.see_last("› plain")


@pytest.mark.parametrize("remover", ["mmctl", "editor"])
def test_a_removed_session_takes_its_questions_out_of_the_history(mm, model, window, remover):
    model.always("Noted.")
    for question in ("FIRST-QUESTION", "SECOND-QUESTION"):
        shown = window(mm.agent())
        shown.ask(question)
        shown.see("Noted.")
        shown.ask("/exit")
        assert shown.status() == 0
    wait_until(lambda: not json.loads(mm.ctl("status", "--json").stdout)["sessions"])
    _, first = json.loads(mm.ctl("sessions", "--json").stdout)["sessions"]
    if remover == "editor":
        mm.connect().call("session/delete", sessionId=first["sessionId"])
    else:
        mm.ctl("rm", first["sessionId"], status=0)
    assert mm.stored(b"FIRST-QUESTION") == []
    assert mm.home / "state" / "history" in mm.stored(b"SECOND-QUESTION")
    mm.ctl("rm", "--older-than", "0s", status=0)
    assert mm.stored(b"SECOND-QUESTION") == []


def test_a_conversation_outlives_its_window_and_its_daemon(mm, model, window):
    model.say("Noted.", "Yes.")
    mm.run(mm.agent(), "-p", "Remember me.", status=0)
    shown = window("-c")
    shown.see(f"› Remember me.\n\nNoted.\n\n{PROMPT}")
    mm.stop_daemon()
    shown.ask("Do you?")
    shown.see("Yes.")
    assert model.requests[-1].contents("user") == ["Remember me.", "Do you?"]


def test_a_window_that_narrows_without_colour(mm, model, window):
    model.say(held := Held("# Title\n- `" + "word " * 8 + "end`"))
    shown = window(mm.agent(), env={"NO_COLOR": "1"})
    shown.ask("hi")
    assert held.arrived.wait(30)
    shown.resize(20)
    held.release()
    shown.see("• word word word\n  word word word\n  word word end\n")
    assert not re.search(r"\x1b\[(\d+;)*[349][0-8][;m]", shown.received)


def end_mm(mm, shown):
    """End the `mm` that wrote the file `pid`, and check that it left a cursor and an echo."""
    pid = int(mm.read("pid"))
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid))
    wait_until(lambda: shown.text and not shown.screen.cursor.hidden)
    assert termios.tcgetattr(shown.child.child_fd)[3] & termios.ECHO


def test_the_terminal_is_handed_back_when_mm_is_ended(mm, model, window):
    model.say(Held())
    shown = window(
        "-c", 'sh -c "echo \\$\\$ > pid; exec mm $0 -p hi"; sleep 60', mm.agent(), program="sh"
    )
    wait_until(lambda: shown.text and shown.screen.cursor.hidden)
    end_mm(mm, shown)


def test_a_session_hands_the_terminal_back_when_it_is_ended(mm, model, window):
    model.say(held := Held())
    shown = window(
        "-c", 'sh -c "echo \\$\\$ > pid; exec mm $0"; sleep 60', mm.agent(), program="sh"
    )
    shown.ask("hi")
    shown.see(STEER)
    wait_until(held.arrived.is_set)
    end_mm(mm, shown)
    wait_until(held.abandoned.is_set)
    assert STEER not in shown.text


def test_a_dumb_terminal_gets_no_escape_codes(mm, model, window):
    model.say(call("bash", command="echo $((6 * 7))"), "**Done.**")
    shown = window(mm.agent(), env={"TERM": "dumb"})
    shown.see_last("›")
    shown.child.send("gox\x7f\r")
    shown.press("y")
    shown.see("    42\n\nDone.")
    assert "› go\n" in shown.text
    assert "\x1b" not in shown.received


def test_resume_with_no_id_offers_a_list(mm, model, window):
    model.always(lambda request: f"Heard {request.last}")
    agent = mm.agent()
    for question in ("older", "newer"):
        mm.run(agent, "-p", question, status=0)
    mm.run(agent, "-p", "elsewhere", cwd=mm.root, status=0)
    shown = window("--resume", columns=100)
    shown.see_last("[1]:")
    assert re.search(r"1 .* newer\n2 .* older\n3 .*\) elsewhere", shown.text)
    shown.child.send("9\r2\r")
    shown.see(f"› older\n\nHeard older\n\n{PROMPT}")


def test_a_wide_table_wraps_its_cells_and_a_patch_is_coloured():
    with markdown_stream(40) as (stream, rows):
        stream.feed("| id | what |\n|---|---|\n| 1 | " + "many words " * 5 + "|\n")
        stream.feed("```diff\n--- a/x\n+++ b/x\n-old\n+new\n```\n")
    assert [row.plain for row in rows[2:4]] == [
        " 1    many words many words many words",
        "      many words many words",
    ]
    styles = {row.plain.strip(): row.spans[-1].style for row in rows[-4:]}
    assert styles == {"--- a/x": "dim", "+++ b/x": "dim", "-old": "red", "+new": "green"}


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "word "),
        ("- ", "w"),
        ("```py\n", "w = 1; "),
        ("```py\n", "w = 1\n"),
        ("", "| w | 1 |\n"),
    ],
)
def test_only_a_bounded_tail_is_redrawn_and_nothing_is_lost(start, piece):
    with markdown_stream() as (stream, rows):
        stream.feed(start)
        for number in range(2000):
            stream.feed(piece)
            if number % 199 == 0:
                assert sum(map(len, stream.preview())) < 1.2 * MAX_TAIL_CHARACTERS
    assert sum(row.plain.count("w") for row in rows) == 2000


MARKUP = ["\n", "\n", "```", "|", "-", "**", "`", "# ", "> ", "1. ", "[a](b)", "\t", " ", "x" * 600]


@given(st.lists(st.sampled_from(MARKUP) | st.text(max_size=3), max_size=30), st.integers(1, 80))
def test_any_answer_is_drawn_inert(pieces, columns):
    with markdown_stream(columns) as (stream, rows):
        for piece in pieces:
            stream.feed(piece)
            rows += stream.preview()
    assert all(row.plain == inert(row.plain) and "\n" not in row.plain for row in rows)


@contextmanager
def markdown_stream(columns=80):
    """A stream, and the list that its finished rows go to."""
    rows, ends = [], os.openpty()
    termios.tcsetwinsize(ends[1], (24, columns))
    screen = Screen(ends[1])
    screen.add = rows.extend
    stream = MarkdownStream(screen)
    yield stream, rows
    stream.finish()
    for end in ends:
        os.close(end)
