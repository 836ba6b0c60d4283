"""Hooks"""

import json
import shlex

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, check, duration, judged, under, within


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


ROWS = (lone_hook, many_hooks, script_hook, big_input, restart, hook_test)
