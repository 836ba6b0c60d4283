"""During and between turns: steer, cancel, detach, run commands, attach files."""

import json
import os
import re
import signal
import time

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from mmctl.manage.output import dollars
from mmctl.terminal.live_turn import PATIENCE_SECONDS
from mmctl.terminal.mentions import PromptCompleter, mentioned_files
from tests.support import Answer, Held, call, calls, wait_until
from tests.support.window import ESC, PROMPT, STEER

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


def test_steering_is_shown_as_it_is_typed_and_obeyed(mm, model, window):
    model.say(held := Held(call("write", path="utils.py", content="x")), "Left alone.")
    shown = window(mm.agent(yolo=True))
    shown.ask("Tidy up.")
    assert held.arrived.wait(30)
    shown.child.send("don't touch utils.py")
    shown.see_last("› don't touch utils.py")
    shown.child.send("\r")
    shown.see("↳ don't touch utils.py")
    held.release()
    shown.see("› don't touch utils.py\n\nLeft alone.")
    assert model.requests[1].last == "don't touch utils.py"
    assert not (mm.cwd / "utils.py").exists()
    assert "↳" not in shown.text
    assert "– write utils.py (dropped for your message)" in shown.text


def test_steering_that_a_hook_refuses_stops_waiting(mm, model, window):
    code = "if 'secret' in event['prompt']: reply = {'action': 'deny', 'reason': 'not that'}"
    model.say(first := Held(call("bash", command="true")), Held())
    shown = window(mm.agent(yolo=True, hooks={"preGeneration": [mm.hook("guard", code=code)]}))
    shown.ask("go")
    assert first.arrived.wait(30)
    shown.child.send("a secret\r")
    shown.see("↳ a secret")
    first.release()
    shown.see("not that")
    wait_until(lambda: "↳" not in shown.text)


def test_esc_cancels_and_gives_back_all_that_was_typed(mm, model, window):
    model.say(held := Held(), "Heard.")
    shown = window(mm.agent())
    shown.ask("go")
    assert held.arrived.wait(30)
    shown.child.send("sent\rhalf")
    shown.see("↳ sent")
    shown.child.send(ESC)
    shown.see("Cancelled.")
    shown.see_last("\n\n› sent\n  half")
    wait_until(held.abandoned.is_set)
    shown.child.send(" done\r")
    shown.see("Heard.")
    assert model.requests[1].last == "sent\nhalf done"


def test_a_cancelled_command_keeps_its_last_lines(mm, model, window):
    model.say(call("bash", command="echo $((6 * 7)); sleep 60"))
    shown = window(mm.agent(yolo=True))
    shown.ask("go")
    shown.see("    42")
    shown.child.send(ESC)
    shown.see("    42\n    cancelled")


def test_a_command_typed_during_a_turn_waits_for_its_end(mm, model, window):
    model.say(held := Held("First."))
    shown = window(mm.agent())
    shown.ask("go")
    assert held.arrived.wait(30)
    shown.child.send("/model\rdraft")
    shown.see("↳ /model")
    held.release()
    shown.see("The model is")
    shown.see_last("› draft")
    assert len(model.requests) == 1


def test_what_was_typed_is_shown_if_the_daemon_dies(mm, model, window):
    model.say(Held())
    shown = window(mm.agent())
    shown.ask("go")
    shown.see(STEER)
    shown.child.send("sent\rhalf")
    shown.see_last("› half")
    mm.stop_daemon(signal.SIGKILL)
    assert shown.status() == 1
    assert "Not sent: sent\nhalf\n" in shown.text


def test_a_suspended_daemon_is_named_and_a_later_ctrl_c_leaves(mm, model, window):
    model.say(held := Held())
    shown = window(mm.agent())
    shown.ask("go")
    assert held.arrived.wait(30)
    os.kill(mm.pid, signal.SIGSTOP)
    try:
        shown.child.sendintr()
        shown.see("Cancelling")
        shown.see("stopped by a signal")
        time.sleep(PATIENCE_SECONDS)
        shown.child.sendintr()
        assert shown.status() == 130
    finally:
        os.kill(mm.pid, signal.SIGCONT)
    assert "Traceback" not in shown.text


def test_many_quick_ctrl_cs_only_cancel(mm, model, window):
    model.say(held := Held(), "Still here.")
    shown = window(mm.agent())
    shown.ask("go")
    assert held.arrived.wait(30)
    shown.child.send("\x03" * 50)
    shown.see("Cancelled.")
    shown.ask("again")
    shown.see("Still here.")


def test_a_command_shows_its_latest_lines_then_its_end_then_all(mm, model, window):
    command = f"seq 101 160; {WAIT_FOR_GO}; printf '\\033[31m3 failed\\033[0m\\n'; exit 1"
    model.say(call("bash", command=command), "They fail.")
    shown = window(mm.agent(yolo=True))
    shown.ask("test")
    shown.see("    159\n    160\n")
    assert "    150" not in shown.text
    mm.write("go", "")
    shown.see("They fail.")
    assert "    160\n    3 failed\n" in shown.text
    assert "(/output 1)" in shown.text
    assert "\n101\n" not in shown.text
    shown.ask("/output")
    shown.see("\n101\n102\n")
    shown.ask("/output 7")
    shown.see("takes a number from 1 to 1")


def test_output_has_the_part_that_the_model_was_spared(mm, model, window):
    model.say(call("bash", command="printf '%0999d\\n' $(seq 100)"), "Long.")
    shown = window(mm.agent(yolo=True), columns=1000)
    shown.ask("go")
    shown.see("Long.")
    shown.ask("/output")
    shown.see("0050\n")
    assert "0050\n" not in model.requests[1].last


def test_output_that_a_hook_filters_is_never_shown(mm, model, window):
    mm.write("notes", "hunter2\n")
    model.say(call("bash", command="cat notes; sleep 0.3"), "Done.")
    hooks = {"postToolCall": [mm.hook("mask", {"output": "masked"})]}
    shown = window(mm.agent(yolo=True, hooks=hooks))
    shown.ask("go")
    shown.see("Done.")
    shown.ask("/output")
    shown.see("\nmasked\n")
    assert "hunter2" not in shown.received


def test_three_callees_each_have_a_live_line(mm, model, window):
    names = ("one", "two", "three")
    model.say(calls(*(call("ask_agent", agent=name, prompt="Go.") for name in names)), "All done.")
    replies = [Held(f"From {name}.") for name in names]
    for name, reply in zip(names, replies, strict=True):
        model.say(reply, to=name)
    shown = window(
        mm.agent(yolo=True, mmConfigs={name: {"path": mm.agent(name)} for name in names})
    )
    shown.ask("go")
    wait_until(lambda: all(f"agent › {name} " in shown.text for name in names))
    for reply in replies:
        reply.release()
    shown.see("All done.")
    assert "agent › " not in shown.text


def test_a_command_of_the_users_reaches_the_model_through_the_filter(mm, model, window):
    model.say("Seen.", "Text.")
    mask = mm.hook("mask", code="reply = {'output': event['output'].replace('42', 'XX')}")
    shown = window(mm.agent(hooks={"postToolCall": [mask]}))
    shown.ask("!echo answer-$((6 * 7))")
    shown.see("    answer-42")
    shown.ask("And?")
    shown.see("Seen.")
    assert "answer-XX" in model.requests[0].text
    assert "answer-42" not in model.requests[0].text
    shown.ask("\x1b[200~!touch one\rtouch two\x1b[201~")
    shown.see("Text.")
    assert not (mm.cwd / "two").exists()


def test_a_path_completes_and_is_attached(mm, model, window):
    mm.write("src/my notes.txt", "ATTACHED-TEXT")
    model.say("Read.")
    shown = window(mm.agent())
    shown.ask("Explain @sr\tmy\t, and @property.")
    shown.see("Read.")
    assert "ATTACHED-TEXT" in model.requests[0].last
    assert r"› Explain @src/my\ notes.txt, and @property." in shown.text


@pytest.mark.parametrize(
    ("question", "attached"),
    [
        ("see @a.py.", ["a.py"]),
        ("(@a.py) and @a.py", ["a.py"]),
        ('@"b c.txt" @b\\ c.txt', ["b c.txt"]),
        ("me@a.py @missing @ @... @? @\0", []),
    ],
)
def test_only_files_that_exist_are_mentions(tmp_path, monkeypatch, question, attached):
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "b c.txt", ".hidden"):
        (tmp_path / name).touch()
    assert mentioned_files(question) == [str(tmp_path / name) for name in attached]
    offered = PromptCompleter(dict).get_completions(Document("see @"), CompleteEvent())
    assert [completion.text for completion in offered] == ["a.py", "b\\ c.txt"]


def test_detach_then_attach_to_a_waiting_approval(mm, model, window):
    model.say(held := Held(Answer("Meanwhile.", call("bash", command="touch made").calls)), "Done.")
    shown = window(mm.agent())
    shown.ask("/detach")
    shown.see("no turn is running")
    shown.ask("A long job.")
    shown.see(STEER)
    shown.child.send("/detach\r")
    assert shown.status() == 0
    session = re.search(r"mm --attach (\S+)", shown.text)[1]
    assert "running, detached" in mm.ctl("sessions").stdout
    held.release()
    wait_until(lambda: "waiting for approval" in mm.ctl("sessions").stdout)

    again = window("--attach", session)
    again.press("y")
    again.see("Done.")
    again.see_last(PROMPT)
    assert "› A long job.\n\nMeanwhile.\n" in again.text
    assert (mm.cwd / "made").exists()
    assert not json.loads(mm.ctl("sessions", "--json").stdout)["sessions"][0]["detached"]


def test_the_footer_has_the_cost_and_the_context(mm, model, window):
    priced = {"contextWindow": 10_000, "price": {"input": 10, "output": 100}}
    choice = {"provider": "openai", "name": "agent", "baseUrl": model.url} | priced
    model.always(Answer("Hello.", usage=(2000, 100)))
    shown = window(mm.agent(model=choice), columns=100)
    shown.ask("one")
    shown.see("2,000 tokens in · 100 out · $0.030 · context 21% full")
    shown.ask("two")
    shown.see("$0.030 (session $0.060)")


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "$0.00"), (0.000012, "$0.000012"), (0.25, "$0.25"), (1234, "$1,234.00")],
)
def test_a_small_cost_never_reads_as_zero(amount, text):
    assert dollars(amount) == text
