"""What the terminal and `mmctl trace` say about the sandbox."""

import re

import pytest

from tests.support import call
from tests.support.window import PROMPT


@pytest.fixture
def no_sandbox(mm):
    mm.break_bubblewrap()


@pytest.mark.sandbox
def test_leaving_and_a_new_host_are_said_plainly_and_traced(mm, model, window):
    outside = f"touch {mm.root}/beside\necho second line"
    model.say(
        call("bash", command="touch inside"),
        call("bash", command=outside, outside=True),
        call("bash", command="curl -s http://docs.example.invalid/"),
        "Done.",
    )
    shown = window(mm.agent(allow=["bash"]), columns=120)
    shown.ask("go")
    assert re.search(r"\nsandbox: can change .*\nhooks: none\n", shown.text)
    shown.see("wants to use bash outside the sandbox")
    shown.see("This leaves the sandbox")
    shown.see_last("[y/n]")
    shown.press("y")
    shown.see("wants to reach a new host")
    shown.see("p  Always allow this host in this project")
    shown.see_last("[y/p/n]")
    shown.press("n")
    shown.see("Done.")
    assert (mm.root / "beside").exists()

    trace = mm.ctl("trace", status=0).stdout
    assert "bash: touch inside  allowed by a rule" in trace
    assert re.search(r"⚠ outside the sandbox, allowed by you .* waiting for you", trace)
    assert re.search(rf"\$ touch {mm.root}/beside\n│ +echo second line\n", trace)
    assert re.search(r"host docs.example.invalid\S*  ✗ refused", trace)
    assert "3 calls · 1 outside the sandbox · 1 allowed by you\nhosts refused: docs." in trace


def test_with_no_sandbox_an_approval_says_unconfined(mm, model, window, no_sandbox):
    model.say(call("bash", command="touch made"), "Done.")
    shown = window(mm.agent(), "-p", "go")
    shown.see("This is unconfined")
    shown.press("y")
    assert shown.status() == 0
    assert (mm.cwd / "made").exists()


def test_with_no_sandbox_a_terminal_offers_to_run_unconfined(mm, model, window, no_sandbox):
    agent = mm.agent(allow=["bash"])
    declined = window(agent, "-p", "go")
    declined.see_last("[y/N]")
    declined.child.send("\r")
    assert declined.status() == 2
    assert "bwrap" in declined.text
    mm.run(agent, "-p", "go", status=2)
    assert not model.requests

    agreed = window(agent)
    agreed.see_last("[y/N]")
    agreed.child.send("y\r")
    agreed.see_last(PROMPT)
    model.say(call("bash", command="touch made"), "Done.")
    mm.run(agent, "-p", "go", status=0)
    assert (mm.cwd / "made").exists()


def test_init_says_when_this_machine_has_no_sandbox(mm, no_sandbox):
    done = mm.ctl("init", "--model", "openai/agent", "--unasked", status=0)
    assert "sandbox here: none" in done.stderr
    assert "bwrap" in done.stderr
