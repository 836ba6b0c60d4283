"""Approvals at the terminal: what they show, and which keys count as an answer."""

import time

from hypothesis import given
from hypothesis import strategies as st

from mmctl.terminal.approval import SETTLE_SECONDS
from mmctl.terminal.calls import exact, framed
from mmctl.terminal.draft import PAUSE_SECONDS
from tests.support import Held, call
from tests.support.window import ESC, PROMPT


def test_one_key_answers_and_the_bell_rings(mm, model, window):
    model.say(call("bash", command="touch no"), call("bash", command="touch yes"), "Done.")
    shown = window(mm.agent())
    shown.ask("go")
    shown.press("n")
    shown.press("y")
    shown.see("Done.")
    assert shown.received.count("\a") == 2
    assert [(mm.cwd / name).exists() for name in ("no", "yes")] == [False, True]


def test_typing_through_an_approval_answers_nothing_and_loses_nothing(mm, model, window):
    model.say(held := Held(call("bash", command="touch made")), "Done.")
    shown = window(mm.agent())
    shown.ask("go")
    assert held.arrived.wait(30)
    shown.child.send("do it this w")
    shown.see("› do it this w")
    held.release()
    while "Allow?" not in shown.text:
        shown.child.send("a\x7f")
    shown.child.send("ay")
    shown.see_last("› do it this way")
    time.sleep(PAUSE_SECONDS + SETTLE_SECONDS)
    assert shown.text.endswith("› do it this way")
    assert not (mm.cwd / "made").exists()
    shown.child.send("y")
    shown.see("Done.")
    shown.see_last("› do it this way")
    assert (mm.cwd / "made").exists()


def test_a_sentence_at_an_approval_steers_and_drops_the_call(mm, model, window):
    model.say(call("bash", command="touch made"), "Understood.")
    shown = window(mm.agent())
    shown.ask("go")
    shown.answer("yes but call it other")
    shown.see("Understood.")
    assert model.requests[1].last == "yes but call it other"
    assert not (mm.cwd / "made").exists()


def test_esc_at_an_approval_cancels_the_turn(mm, model, window):
    model.say(call("bash", command="touch made"))
    shown = window(mm.agent())
    shown.ask("go")
    shown.see_last("n]")
    shown.child.send(ESC)
    shown.see("Cancelled.")
    shown.see_last(PROMPT)
    assert not (mm.cwd / "made").exists()


def test_an_approval_works_when_stdin_is_a_pipe(mm, model, window):
    model.say(call("bash", command="touch made"), "Done.")
    shown = window("-c", "echo y | mm agent.yaml -p go > answer", mm.agent(), program="sh")
    shown.press("y")
    assert shown.status() == 0
    assert (mm.read("answer"), mm.read("made")) == ("Done.\n", "")


def test_nobody_is_asked_when_stdin_is_dev_null(mm, model, window):
    model.say(call("bash", command="touch made"), "Not done.")
    shown = window("-c", "mm agent.yaml -p go < /dev/null", mm.agent(), program="sh")
    assert shown.status() == 4


def test_approvals_once_refused_and_for_the_session(mm, model, window):
    touch = [call("bash", command=f"echo {name} >> log") for name in ("a", "b", "c", "c")]
    model.say(*touch, "Done.")
    shown = window(mm.agent(displayHooks=True, hooks={"preToolCall": [mm.hook("guard")]}))
    shown.ask("go")
    for name, keys in (("a", "y"), ("b", "n too risky"), ("c", "a")):
        shown.see(f"│ echo {name} >> log")
        shown.answer(keys)
    shown.see("4. preToolCall bash · guard → pass")
    assert mm.read("log") == "a\nc\nc\n"
    assert "too risky" in model.requests[2].last
    assert "✓ echo a >> log" in shown.text
    assert "✗ echo b >> log" in shown.text


def test_what_was_typed_ahead_approves_nothing(mm, model, window):
    model.say(held := Held(call("bash", command="touch made")), "Not done.")
    shown = window("-c", "mm agent.yaml -p go > answer", mm.agent(), program="sh")
    assert held.arrived.wait(30)
    shown.child.send("y\r")
    shown.see("y")
    held.release()
    shown.answer("a stray sentence")
    shown.see("Not sent: a stray sentence")
    shown.answer("n")
    assert shown.status() == 0
    assert mm.read("answer") == "Not done.\n"
    assert not (mm.cwd / "made").exists()


def test_an_approval_hides_no_part_of_a_command(mm, model, window):
    command = "echo first\r\x1b[2K\u202e\u200b\u3164" + "\n" * 30 + " " * 200 + "echo last"
    model.say(call("bash", command=command))
    shown = window(mm.agent(), "-p", "go")
    shown.see_last("scroll up to read all of it.\n  Allow? [y/a/n]")
    assert r"│ echo first\r\x1b[2K\u202e\u200b\u3164" in shown.text
    assert "echo last" in shown.text
    shown.child.sendintr()
    assert shown.status() == 130


@given(st.text(), st.integers(12, 40))
def test_a_frame_drops_nothing(source, width):
    line = exact(source)
    rows = framed([line], width)
    assert line.plain.isprintable()
    assert "".join(row.plain[4:] for row in rows) == line.plain
    assert all(row.cell_len <= width for row in rows)


def test_an_edit_is_approved_as_a_diff(mm, model, window):
    mm.write("notes.txt", "one\ntwo\n")
    edit = call("edit", path="notes.txt", old="two", new="2")
    model.say(call("read", path="notes.txt"), edit, "Done.")
    shown = window(mm.agent(), "-p", "go")
    shown.see("  │  one\n  │ -two\n  │ +2\n")
    shown.answer("y")
    assert shown.status() == 0
    assert mm.read("notes.txt") == "one\n2\n"
