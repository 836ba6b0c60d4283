"""The terminal"""

import os
import select
import statistics
import termios
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, Wrong, duration, under, within

_PROMPT = b"Ask anything"
_STEERING_PROMPT = b"steer"
_UNUSUAL_LETTERS = [chr(code) for code in range(ord("А"), ord("я"))]
_KEY_INTERVAL_SECONDS = 0.037  # Not a divisor of the time between frames.
_SILENCE_SECONDS = 60


class Window:
    """Interactive `mm` on a pseudo-terminal that draws nothing."""

    def __init__(self, descriptor, process):
        self._descriptor, self._process = descriptor, process

    def see(self, *texts):
        """Read until each has appeared, in this order."""
        seen = b""
        for text in texts:
            while text not in seen:
                if not select.select([self._descriptor], [], [], _SILENCE_SECONDS)[0]:
                    raise Wrong(f"the terminal never showed {text!r}")
                seen = seen[-len(text) :] + os.read(self._descriptor, 1 << 16)
            seen = seen.partition(text)[2]

    def ask(self):
        os.write(self._descriptor, b"ping\r")
        self.see(b"pong", _PROMPT)

    def echo_seconds(self, keys):
        """Type `keys` keys during a turn, one at a time. Return how long each took to appear."""
        os.write(self._descriptor, b"ping\r")
        self.see(_STEERING_PROMPT)
        delays = []
        for key in _UNUSUAL_LETTERS[:keys]:
            self._read_for(_KEY_INTERVAL_SECONDS)
            began = time.perf_counter()
            os.write(self._descriptor, key.encode())
            self.see(key.encode())
            delays.append(time.perf_counter() - began)
        os.write(self._descriptor, b"\x03")
        self.see(b"Cancelled.")  # So the turn was still running at the last key.
        return delays

    def _read_for(self, seconds):
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                os.read(self._descriptor, 1 << 16)

    def cpu_seconds(self):
        return int(Path(f"/proc/{self._process.pid}/schedstat").read_text().split()[0]) / 1e9


@contextmanager
def _window(daemon, agent):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = daemon.env | {"TERM": "xterm-256color"}
    process = daemon.lab.spawn(
        daemon.bin / "mm", agent, env=env, cwd=daemon.cwd, start_new_session=True, **streams
    )
    os.close(theirs)
    try:
        window = Window(ours, process)
        window.see(_PROMPT)
        yield window
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def prompt(lab):
    daemon = Daemon(lab)
    agent = daemon.agent()

    def ready():
        began = time.perf_counter()
        with _window(daemon, agent):
            return time.perf_counter() - began

    yield under("The prompt is ready, warm daemon", *lab.race(ready, rounds=7), 0.2)
    with _window(daemon, agent) as window:

        def ask():
            with lab.expecting(1):
                began = time.perf_counter()
                window.ask()
                return time.perf_counter() - began

        label = "From a question to its answer and the next prompt"
        yield Figure(label, duration(*lab.race(ask, rounds=5)))


def drawing(lab):
    daemon = Daemon(lab)

    def draw(tokens):
        window = lab.enter_context(_window(daemon, daemon.agent(f"drip-{tokens}")))

        def run():
            before = window.cpu_seconds()
            window.ask()
            return window.cpu_seconds() - before

        return run

    tokens = lab.sized(20_000, 200)
    long, short = lab.race(draw(tokens), draw(tokens // 10), rounds=2)
    label = f"CPU time to draw {tokens:,} tokens of Markdown"
    yield within(label, long, f"{tokens // 10:,} tokens", short, 12)


def echo(lab):
    daemon = Daemon(lab)
    loads = {
        "an answer streams at 10,000 tokens a second": "drip-100000",
        "a command floods": f"output-{10**12}",
    }
    for label, script in loads.items():
        with _window(daemon, daemon.agent(script, yolo=True)) as window:
            delays = sorted(window.echo_seconds(lab.sized(60, 5)))
        median = f"median: {duration(statistics.median(delays))}"
        slow = delays[len(delays) * 95 // 100]
        yield under(f"A key is echoed while {label}, 95th percentile", slow, 0.02, median)


ROWS = (prompt, drawing, echo)
