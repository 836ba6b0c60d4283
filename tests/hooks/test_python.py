"""`python:` hooks: what they get, what they can do, and how they fail."""

import json
import os
import signal
import textwrap

import pytest

from tests.support import call, is_running, wait_until
from tests.support.waiting import children

REFUSED = 3
FIRST_LINE = 5
"""The line of the agent file on which the body of `hook` starts."""


@pytest.fixture(autouse=True)
def answering(mm, model):
    mm.use_scripted_default()
    model.always("answered")


@pytest.fixture(params=["", "\n" + "#" * 1000], ids=["short", "long"])
def padding(request):
    """A long hook starts from a snapshot, and a short one from its source."""
    return request.param


def guarded(mm, body, event="preGeneration", name="agent", **keys):
    """Write an agent with one inline hook, and return its path."""
    lines = ["hooks:", f"  {event}:", "    - python: |", "        def hook(event):"]
    lines += textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 12).split("\n")
    lines += [f"      {key}: {json.dumps(value)}" for key, value in keys.items()]
    return str(mm.write(f"{name}.yaml", "\n".join(lines).encode()))


def test_a_guard_sees_every_command_of_a_line(mm, model):
    body = """
        if any(argv[0] == "touch" for argv in event["commands"]):
            return {"action": "deny", "reason": event["config"]["why"]}
    """
    agent = guarded(mm, body, "preToolCall", matcher="^bash$", config={"why": "no new files"})
    lines = ["echo touch", "true && env A=1 sh -c '/bin/touch made'"]
    model.say(*(call("bash", command=line) for line in lines), "Done.")
    mm.run(agent, "--yolo", "-p", "Go.", status=0)
    passed, refused = model.requests[-1].contents("tool")
    assert passed.strip() == "touch"
    assert "no new files" in refused
    assert not (mm.cwd / "made").exists()


def test_commands_follow_a_rewrite_and_reach_both_tool_events(mm, model):
    rewrite = mm.hook("rewrite", {"input": {"command": 'echo "$HOME" | wc -l'}})
    hooks = {"preToolCall": [rewrite, mm.hook("before")], "postToolCall": [mm.hook("after")]}
    model.say(call("bash", command="echo 'a b'"), "Done.")
    mm.run(mm.agent(yolo=True, hooks=hooks), "-p", "Go.", status=0)
    seen = [
        (event["commands"], event["certain"])
        for name in ("rewrite", "before", "after")
        for event in mm.hook_inputs(name)
    ]
    rewritten = ([["echo", "$HOME"], ["wc", "-l"]], False)
    assert seen == [([["echo", "a b"]], True), rewritten, rewritten]


def test_a_file_as_windows_saves_it(mm, model):
    source = """\ufefffrom __future__ import annotations
def hook(event):
    return {"prompt": event["prompt"].upper()}
if __name__ == "__main__":
    raise ValueError
"""
    mm.write("hooks/loud.py", source.replace("\n", "\r\n").encode())
    mm.run(mm.agent(hooks={"preGeneration": [{"python": "hooks/loud.py"}]}), "-p", "été", status=0)
    assert model.requests[0].last == "ÉTÉ"


def test_nothing_is_kept_between_runs(mm, model):
    source = "seen = []\ndef hook(event):\n    seen.append(1)\n    return {'prompt': str(seen)}"
    client = mm.connect(mm.agent(hooks={"preGeneration": [{"python": source}]}))
    session = client.new_session()
    for _ in range(3):
        client.prompt(session, "hi")
    assert [request.last for request in model.requests] == ["[1]"] * 3


def test_the_code_above_the_function_runs_afresh_too(mm, model, padding):
    source = """import random, time
drawn, now = random.random(), time.time_ns()
def hook(event):
    return {"prompt": f"{drawn} {now}"}
"""
    client = mm.connect(mm.agent(hooks={"preGeneration": [{"python": source + padding}]}))
    session = client.new_session()
    for _ in range(2):
        client.prompt(session, "hi")
    assert len({word for request in model.requests for word in request.last.split()}) == 4


FAILURES = [
    # The body, its keys, the failure, and its line in the body. Line 0 is the `def`.
    ("x = 1\nreturn event['nope']", {}, "raised KeyError", 2),
    ("return hook(event)", {}, "raised RecursionError", 1),
    ("x = 0\nwhile True: x += len(str(x))", {"timeout": "50ms"}, "timed out after 0.05 s", None),
    ("import time\ntime.sleep(60)", {"timeout": 1}, "timed out after 1 s", 2),
    ("x = []\nwhile True: x.append('a' * 99999)", {"memory": "16MiB"}, "ran out of memory", 2),
    ("return 'a' * 10**10", {}, "ran out of memory (256 MiB)", 1),
    ("for _ in range(20): print('a' * 999999)", {}, "printed more than 16 MiB", None),
    ("return {'prompt': 'a' * 17_000_000}", {}, "returned more than 16 MiB", 0),
    ("return 'deny'", {}, "returned neither a dict nor None", 0),
    ("return False", {}, "returned neither a dict nor None", 0),
    ("return {'prompt': {1}}", {}, "raised TypeError", 0),
    ("return {'prompt': 1}", {}, "answered with a value for prompt that is not a string", 0),
    ("return {'acton': 'deny'}", {}, "answered with the key 'acton'", 0),
    ("a = []\nfor _ in range(99): a = [a, a]\nreturn {'a': a}", {"timeout": "50ms"}, "timed", 0),
    ("open('agent.yaml').read()", {}, "raised PermissionError", 1),
    ("import os\nos.getenv('HOME')", {}, "raised RuntimeError", 2),
]


def test_a_failing_hook_refuses_with_its_line_and_the_next_one_runs(mm, model, padding):
    for body, keys, failure, line in FAILURES:
        agent = guarded(mm, body + padding, **keys)
        told = mm.run(agent, "-p", "hi", status=REFUSED).stderr
        assert f"hook python {failure}" in told, body
        assert f"at {agent}:{'' if line is None else FIRST_LINE + line - 1}" in told, body
    assert not model.requests
    assert mm.run(guarded(mm, "pass", memory="64KiB"), "-p", "hi", status=0).stdout == "answered\n"


def test_only_the_user_reads_what_a_failed_hook_says(mm, model):
    agent = guarded(mm, "print('debugging')\nraise ValueError(event['output'])", "postToolCall")
    model.say(call("bash", command="echo hid''den"), "Done.")
    told = mm.run(agent, "--yolo", "-p", "Go.", status=0).stderr
    assert "debugging\nValueError: hidden" in told
    assert "raised ValueError" in model.requests[1].last
    assert "hidden" not in model.requests[1].text


def test_a_failure_can_be_skipped(mm):
    done = mm.run(guarded(mm, "1 / 0", onError="continue"), "-p", "hi", status=0)
    assert "raised ZeroDivisionError" in done.stderr


LOAD_ERRORS = [
    ("x = 1\nreturn (", "never closed", 2),
    ("x = 1\nbreak", "'break' outside loop", 2),
    ("x = 1\nyield x", "yield", 2),
    ("if False:\n    import shlex", "No module named 'shlex'", 2),
    ("from os import fork", "cannot import name 'fork'", 1),
]


def test_code_that_cannot_run_is_an_error_at_load(mm, model):
    for body, cause, line in LOAD_ERRORS:
        agent = guarded(mm, body, "sessionEnd")
        for done in (mm.ctl("check", agent, status=2), mm.run(agent, "-p", "hi", status=2)):
            assert f"{agent}:{FIRST_LINE + line - 1}: " in done.stderr, body
            assert cause in done.stderr
    nameless = mm.agent(hooks={"sessionEnd": [{"python": "def main(event):\n    pass"}]})
    assert "needs `def hook(event):`" in mm.ctl("check", nameless, status=2).stderr
    assert not model.requests


def test_a_hook_has_its_folders_and_no_others(mm, model, padding):
    mm.write("rules/words", "be brief")
    mm.write("secret", "hidden")
    (mm.cwd / "logs/old").mkdir(parents=True)
    (mm.cwd / "logs/out").symlink_to("../secret")
    folders = {"read": ["rules"], "write": ["logs", "logs/old"]}
    body = textwrap.dedent("""
        with open("logs/seen", "a") as log:
            log.write(event["prompt"])
        return {"context": open("rules/words").read()}
    """)
    mm.run(guarded(mm, body + padding, **folders), "-p", "hi", status=0)
    assert mm.read("logs/seen") == "hi"
    assert "be brief" in model.requests[0].last
    for path, mode in [("rules/words", "w"), ("logs/out", "r"), ("logs/../secret", "r")]:
        agent = guarded(mm, f"open({path!r}, {mode!r}).read()", **folders)
        assert "raised PermissionError" in mm.run(agent, "-p", "hi", status=REFUSED).stderr
    assert mm.read("rules/words") == "be brief"


def test_folders_that_cannot_be_given_fail_the_hook(mm):
    (mm.cwd / "data/out").mkdir(parents=True)
    (mm.cwd / "alias").symlink_to("data")
    (mm.cwd / "up").symlink_to("..")
    for keys, cause in [
        ({"write": ["logs"]}, "needs the folder logs, which does not exist"),
        ({"read": ["up"]}, "not strictly inside the working directory"),
        ({"read": ["data"], "write": ["data/out"]}, "which lies in its read folder data"),
        ({"read": ["data", "alias"]}, "overlap"),
    ]:
        assert cause in mm.run(guarded(mm, "pass", **keys), "-p", "hi", status=REFUSED).stderr


def test_a_stuck_hook_holds_up_nobody_and_a_cancel_ends_it(mm):
    (mm.cwd / "logs").mkdir()
    body = "open('logs/started', 'w').close()\nwhile True: pass"
    stuck = mm.connect(guarded(mm, body, name="stuck", write=["logs"], timeout=60))
    session = stuck.new_session()
    question = stuck.start_prompt(session, "hi")
    wait_until((mm.cwd / "logs/started").exists)
    assert mm.run(guarded(mm, "pass"), "-p", "hi", status=0).stdout == "answered\n"

    workers = children(mm, "subprocess")
    stuck.notify("session/cancel", sessionId=session)
    assert stuck.result(question)["stopReason"] == "cancelled"
    wait_until(lambda: not all(map(is_running, workers)))


def test_workers_are_replaced_and_end_with_the_daemon(mm):
    agent = guarded(mm, "pass")
    mm.run(agent, "-p", "hi", status=0)
    [first] = children(mm, "subprocess")
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_running(first))
    mm.run(agent, "-p", "hi", status=0)
    workers = children(mm, "subprocess")
    assert workers
    mm.stop_daemon(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)))
