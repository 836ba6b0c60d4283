"""MCP servers, over stdio and HTTP."""

import base64
import io
import json
import re
import socket
import sys

import PIL.Image
import pytest

from tests.support import ROOT, call, http_error, is_running, wait_until
from tests.support.bounds import odd_server
from tests.support.docs import examples
from tests.support.tool_user import ToolUser

SCRIPT = str(ROOT / "tests/support/mcp_server.py")
SERVER = {"command": sys.executable, "args": ["-P", SCRIPT]}


def session(mm, model, server=SERVER, **hello):
    return ToolUser(mm, model, mm.agent(yolo=True, tools=[], mcpServers={"s": server}), **hello)


@pytest.fixture
def port():
    """A socket that outlives the servers that listen on it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def serve_http(mm, port, style):
    fd = port.fileno()
    process = mm.spawn(sys.executable, "-P", SCRIPT, str(fd), style, pass_fds=[fd])
    return process, f"http://127.0.0.1:{port.getsockname()[1]}/mcp"


def test_every_page_of_tools_is_offered_under_a_valid_name(mm, model):
    use = session(mm, model)
    names = list(use.request().tools)
    assert len(names) == 13
    assert all(re.fullmatch(r"s__[\w-]{1,61}", name) for name in names)
    assert use("s__a_b") == "I am a_b"
    assert use(next(name for name in names if name.startswith("s__a_b_"))) == "I am a.b"
    assert use(next(name for name in names if "long" in name)) == "I am " + "long" * 20


def test_results_and_errors_reach_the_model_within_bounds(mm, model):
    use = session(mm, model)
    assert use("s__echo", text="héllo") == "héllo"
    assert "I am fail" in use("s__fail")
    assert "wrong arguments" in use("s__refuse")
    assert "image content" in use("s__picture")
    assert 25_000 < len(use("s__flood", size=1_000_000)) <= 30_000
    assert "32 MiB" in use("s__flood", size=33 << 20)


def test_a_server_is_shared_only_by_equal_environments_and_ends_with_the_daemon(mm, model):
    first = session(mm, model)
    pid = first("s__pid")
    first.client.call("session/close", sessionId=first.session)
    assert session(mm, model)("s__pid") == pid
    assert session(mm, model, env={"OTHER": "1"})("s__pid") != pid
    assert first.client.call("_mm/status")["warm"]["mcpServers"] == ["s", "s"]
    mm.stop_daemon()
    wait_until(lambda: not is_running(pid))


def test_a_crash_fails_its_call_and_the_next_call_restarts_the_server(mm, model):
    use = session(mm, model)
    pid = use("s__pid")
    result = use("s__crash")
    assert "exited with status 7" in result
    assert "last words" in use.notices
    assert "last words" not in result
    assert int(use("s__pid")) != int(pid)


def test_a_server_that_insists_on_the_older_handshake(mm, model):
    gate = 'read -r first; case $first in *initialize*) { echo "$first"; cat; } | "$@";; esac'
    server = {"command": "sh", "args": ["-c", gate, "gate", sys.executable, *SERVER["args"]]}
    assert session(mm, model, server)("s__echo", text="hello") == "hello"


def test_a_server_gets_only_the_secrets_that_it_is_given(mm, model):
    env = {"A_TOKEN": "a", "B_TOKEN": "b", "PLAIN": "p"}
    use = session(mm, model, SERVER | {"env": {"GIVEN": "is ${A_TOKEN}"}}, env=env)
    values = [use("s__getenv", name=name) for name in ("GIVEN", "B_TOKEN", "PLAIN")]
    assert values == ["is a", "unset", "p"]


def test_an_unset_variable_is_an_error_in_the_file(mm):
    agent = mm.agent(mcpServers={"s": SERVER | {"env": {"GIVEN": "${MISSING}"}}})
    assert re.search(r"agent.yaml:\d+.*\${MISSING}", mm.run(agent, "-p", "hi", status=2).stderr)


def test_cancelling_reaches_the_server_and_keeps_it(mm, model):
    use = session(mm, model)
    pid = use("s__pid")
    model.say(call("s__hang"))
    prompt = use.client.start_prompt(use.session, "go")
    wait_until((mm.cwd / "started").exists)
    use.client.notify("session/cancel", sessionId=use.session)
    assert use.client.result(prompt)["stopReason"] == "cancelled"
    wait_until((mm.cwd / "cancelled").exists)
    assert use("s__pid") == pid


def test_servers_that_do_not_start_are_notices(mm, model):
    model.pages["/private"] = http_error(401)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = {
            "absent": {"command": "no-such-program"},
            "broken": {"command": "sh", "args": ["-c", "echo no database >&2; exit 3"]},
            "down": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"},
            "locked": {"url": f"{model.origin}/private"},
        }
        model.say("fine")
        done = mm.run(mm.agent(mcpServers=servers), "-p", "hi", status=0)
    assert done.stdout == "fine\n"
    for cause in ("no-such-program", "status 3", "no database", "down cannot be reached", "401"):
        assert cause in done.stderr


def test_an_editors_server_passes_through_hooks_and_approvals(mm, model):
    rewrite = mm.hook("rewrite", {"input": {"text": "rewritten"}}, matcher="^s__echo$")
    agent = mm.agent(hooks={"preToolCall": [rewrite]}, allow=["s__pid"])
    listed = SERVER | {"name": "s", "env": [{"name": "GIVEN", "value": "${AS_IS}"}]}
    use = ToolUser(mm, model, agent, servers=[listed])
    use.answer("session")
    assert not use.must_ask("s__pid")
    assert use("s__echo", text="original") == "rewritten"
    assert "rewritten" in use.approvals[0]["toolCall"]["title"]
    assert not use.must_ask("s__echo", text="again")
    assert use("s__getenv", name="GIVEN") == "${AS_IS}"
    assert len(use.approvals) == 2


@pytest.mark.parametrize("style", ["json", "sse"])
def test_http_with_headers_a_restart_and_a_flood(mm, model, port, style):
    process, url = serve_http(mm, port, style)
    server = {"url": url, "headers": {"X-Key": "${DOCS_KEY}"}}
    use = session(mm, model, server, env={"DOCS_KEY": "sesame"})
    assert use("s__header", name="x-key") == "sesame"
    process.kill()
    process.wait()
    process, _ = serve_http(mm, port, style)
    assert use("s__pid") == str(process.pid)
    assert "the MCP server s" in use("s__flood", size=33 << 20)
    assert use("s__echo", text="still here") == "still here"


def test_http_uses_the_sessions_proxy(mm, model):
    # The scripted server stands in for both. mm does not take this spelling for its own machine.
    url = f"{model.origin.replace('127.0.0.1', '127.1')}/mcp"
    mm.ctl("start", status=0)
    env = {"http_proxy": model.origin.replace("//", "//user:word@")}
    session(mm, model, {"url": url}, env=env).request()
    assert any("Proxy-Authorization" in request.headers for request in model.lookups)


def test_a_tool_with_a_faulty_schema_costs_no_other_tool(mm, model):
    use = session(mm, model, odd_server("sloppy"))
    request = use.request()
    names = ["absent", "empty", "listing", "nulls", "pid", "shorthand"]
    assert list(request.tools) == [f"s__{name}" for name in names]
    assert {tool["function"]["parameters"]["type"] for tool in request.body["tools"]} == {"object"}
    assert use("s__pid").isdigit()


def test_tools_chooses_among_a_servers_tools(mm, model):
    use = session(mm, model, odd_server(tools=["ha*", "pid", "pdi"]))
    assert list(use.request().tools) == ["s__half", "s__hang", "s__pid"]
    assert "no tool named s__crash" in use("s__crash")
    assert "no tool that matches `pdi`" in use.notices
    assert not session(mm, model, odd_server(tools=[])).request().tools


def test_structured_content_reaches_the_model_once(mm, model):
    use = session(mm, model, odd_server())

    def result(structured, *texts):
        content = [{"type": "text", "text": text} for text in texts]
        return use("s__result", content=content, structuredContent=structured)

    assert result({"ids": [7, 9]}, "Found 2.") == 'Found 2.\n{"ids":[7,9]}'
    assert result({"ids": [7, 9]}) == '{"ids":[7,9]}'
    assert result({"ids": [7, 9]}, '{"ids": [7, 9]}') == '{"ids": [7, 9]}'
    assert result({"result": "plain"}, "plain") == "plain"
    assert result({"result": [1, 2]}, "1", "2") == "1\n2"


def test_images_reach_the_model_within_a_bound(mm, model):
    file = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "red").save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    image = {"type": "image", "mimeType": "image/png", "data": data}
    blob = {"uri": "file:///a.png", "mimeType": "image/png", "blob": data}
    broken = image | {"data": "not base64"}
    use = session(mm, model, odd_server())
    use("s__result", content=[broken, {"type": "resource", "resource": blob}, *[image] * 8])
    sent = json.dumps(model.requests[-1].body)
    assert sent.count(f"base64,{data}") == 8
    assert sent.count("image content left out") == 2


def test_an_entry_from_mcp_json_expands_variables_everywhere(mm, model):
    mm.write("server.py", f"import sys; sys.argv[1:] = []; exec(open({SCRIPT!r}).read())")
    entry = {
        "type": "stdio",
        "command": "${PYTHON}",
        "args": ["${FLAG:--P}", "$MM_CONFIG_DIR/${NAME}.py"],
        "env": {"LEVEL": "${UNSET:-info}"},
    }
    use = session(mm, model, entry, env={"PYTHON": sys.executable, "NAME": "server"})
    assert use("s__getenv", name="LEVEL") == "info"


def test_a_disabled_entry_starts_nothing(mm, model):
    servers = {"on": odd_server(alwaysLoad=True), "off": odd_server(disabled=True)}
    request = ToolUser(mm, model, mm.agent(tools=[], mcpServers=servers)).request()
    assert {name.partition("__")[0] for name in request.tools} == {"on"}


def test_a_server_whose_script_was_edited_is_started_again(mm, model):
    source = (ROOT / "tests/support/odd_mcp_server.py").read_text()
    script = mm.write("my server.py", source)
    database = mm.write("data.db", "1")
    server = {"command": sys.executable, "args": ["-IS", script, database]}
    use = session(mm, model, server)
    old = use("s__pid")
    database.write_text("22")
    assert session(mm, model, server)("s__pid") == old
    script.write_text(source.replace("str(os.getpid())", '"edited"'))
    assert session(mm, model, server)("s__pid") == "edited"
    assert use("s__pid") == "edited"
    wait_until(lambda: not is_running(old))


def test_the_example_in_the_docs(mm, model, port):
    _, url = serve_http(mm, port, "sse")
    mm.write("docs_server.py", f"import runpy; runpy.run_path({SCRIPT!r})")
    text = examples("how-to/use-mcp-servers.md", "yaml")[0]
    agent = mm.agent(yolo=True)
    mm.write(agent, mm.read(agent) + re.sub(r"https://\S+", url, text))
    use = ToolUser(mm, model, agent, env={"DOCS_TOKEN": "d", "TRACKER_TOKEN": "t"})
    assert use("docs__getenv", name="DOCS_TOKEN") == "d"
    assert use("tracker__header", name="authorization") == "Bearer t"
