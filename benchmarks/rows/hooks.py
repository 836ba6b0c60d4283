"""Hooks"""

import argparse
import inspect
import json
import shlex
import ssl
import statistics
import tokenize

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, check, duration, faster, judged, under, within

HOOKS = 20
PYTHON_GUARD = {"python": installs.PROGRAMS / "guard.py"}


def beside_node(lab, hook):
    """What one of 20 hooks on an event adds to a turn: this hook, and the one for Node."""
    daemon, script = Daemon(lab), None
    if node := lab.peer(installs.node):
        line = shlex.join([node, str(installs.PROGRAMS / "guard.cjs")])
        script = work.guarded_turn(daemon, {"command": line}, HOOKS)
    bare, own, theirs = lab.race(
        work.turn(daemon, "bash-1"), work.guarded_turn(daemon, hook, HOOKS), script, rounds=8
    )
    return (own - bare) / HOOKS, theirs and (theirs - bare) / HOOKS


def python_hook(lab):
    own, node = beside_node(lab, PYTHON_GUARD)
    yield faster("One `python:` hook, all in", own, "a Node hook", node, 50)


def _masking(daemon, text, outcome):
    """The time that the daemon reports for one run of mm:secrets on a question."""
    client = daemon.connect(daemon.agent(include=["mm:secrets"]))

    def run():
        session = client.open()
        _, result = client.prompt(session, text)
        client.call("session/close", sessionId=session)
        (hook,) = result["_meta"]["mm"]["hooks"]
        check("the outcome", hook["outcome"], outcome)
        return hook["durationMs"] / 1000

    return run


def secrets(lab):
    daemon, length = Daemon(lab), 30_000
    leak = "\nDB_PASS=made-up\nghp_" + "a1B2" * 9 + "\n"
    sources = (inspect.getsource(module) * 2 for module in (argparse, ssl, tokenize))
    texts = [source[: length - len(leak)] + leak for source in sources]
    times = lab.race(*(_masking(daemon, text, "rewrite") for text in texts), rounds=5)
    beside = f"the median of three files: {duration(statistics.median(times))}"
    yield under("`mm:secrets` on 30,000 characters of source code", max(times), 0.003, beside)

    hostile = 'é key=key password=" ://a: sk-eyJ -----BEGIN PRIVATE KEY----- '
    short, long = lab.race(
        *(_masking(daemon, (hostile * size)[:size], "pass") for size in (length, 10 * length)),
        rounds=3,
    )
    yield within("`mm:secrets` on 300,000 hostile characters", long, "a tenth of it", short, 12)


def lone_hook(lab):
    daemon = Daemon(lab)
    guarded = work.guarded_turn(daemon, work.SMALL_GUARD, 1, steps=20)
    own, bare = lab.race(guarded, work.turn(daemon, "bash-20"))
    yield Figure("What a lone wasm hook adds to each of 20 steps", duration((own - bare) / 20))


def many_hooks(lab):
    daemon = Daemon(lab)
    guarded = work.guarded_turn(daemon, work.SMALL_GUARD, 20)
    own, bare = lab.race(guarded, work.turn(daemon, "bash-1"), rounds=5)
    yield within("A turn whose `bash` call passes 20 wasm hooks", own, "no hooks", bare)


def script_hook(lab):
    daemon, event = Daemon(lab), lab.folder() / "event"
    line = shlex.quote(str(installs.PROGRAMS / "guard.sh"))
    event.write_text(json.dumps(work.force_push_case()["input"]))
    shell = ["/bin/sh", "-c", line]
    own, bare, by_hand = lab.race(
        work.guarded_turn(daemon, {"command": line}, 20),
        work.turn(daemon, "bash-1"),
        work.command(lab, shell, daemon.env, daemon.cwd, prints="deny", requests=0, stdin=event),
        rounds=8,
    )
    added = (own - bare) / 20
    beside = f"started by hand: {duration(by_hand)}"
    verdict = judged(added - by_hand < 0.001)
    yield Figure("One script hook, all in", duration(added), beside, "within 1 ms", verdict)


def big_input(lab):
    daemon, question = Daemon(lab), work.prose(1_000_000)
    hooks = {"wasm": work.SMALL_FILTER, "script": {"command": "cat >/dev/null"}}
    bare, *hooked = lab.race(
        work.turn(daemon, question=question),
        *(
            work.turn(daemon, question=question, hooks={"preGeneration": [hook]}, hook_runs=1)
            for hook in hooks.values()
        ),
        rounds=5,
    )
    for kind, seconds in zip(hooks, hooked, strict=True):
        yield within(f"A turn with 1 MB of input for a {kind} hook", seconds, "no hook", bare)


def restart(lab):
    daemon, log = Daemon(lab), "state/mmd.log"
    agent = daemon.agent("bash-1", hooks={"preToolCall": [work.SMALL_GUARD]}, yolo=True)
    ask = work.own_command(daemon, "mm", agent, "-p", "ping", prints="1 results", requests=2)

    def first_turn():
        seconds = ask()
        daemon.stop()
        return seconds, (daemon.home / log).read_text().count("wasm compiled")

    first, compiles = first_turn()
    if not lab.settings.profiler:  # which takes the log away
        check("compiles on an empty cache", compiles, 1)
    daemon.start()
    again, compiles_by_now = first_turn()
    label = "The first `mm -p` with a wasm hook, after a restart"
    beside = f"the very first: {duration(first)}"
    yield Figure(label, duration(again), beside, "no compile", judged(compiles_by_now == compiles))


def hook_test(lab):
    daemon = Daemon(lab)
    cases = [work.force_push_case(f"branch{number}") for number in range(100)]
    agent = daemon.agent(hooks={"preToolCall": [work.SMALL_GUARD]}, hookTests=cases)
    run = work.own_command(daemon, "mmctl", "hook", "test", agent, prints="100 ", requests=0)
    yield under("`mmctl hook test`, 100 wasm cases", *lab.race(run, rounds=7), 0.2)


ROWS = (python_hook, secrets, lone_hook, many_hooks, script_hook, big_input, restart, hook_test)
