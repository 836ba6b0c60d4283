"""mm against the protocol's reference server, over each transport."""

import json
import os
import signal

import pytest

from tests.support import is_running, wait_until
from tests.support.reference_mcp_server import install
from tests.support.servers import free_port
from tests.support.tool_user import ToolUser

# The server listens on every address. This keeps it to the loopback.
LOOPBACK_ONLY = """
    const { Server } = require("net");
    const listen = Server.prototype.listen;
    Server.prototype.listen = function (port, ready) {
      return listen.call(this, Number(port), "127.0.0.1", ready);
    };
"""


@pytest.fixture(scope="module")
def script():
    return install()


def session(mm, model, server):
    return ToolUser(mm, model, mm.agent(yolo=True, tools=[], mcpServers={"all": server}))


def serve(mm, script, transport, port):
    preload = mm.write(mm.root / "loopback.cjs", LOOPBACK_ONLY)
    process = mm.spawn("node", "--require", preload, script, transport, env={"PORT": port})
    next(line for line in process.stderr if f"port {port}" in line)
    return process


def check_everything(use, model):
    request = use.request()
    assert {"all__echo", "all__get-sum", "all__get-tiny-image"} <= set(request.tools)
    assert "The MCP server all says this about its tools:\n# Everything Server" in request.system
    assert use("all__echo", message="héllo") == "Echo: héllo"
    assert "is 5" in use("all__get-sum", a=2, b=3)
    assert "the tool reported an error" in use("all__get-sum", a="two")
    assert "temperature" in json.loads(use("all__get-structured-content", location="Chicago"))
    assert "[resource: " in use("all__get-resource-links", count=1)
    use("all__get-tiny-image")
    assert "data:image/png;base64," in json.dumps(model.requests[-1].body)


def test_stdio_with_a_restart(mm, model, script):
    line = f'echo $$ > ../pid; exec node "{script}" stdio'
    use = session(mm, model, {"type": "stdio", "command": "sh", "args": ["-c", line]})
    check_everything(use, model)
    pid = int(mm.read("../pid"))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))
    wait_until(lambda: not use.client.call("_mm/status")["warm"]["mcpServers"])
    assert use("all__echo", message="again") == "Echo: again"


@pytest.mark.parametrize(
    ("kind", "transport", "path"), [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")]
)
def test_http_with_a_restart(mm, model, script, kind, transport, path):
    port = free_port()
    process = serve(mm, script, transport, port)
    entry = {"type": kind, "url": f"http://127.0.0.1:{port}/{path}"}
    use = session(mm, model, entry)
    check_everything(use, model)

    def restart():
        process.kill()
        process.wait()
        return serve(mm, script, transport, port)

    process = restart()
    assert use("all__echo", message="again") == "Echo: again"
    process = restart()
    assert "all__echo" in session(mm, model, entry).request().tools
    assert not use.notices
