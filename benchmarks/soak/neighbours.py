"""How long a session's turns take while other sessions' modules misbehave."""

import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.figures import Figure, check, duration, judged
from benchmarks.work import SMALL_FILTER
from tests.support import wasm_modules

GOAL_SECONDS = 0.02
TURN_EVERY_SECONDS = 0.01
HOOK_TIMEOUT_SECONDS = 1
_FUNCTIONS = 6000
_compilations = itertools.count()


def failing(code, cause, **keys):
    def prepare(daemon):
        agent = _guarded(daemon, code, **keys)

        def misbehave():
            with closing(daemon.connect(agent)) as client:
                _, result = client.prompt(client.open())
            check(f"the module {cause}", cause in result["_meta"]["mm"]["error"], True)

        misbehave()  # compiles it
        return misbehave

    return prepare


def compiling(daemon):
    sums = "(local.set 0 (i32.add (i32.load (local.get 0)) (i32.const 3)))" * 20
    function = f"(func (param i32) {sums})"
    code = wasm_modules.module(extra=function * daemon.lab.sized(_FUNCTIONS, 10))

    def misbehave():
        # A custom section with a new name makes it a module that no cache has.
        section = b"\0\x09\x08%08d" % next(_compilations)
        with closing(daemon.connect(_guarded(daemon, code + section))) as client:
            client.open()

    return misbehave


def _guarded(daemon, code, **keys):
    path = daemon.cwd / f"module{next(daemon.lab.numbers)}.wasm"
    path.write_bytes(code)
    return daemon.agent(hooks={"preGeneration": [{"wasm": path, **keys}]})


_spinning = failing(wasm_modules.SPIN, "timed out", timeout=HOOK_TIMEOUT_SECONDS)
_sleeping = failing(wasm_modules.SLEEP, "timed out", timeout=HOOK_TIMEOUT_SECONDS)
NEIGHBOURS = {
    "Nothing else runs": [],
    "A module spins": [_spinning],
    "Two modules spin": [_spinning] * 2,
    "Four modules sleep": [_sleeping] * 4,
    "A module compiles": [compiling],
    "A module floods": [failing(wasm_modules.flooding(1), "printed more than")],
}


def turn_times(client, seconds):
    """Each counts from when it was due, so that a stall weighs on every turn that it delays."""
    times, began = [], time.perf_counter()
    for number in range(int(seconds / TURN_EVERY_SECONDS)):
        due = began + number * TURN_EVERY_SECONDS
        time.sleep(max(0, due - time.perf_counter()))
        session = client.open()
        answer, _ = client.prompt(session)
        times.append(time.perf_counter() - due)
        check("the answer", answer, "pong")
        client.call("session/close", sessionId=session)
    return times


def beside(misbehaviours, client, seconds):
    over = threading.Event()

    def repeat(misbehave):
        while not over.is_set():
            misbehave()

    with ThreadPoolExecutor(len(misbehaviours) or 1) as pool:
        repeats = pool.map(repeat, misbehaviours)
        try:
            times = turn_times(client, seconds)
        finally:
            over.set()
        list(repeats)  # raises what any of them raised
    return times


def measure(daemon, seconds):
    agents = {
        "no hook": daemon.agent(),
        "own module": daemon.agent(hooks={"preGeneration": [SMALL_FILTER]}),
    }
    clients = {name: daemon.connect(agent, events=True) for name, agent in agents.items()}
    for client in clients.values():
        turn_times(client, daemon.lab.sized(1, 0.05))  # warm-up
    for neighbour, preparations in NEIGHBOURS.items():
        misbehaviours = [prepare(daemon) for prepare in preparations]
        for name, client in clients.items():
            times = beside(misbehaviours, client, seconds)
            p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
            rest = f"median {duration(statistics.median(times))}, worst {duration(max(times))}"
            yield Figure(
                f"{neighbour}; turn with {name}",
                f"p99 {duration(p99)} ({rest})",
                goal=f"under {duration(GOAL_SECONDS)}",
                verdict=judged(p99 < GOAL_SECONDS),
            )
