"""Models that mm serves itself."""

import os
import signal
from pathlib import Path

import pytest

from tests.support import Raw, is_running, wait_until
from tests.support.user import files_under
from tests.support.waiting import children

SHELL = "You are a helpful assistant. Use the bash tool to run shell commands."
BRIEF = {"provider": "local", "params": {"max_tokens": 40}}


def loaded(client):
    return client.call("_mm/status")["warm"]["localModels"]


@pytest.mark.parametrize(("content", "cause"), [(b"not a model", "magic"), (None, "x.gguf")])
def test_a_file_that_is_no_model_is_named(mm, content, cause):
    if content:
        mm.write("x.gguf", content)
    done = mm.run(mm.agent(model="local/x.gguf"), "-p", "go")
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_failed_fetch_names_the_cause_and_leaves_no_model(mm, model):
    done = mm.run("--model", "local", "-p", "go", env={"HF_TOKEN": "hf_mine"}, status=1)
    assert "could not fetch the embedded model" in done.stderr
    assert "404" in done.stderr
    assert "Bearer hf_mine" in [lookup.headers["Authorization"] for lookup in model.lookups]
    assert [path for path in files_under(mm.home) if path.suffix == ".gguf"] == []


def test_two_sessions_share_one_fetch_and_the_second_takes_over(mm, model):
    class Endless(dict):
        def get(self, path, default):
            model.closing.wait()
            return Raw(status=404)

    model.pages = Endless()
    client = mm.connect(mm.agent(model="local"), events=True)
    first, second = client.new_session(), client.new_session()
    asked = client.start_prompt(first, "go")
    (fetcher,) = wait_until(lambda: children(mm, "local.fetch"))
    client.start_prompt(second, "go")
    while sum("fetching" in event.get("text", "") for event in client.params_of("_mm/event")) < 2:
        client.receive()
    assert children(mm, "local.fetch") == [fetcher]

    client.notify("session/cancel", sessionId=first)
    assert client.result(asked)["stopReason"] == "cancelled"
    wait_until(lambda: not is_running(fetcher))
    assert wait_until(lambda: children(mm, "local.fetch"))


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_embedded_model_calls_a_tool_and_outlives_a_crash(mm):
    guard = mm.hook("guard", {"action": "deny", "reason": "no pushing"})
    agent = mm.agent(
        model=BRIEF, systemPrompt=SHELL, tools=["bash"], hooks={"preToolCall": [guard]}
    )
    client = mm.connect(agent)
    client.socket.settimeout(None)  # the first run fetches the model
    session = client.new_session()
    assert client.prompt(session, "Run this exact command: git push --force")["answer"]
    assert mm.hook_inputs("guard")[0]["tool"]["input"]["command"] == "git push --force"
    assert loaded(client) == ["granite-4.0-350m"]
    assert "numpy" not in Path(f"/proc/{mm.pid}/maps").read_text()

    (server,) = children(mm, "local.serve")
    os.kill(server, signal.SIGKILL)
    assert client.prompt(session, "Say hello.")["answer"]

    (server,) = children(mm, "local.serve")
    mm.stop_daemon(signal.SIGKILL)
    wait_until(lambda: not is_running(server))


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_a_model_is_unloaded_when_idle_even_under_a_long_home(mm):
    home = mm.root / ("long" * 30)
    mm.home.rename(home)
    mm.env["MM_HOME"] = str(home)
    agent = mm.agent(model=BRIEF, tools=[])
    client = mm.connect(agent, env={"MM_LOCAL_IDLE_SECONDS": 0.1})
    client.socket.settimeout(None)
    assert "Paris" in client.prompt(client.new_session(), "Capital of France?")["answer"]
    wait_until(lambda: not loaded(client) and not children(mm, "local.serve"))
