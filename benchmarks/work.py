"""Contestants for a race. Each does its work once, checks it, and returns the seconds taken."""

import json
import socket
import statistics
import time

from benchmarks import installs
from benchmarks.client import Client
from benchmarks.figures import Wrong, check
from benchmarks.lab import PIPES, run_command

SMALL_GUARD = {"wasm": installs.ROOT / "demos/wasm-hooks/hooks/bash_guard.wasm"}
SMALL_FILTER = {"wasm": installs.ROOT / "demos/wasm-hooks/hooks/secret_filter.wasm"}


def prose(length):
    line = 'A line of "ordinary" text, as a log or a source file has.\n'
    return (line * (length // len(line) + 1))[:length]


def outcome_of(script):
    """The answer that a script of the model server ends in, and the requests that it takes."""
    kind, _, digits = script.partition("-")
    count = int(digits or 0)
    return {
        "chunks": ("word " * count, 1),
        "bash": (f"{count} results", count + 1),
        "output": ("1 results", 2),
        "ask": (f"{count} results", count + 2),
        "mcp": (f"{count} results", 2),
    }.get(kind, ("pong", 1))


def turn(daemon, script="say", *, question="ping", hook_runs=0, hello=None, **keys):
    """A new session and one turn on the socket, streamed. `keys` go in the agent file."""
    agent = daemon.agent(script, **keys)
    client = daemon.connect(agent, **hello or {})
    if hook_runs:  # compile now, or the notice of it would be streamed with the answer
        check("the agent file is valid", client.call("_mm/check", file=agent)["ok"], True)
    return turn_of(daemon.lab, client, *outcome_of(script), question, hook_runs)


def turn_of(lab, client, answer, requests, question="ping", hook_runs=0):
    def run():
        with lab.expecting(requests):
            began = time.perf_counter()
            session = client.open()
            streamed, result = client.prompt(session, question)
            seconds = time.perf_counter() - began
        client.call("session/close", sessionId=session)
        check("the answer", streamed, answer)
        if requests:
            check("the question reached the model", lab.tally()[1] > len(question), True)
        if hook_runs:
            outcomes = [hook["outcome"] for hook in result["_meta"]["mm"]["hooks"]]
            check("the hooks' outcomes", outcomes, ["pass"] * hook_runs)
        return seconds

    return run


def late_turn(daemon, number, question="ping", hello=None):
    """The middle time of the five turns around turn `number` of a conversation."""
    client = daemon.connect(daemon.agent(), **hello or {})

    def run():
        session, times = client.open(), []
        with daemon.lab.expecting(number + 2):
            for _ in range(number + 2):
                began = time.perf_counter()
                answer, _ = client.prompt(session, question)
                times.append(time.perf_counter() - began)
                check("the answer", answer, "pong")
        check("the history was sent", daemon.lab.tally()[1] > number * len(question), True)
        client.call("session/close", sessionId=session)
        return statistics.median(times[-5:])

    return run


def guarded_turn(daemon, hook, count, steps=1):
    """A turn of `steps` bash calls, each put to `count` copies of a hook against force-pushes."""
    hooks = {"preToolCall": [hook | {"name": f"guard{number}"} for number in range(count)]}
    proof = daemon.agent(hooks={"preToolCall": [hook]}, hookTests=[force_push_case()])
    (case,) = daemon.connect(None).call("_mm/hook_test", file=proof)["cases"]
    check("the guard refuses a force-push", case["passed"], True)
    return turn(daemon, f"bash-{steps}", hooks=hooks, hook_runs=count * steps)


def force_push_case(branch="main"):
    tool = {"name": "bash", "input": {"command": f"git push --force origin {branch}"}}
    return {"event": "preToolCall", "input": {"tool": tool}, "expect": {"outcome": "deny"}}


def command(lab, arguments, env, cwd, *, prints="pong\n", requests=1, **options):
    """A whole process. `prints` is a part of its output."""

    def run():
        with lab.expecting(requests):
            seconds, output = run_command(arguments, env, cwd, **options)
        if prints not in output:
            raise Wrong(f"{arguments}: wanted {prints!r} in {output!r:.200}")
        return seconds

    return run


def own_command(daemon, program, *arguments, **options):
    arguments = [daemon.bin / program, *arguments]
    return command(daemon.lab, arguments, daemon.env, daemon.cwd, **options)


def over_stdio(daemon, *arguments, greeting=None):
    """A client of an ACP agent, or with a `greeting` of another server, in a child process."""
    ours, theirs = socket.socketpair()
    with theirs:
        daemon.lab.spawn(*arguments, env=daemon.env, cwd=daemon.cwd, stdin=theirs, stdout=theirs)
    client = Client(ours, daemon.cwd)
    daemon.lab.callback(client.close)
    client.call("initialize", **greeting or {"protocolVersion": 1, "clientCapabilities": {}})
    return client


def openai_agents(lab, script, turns=1, at_once=1):
    if not (python := lab.peer(installs.openai_agents)):
        return None
    env = lab.environment(OPENAI_BASE_URL=f"{lab.origin}/v1", OPENAI_API_KEY="dummy")
    program = installs.PROGRAMS / "openai_agents.py"
    process = lab.spawn(python, "-P", program, env=env, cwd=lab.folder(), **PIPES)
    answer, requests = outcome_of(script)

    def run():
        with lab.expecting(requests * turns):
            print(script, turns, at_once, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise Wrong("openai-agents has exited")
        seconds, answers = json.loads(line)
        check("the answers of openai-agents", answers, [answer] * turns)
        return seconds

    return run


def claude_code(lab):
    if not (program := lab.peer(installs.claude_code)):
        return None
    env = lab.environment(
        ANTHROPIC_BASE_URL=lab.origin,
        ANTHROPIC_API_KEY="dummy",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        DISABLE_TELEMETRY="1",
        DISABLE_ERROR_REPORTING="1",
        DISABLE_AUTOUPDATER="1",
    )
    return command(lab, [program, "--bare", "-p", "ping"], env, lab.folder())


def aichat(lab, origin=None, **variables):
    if not (program := lab.peer(installs.aichat)):
        return None
    folder = lab.folder()
    address = f"{origin or lab.origin}/v1"
    server = {"type": "openai-compatible", "name": "scripted", "api_base": address}
    server |= {"api_key": "dummy", "models": [{"name": "say"}]}
    (folder / "config.yaml").write_text(json.dumps({"model": "scripted:say", "clients": [server]}))
    env = lab.environment(AICHAT_CONFIG_DIR=str(folder), **variables)
    return command(lab, [program, "ping"], env, lab.folder(), prints="pong")
