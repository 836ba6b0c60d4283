"""The bounds on MCP servers, made small enough to reach."""

import pytest

from tests.support import call, is_running, wait_until
from tests.support.bounds import cap, odd_server, start_with
from tests.support.tool_user import ToolUser


def session(mm, model, *fault, name="agent", **hello):
    agent = mm.agent(name, yolo=True, mcpServers={"s": odd_server(*fault)})
    return ToolUser(mm, model, agent, **hello)


def warm(use):
    return use.client.call("_mm/status")["warm"]["mcpServers"]


def test_an_idle_server_is_stopped_and_started_again_when_called(mm, model):
    start_with(mm, {"tools.mcp.pool.IDLE_SECONDS": 0.1})
    use = session(mm, model)
    pid = int(use("s__pid"))
    wait_until(lambda: not is_running(pid))
    assert warm(use) == []
    assert int(use("s__pid")) != pid


def test_a_call_times_out_and_a_server_at_work_is_not_idle(mm, model):
    start_with(mm, {"tools.mcp.pool.IDLE_SECONDS": 0.5})
    use = ToolUser(mm, model, mm.agent(yolo=True, mcpServers={"s": odd_server(timeout=2000)}))
    assert use("s__hang") == "the call timed out after 2 s"
    assert use("s__pid").isdigit()


@pytest.mark.parametrize(
    ("fault", "bound", "cause"),
    [
        ("mute", "mcp.connection.START_SECONDS", "did not answer within 1 s"),
        ("unlisted", "mcp.tools.LIST_SECONDS", "listed nothing within 1 s"),
    ],
)
def test_a_silent_server_is_left_out(mm, model, fault, bound, cause):
    start_with(mm, {f"tools.{bound}": 1})
    use = session(mm, model, fault)
    assert list(use.request().tools) == ["bash", "read", "write", "edit"]
    assert cause in use.notices


def test_a_list_of_tools_without_end_is_left_out(mm, model):
    cap(mm)
    use = session(mm, model, "vast")
    assert "s__x" not in use.request().tools
    assert "more than 8 MiB of tools" in use.notices


def test_the_longest_idle_server_makes_room(mm, model):
    start_with(mm, {"tools.mcp.pool.MAX_SERVERS": 2})
    users = [session(mm, model, env={"USER": name}) for name in "abc"]
    first, second, _, third = (int(users[index]("s__pid")) for index in (0, 1, 0, 2))
    wait_until(lambda: not is_running(second))
    assert is_running(first) and is_running(third)


def test_a_server_at_work_is_not_stopped_to_make_room(mm, model):
    start_with(mm, {"tools.mcp.pool.MAX_SERVERS": 1})
    busy = session(mm, model, name="busy", env={"USER": "busy"})
    model.say(call("s__hang"), to="busy")
    busy.client.start_prompt(busy.session, "go")
    wait_until((mm.cwd / "hanging").exists)
    use = session(mm, model)
    assert "s__pid" not in use.request().tools
    assert "1 servers are at work already" in use.notices
    assert warm(use) == ["s"]
