"""One daemon's capacity"""

import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, check, duration, judged, size, under, within

PER_CONNECTION = 1000
MODEL_SECONDS = 1
IDLE_SECONDS = 60


def idle(lab):
    daemon, seconds = Daemon(lab), lab.sized(3, 0.1)
    work.turn(daemon)()
    time.sleep(seconds)  # it tidies up once, after its last session
    before = daemon.cpu_seconds()
    time.sleep(seconds)
    used = daemon.cpu_seconds() - before
    label = f"CPU time of an idle daemon, in {seconds} s"
    yield Figure(label, duration(used), goal="none", verdict=judged(used < 0.001))
    yield under("Its memory, with its child processes", daemon.memory(), 70e6, unit=size)


def _open_sessions(lab, count):
    """The memory that each takes, after one turn."""
    daemon = Daemon(lab)
    work.turn(daemon)()
    agent, before = daemon.agent(), daemon.memory()
    with lab.expecting(count):
        for number in range(count):
            if number % PER_CONNECTION == 0:
                client = daemon.connect(agent)
            check("the answer", client.prompt(client.open())[0], "pong")
    check("open sessions", len(client.call("_mm/status")["sessions"]), count)
    return (daemon.memory() - before) / count


def _turns_at_once(daemon, count):
    """Seconds until the last answer, then each turn's CPU time and peak memory."""
    agent, share = daemon.agent("slow"), min(count, PER_CONNECTION)
    clients = [daemon.connect(agent) for _ in range(count // share)]
    cpu, memory, began = daemon.cpu_seconds(), daemon.memory(), time.perf_counter()
    with daemon.lab.expecting(count), ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(lambda client: client.many_turns(share, share), clients))
    seconds = time.perf_counter() - began
    return seconds, (daemon.cpu_seconds() - cpu) / count, (daemon.memory("VmHWM") - memory) / count


def sessions(lab):
    count = lab.sized(10_000, 20)
    each = _open_sessions(lab, count)
    yield Figure(f"{count:,} open sessions, one turn each", f"{size(each)} a session")


def idle_sessions(lab):
    daemon, count, length = Daemon(lab), lab.sized(200, 2), 20
    work.turn(daemon)()
    client, empty = daemon.connect(daemon.agent()), daemon.memory()
    opened, question = [client.open() for _ in range(count)], work.prose(10_000)
    with lab.expecting(count * length):
        for session in opened * length:
            check("the answer", client.prompt(session, question)[0], "pong")
    awake = daemon.memory() - empty
    time.sleep(lab.sized(IDLE_SECONDS + 5, 0))
    asleep = daemon.memory() - empty
    check("the answer", client.prompt(opened[0], "ping")[0], "pong")
    check("the history came back", lab.tally()[1] > length * len(question), True)
    label = f"Memory of {count} open sessions of 200 kB, after {IDLE_SECONDS} idle seconds"
    yield within(label, asleep, "while in use", awake, unit=size)


def turns(lab):
    most_memory = 1
    for count in lab.sized((100, 1000, 4000), [100]):
        daemon = Daemon(lab)
        work.turn(daemon)()
        seconds, cpu, memory = _turns_at_once(daemon, count)
        most_memory = max(most_memory, memory)
        label = f"{count:,} turns started at once, on a server that takes {MODEL_SECONDS} s"
        yield Figure(label, duration(seconds), f"each: {duration(cpu)} of CPU, {size(memory)}")
    ceilings = {
        "one core": MODEL_SECONDS / cpu,
        "descriptors": resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)[0],
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / most_memory,
    }
    first, *rest = (
        f"{name}, near {float(f'{ceilings[name]:.2g}'):,.0f} turns at once"
        for name in sorted(ceilings, key=ceilings.get)
    )
    yield Figure("What runs out first, worked out from these rows", first, "; ".join(rest))


ROWS = (idle, sessions, idle_sessions, turns)
