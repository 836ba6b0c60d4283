"""Callees, MCP servers and the embedded model"""

import os
import shlex
import time

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, Wrong, check, duration, under, within

_DOWNLOAD_VARIABLES = ("HF_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
_MCP_GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


def many_callees(lab):
    daemon = Daemon(lab)
    many, none = lab.race(
        work.turn(daemon, mmConfigs=daemon.callees(50)), work.turn(daemon), rounds=5
    )
    yield within("A new session and one turn, with 50 callees on offer", many, "none", none)


def parallel_relays(lab):
    daemon = Daemon(lab)
    callees = daemon.callees(50, "slow")
    turns = (work.turn(daemon, script, mmConfigs=callees) for script in ("ask-50", "ask-1"))
    many, one = lab.race(*turns, rounds=3)
    yield within("50 parallel relays, to a server that takes 1 s", many, "one relay", one, 1.2)


def acp_relay(lab):
    daemon = Daemon(lab)
    callee = [str(daemon.bin / "python"), str(installs.PROGRAMS / "acp_agent.py")]
    client = daemon.connect(daemon.agent(mmConfigs={"stub": {"command": shlex.join(callee)}}))

    def relayed():
        session, began = client.open(), time.perf_counter()
        result = client.call("_mm/ask", sessionId=session, agent="stub", prompt="ping")
        seconds = time.perf_counter() - began
        check("the answer", (result["answer"], client.answer_of(session)), ("pong", "pong"))
        client.call("session/close", sessionId=session)
        return seconds

    direct = work.turn_of(lab, work.over_stdio(daemon, *callee), "pong", requests=0)
    own, theirs = lab.race(relayed, direct, rounds=8)
    beside = f"the callee's own time: {duration(theirs)}"
    yield under("What a warm relay adds to an ACP callee", own - theirs, 0.002, beside)


def mcp(lab):
    daemon = Daemon(lab)
    server = {"command": daemon.bin / "python", "args": [installs.PROGRAMS / "mcp_server.py"]}
    turns = (work.turn(daemon, script, mcpServers={"stub": server}) for script in ("mcp-20", "say"))
    direct = work.over_stdio(daemon, server["command"], *server["args"], greeting=_MCP_GREETING)
    direct.notify("notifications/initialized")

    def called_directly():
        began = time.perf_counter()
        result = direct.call("tools/call", name="ping", arguments={})
        seconds = time.perf_counter() - began
        check("the result", result["content"][0]["text"], "pong")
        return seconds

    calling, bare, theirs = lab.race(*turns, called_directly, rounds=8)
    beside = f"the server's own time: {duration(theirs)}"
    yield under("What a warm MCP call adds", (calling - bare) / 20 - theirs, 0.003, beside)


def embedded(lab):
    label = "The embedded model's first token, on a second question"
    missing = Figure(label, "", "the model", verdict="missing")
    if not lab.settings.peers:
        yield missing
        return
    variables = {k: v for k, v in os.environ.items() if k.upper().startswith(_DOWNLOAD_VARIABLES)}
    daemon, models = Daemon(lab, **variables), installs.CACHE / "models"
    models.mkdir(parents=True, exist_ok=True)
    (daemon.home / "cache").mkdir(exist_ok=True)
    (daemon.home / "cache/models").symlink_to(models)
    model = {"provider": "local", "params": {"temperature": 0}}
    client = daemon.connect(daemon.agent(model=model), yolo=False)

    def first_token(session, question):
        began = time.perf_counter()
        answer, _ = client.prompt(session, question)
        check("the model answered", bool(answer), True)
        return client.first_chunk_at - began

    def second_question():
        first_token(session := client.open(), "Say hello, in one word.")
        return first_token(session, f"Say the number {next(lab.numbers)}, and nothing else.")

    try:
        first_token(client.open(), "Say hello, in one word.")
    except Wrong as error:
        if "could not fetch" not in str(error):
            raise
        yield missing
    else:
        yield Figure(label, duration(*lab.race(second_question, rounds=3)))


ROWS = (many_callees, parallel_relays, acp_relay, mcp, embedded)
