"""Beside other runtimes"""

import shutil
import time

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, faster, within
from benchmarks.rows.hooks import beside_node


def oneshot(lab):
    daemon = Daemon(lab)
    own, python, claude, aichat = lab.race(
        work.own_command(daemon, "mm", daemon.agent(), "-p", "ping"),
        work.own_command(daemon, "python", "-c", "pass", prints="", requests=0),
        work.claude_code(lab),
        work.aichat(lab),
        rounds=20,
    )
    yield faster("`mm -p`, warm daemon", own, "Claude Code", claude, 10)
    yield within("`mm -p`, warm daemon", own, "`python -c pass`", python, 1.5)
    yield faster("`mm -p`, warm daemon", own, "aichat", aichat)


def _beside_openai_agents(lab, label, factor, script, contestant, rounds=15):
    own, theirs = lab.race(contestant, work.openai_agents(lab, script), rounds=rounds)
    return faster(label, own, "openai-agents", theirs, factor)


def turn(lab):
    label = "A new session and one turn, on the socket"
    yield _beside_openai_agents(lab, label, 3, "say", work.turn(Daemon(lab)))


def relay(lab):
    daemon = Daemon(lab)
    hooks = {"preAsk": [work.SMALL_FILTER], "postAsk": [work.SMALL_FILTER]}
    own = work.turn(daemon, "ask-1", mmConfigs=daemon.callees(1), hooks=hooks, hook_runs=2)
    label = "A relay of three requests; mm alone runs two wasm hooks"
    yield _beside_openai_agents(lab, label, 4, "ask-1", own)


def bash(lab):
    daemon, label = Daemon(lab), "20 `bash` steps in a new session; mm alone has a sandbox and undo"
    shell = [shutil.which("bash"), "--norc", "-c", "echo pong"]
    start = work.command(lab, shell, daemon.env, daemon.cwd, requests=0)
    own, theirs, floor = lab.race(
        work.turn(daemon, "bash-20"), work.openai_agents(lab, "bash-20"), start
    )
    yield faster(label, own, "openai-agents", theirs, 3)
    yield within(label, own, "the floor, 20 bare starts of bash", 20 * floor)


def stream(lab):
    own = work.turn(Daemon(lab), "chunks-5000")
    yield _beside_openai_agents(lab, "5,000 streamed chunks", 30, "chunks-5000", own, rounds=7)


def concurrent(lab):
    daemon = Daemon(lab)
    client, count = daemon.connect(daemon.agent()), lab.sized(500, 100)

    def many_turns():
        with lab.expecting(count):
            began = time.perf_counter()
            client.many_turns(count, at_once=100)
            return time.perf_counter() - began

    own, theirs = lab.race(many_turns, work.openai_agents(lab, "say", count, 100), rounds=3)
    yield faster(f"{count} turns, 100 at once", own, "openai-agents", theirs, 8)


def wasm_hook(lab):
    own, node = beside_node(lab, work.SMALL_GUARD)
    yield faster("One small wasm hook, all in", own, "a Node hook", node, 100)


def go_hook(lab):
    label = "One hook built with standard Go, all in"
    if module := lab.peer(installs.go_guard):
        own, node = beside_node(lab, {"wasm": module})
        yield faster(label, own, "a Node hook", node, 30)
    else:
        yield Figure(label, "", "Go", verdict="missing")


ROWS = (oneshot, turn, relay, bash, stream, concurrent, wasm_hook, go_hook)
