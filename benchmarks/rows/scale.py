"""Ten times the usual size"""

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, duration, judged, size

LINEAR = 12
"""Ten times the size may cost this many times as much: ten, and room for noise."""
LEAST_GROWTH = 1e6
"""Memory is taken from the system in steps, so growth below this says nothing."""


def _pair(lab, label, usual, contestant):
    """Each size gets a daemon of its own, so that the peaks of memory are apart."""
    usual = lab.sized(usual, usual // 5)
    daemons, sizes = (Daemon(lab), Daemon(lab)), (usual, usual * 10)
    for daemon in daemons:
        contestant(daemon, 1)()
    before = [daemon.memory("VmHWM") for daemon in daemons]
    short, long = lab.race(*map(contestant, daemons, sizes), rounds=3)
    little, much = (d.memory("VmHWM") - peak for d, peak in zip(daemons, before, strict=True))
    return Figure(
        label.format(f"{sizes[1]:,}"),
        f"{duration(long)}, peak +{size(much)}",
        f"{usual:,}: {duration(short)}, peak +{size(little)} ({long / short:.1f}× the time)",
        f"within {LINEAR}×",
        judged(long <= LINEAR * short and much <= LINEAR * max(little, LEAST_GROWTH)),
    )


def prompt_size(lab):
    def turn(daemon, count):
        return work.turn(daemon, question=work.prose(count))

    yield _pair(lab, "A prompt of {} bytes", 100_000, turn)


def answer_size(lab):
    def turn(daemon, count):
        return work.turn(daemon, f"chunks-{count}")

    yield _pair(lab, "An answer of {} chunks", 5000, turn)


def output_size(lab):
    def turn(daemon, count):
        return work.turn(daemon, f"output-{count}")

    yield _pair(lab, "Tool output of {} bytes", 1_000_000, turn)


def history_size(lab):
    def turn(daemon, count):
        return work.late_turn(daemon, count, work.prose(1000))

    yield _pair(lab, "One turn after {} questions of 1 kB", 50, turn)


def hook_count(lab):
    def turn(daemon, count):
        return work.guarded_turn(daemon, work.SMALL_GUARD, count)

    yield _pair(lab, "{} wasm hooks on an event", 20, turn)


def callee_count(lab):
    def turn(daemon, count):
        return work.turn(daemon, f"ask-{count}", mmConfigs=daemon.callees(count))

    yield _pair(lab, "Relays to {} callees in one reply", 5, turn)


ROWS = (prompt_size, answer_size, output_size, history_size, hook_count, callee_count)
