"""Faults in hooks, tools and files that could leave a turn stuck, or end it with a traceback."""

import json
import os
import sys

import pytest

from tests.support import Answer, Call, Raw, call, is_running, sse, wait_until
from tests.support.bounds import cap, odd_server
from tests.support.odd_mcp_server import answer
from tests.support.tool_user import ToolUser
from tests.support.wasm_modules import module

STUCK = {
    "spins": ("while :; do :; done", "timed out"),
    "opens a FIFO": ("mkfifo fifo; cat fifo", "timed out"),
    "floods stderr": ("yes >&2", "timed out"),
    "stops itself": ("kill -STOP $$", "timed out"),
    "allocates": (f"exec {sys.executable} -c 'x = []\nwhile 1: x += [bytes(2**24)]'", "guard"),
}
TRICKS = "\x1b[2J\x1b]0;title\x07\r\u202e"


@pytest.mark.parametrize(("line", "cause"), STUCK.values(), ids=STUCK)
def test_a_runaway_script_is_stopped_and_others_are_answered(mm, model, line, cause):
    cap(mm)
    hook = {"name": "guard", "command": f"echo $$ >pid; {line}", "timeout": 2}
    stuck = mm.spawn("mm", mm.agent("stuck", hooks={"preGeneration": [hook]}), "-p", "go")
    wait_until((mm.cwd / "pid").exists)
    model.say("Fine.")
    assert mm.run(mm.agent(), "-p", "go", status=0).stdout == "Fine.\n"
    assert cause in stuck.communicate()[1]
    assert stuck.returncode == 3
    wait_until(lambda: not is_running(int(mm.read("pid"))))


def test_a_module_with_a_bad_reply_shows_its_stderr_to_the_user_alone(mm, model):
    mm.write(
        "bad.wasm", module("(call $say (i32.const 1)) (call $say (i32.const 2))", "last words")
    )
    agent = mm.agent(yolo=True, hooks={"preToolCall": [{"wasm": "bad.wasm"}]})
    model.say(call("bash", command="true"), "No.")
    assert "bad.wasm wrote on stderr:\nlast words" in mm.run(agent, "-p", "go", status=0).stderr
    assert "other than one JSON object" in model.requests[1].last
    assert "last words" not in model.requests[1].text


@pytest.mark.parametrize("code", ["reply = {{'action': 'deny', 'reason': {!r}}}", "sys.exit({!r})"])
def test_a_hooks_words_cannot_act_on_the_terminal(mm, code):
    hook = mm.hook("guard", code=code.format(f"no{TRICKS}way"))
    agent = mm.agent(displayHooks=True, hooks={"preGeneration": [hook]})
    stderr = mm.run(agent, "-p", "go", encoding=None, status=3).stderr.decode()
    assert r"no\x1b[2J" in stderr
    assert not set(stderr) & set("\x1b\x07\r\u202e")


@pytest.mark.parametrize("locale", ["C", "POSIX"])
def test_any_locale_gives_the_same_text(mm, model, locale):
    env = {"LANG": locale, "LC_ALL": locale, "NO_COLOR": "1"}
    agent = mm.agent("café", yolo=True, displayHooks=True, hooks={"preToolCall": [mm.hook("spy")]})
    model.say(call("write", path="été", content="🦀"), call("bash", command="cat été"), to="café")
    model.say("Voilà 🦀", to="café")
    done = mm.run(agent, "-p", "ça va ?", env=env, status=0)
    assert (done.stdout, model.requests[0].last) == ("Voilà 🦀\n", "ça va ?")
    assert model.requests[2].last == "🦀"
    assert "🪝" in done.stderr
    assert "café" in mm.ctl("trace", env=env, status=0).stdout


def test_a_matcher_that_backtracks_on_one_name_stops_that_agent_alone(mm, model):
    hook = mm.hook("guard", matcher="^s__(a|a)+$")
    agent = mm.agent(yolo=True, mcpServers={"s": odd_server()}, hooks={"preToolCall": [hook]})
    model.say("Fine.")
    assert "backtracks without end" in mm.run(agent, "-p", "go", status=2).stderr
    assert mm.run(mm.agent(), "-p", "again", status=0).stdout == "Fine.\n"


def test_the_calling_model_is_told_of_an_answer_that_was_cut_off(mm, model):
    agent = mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}})
    model.say(Answer("The half", cut_off=True), to="expert")
    result = ToolUser(mm, model, agent)("ask_agent", agent="expert", prompt="Why?")
    assert "The half" in result and "cut off" in result


def test_an_mcp_result_with_half_a_character_is_used(mm, model):
    use = ToolUser(mm, model, mm.agent(yolo=True, mcpServers={"s": odd_server()}))
    assert use("s__half") == "🦀 \\ud83e cut \ufffd"


def test_arguments_with_half_a_character_run_nothing(mm, model):
    model.say(Answer(calls=[Call("bash", r'{"command": "touch ran \ud83e"}')]), "Done.")
    mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    assert "not a JSON object" in model.requests[1].last
    assert not (mm.cwd / "ran").exists()


def test_names_that_are_not_utf8_are_named(mm, model):
    odd = os.fsdecode(b"caf\xe9")
    mm.write(f".agents/skills/{odd}/SKILL.md", "---\nname: a\ndescription: b\n---\n")
    (mm.cwd / "link").symlink_to(mm.write(odd, "text"))
    use = ToolUser(mm, model, mm.agent(yolo=True))
    assert "not UTF-8" in use("read", path="link")
    assert "caf?/SKILL.md is left out: its path is not UTF-8" in use.notices


@pytest.mark.parametrize("stream", [False, True])
def test_an_unreadable_mcp_result_over_http_fails_its_call_at_once(mm, model, stream):
    def serve(request):
        asked = request.body
        if "id" not in asked:
            return Raw(status=202)
        reply = {
            "jsonrpc": "2.0",
            "id": asked["id"],
            **answer(asked["method"], asked.get("params")),
        }
        if stream:
            return Raw(sse(reply))
        return Raw(json.dumps(reply).encode(), headers={"Content-Type": "application/json"})

    model.pages["/mcp"] = serve
    agent = mm.agent(yolo=True, mcpServers={"s": {"url": f"{model.origin}/mcp"}})
    use = ToolUser(mm, model, agent)
    assert "error" in use("s__half")
    assert use("s__pid").isdigit()
