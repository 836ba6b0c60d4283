"""What a row reports, and how it is held against its goal."""

from dataclasses import dataclass


class Wrong(Exception):
    """A run did not do its work, so its time means nothing."""


def check(what, got, wanted):
    if got != wanted:
        raise Wrong(f"{what}: wanted {wanted!r:.200}, got {got!r:.200}")


@dataclass(frozen=True)
class Figure:
    work: str
    mm: str
    beside: str = ""
    goal: str = ""
    verdict: str = ""
    """met, missed, missing (a peer or a toolchain), failed, or nothing when there is no goal."""
    bars: tuple[float, str, float] | None = None
    """For the chart: mm's seconds, the peer's name and its seconds."""


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def size(count):
    return f"{count / 1e3:.3g} kB" if abs(count) < 999_500 else f"{count / 1e6:.3g} MB"


def comparison(own, theirs):
    return f"{theirs / own:.1f}× faster" if theirs >= own else f"{own / theirs:.1f}× slower"


def judged(met):
    return "met" if met else "missed"


def faster(work, own, peer, theirs, factor=None):
    """`theirs` is None for a peer that is missing."""
    goal = f"{factor}× faster" if factor else ""
    if theirs is None:
        return Figure(work, duration(own), peer, goal, "missing")
    beside = f"{peer}: {duration(theirs)} (mm is {comparison(own, theirs)})"
    verdict = judged(0 < own * factor <= theirs) if factor else ""
    return Figure(work, duration(own), beside, goal, verdict, (own, peer, theirs))


def within(work, own, other, theirs, factor=None, unit=duration):
    beside = f"{other}: {unit(theirs)} ({own / theirs:.2f}×)"
    if not factor:
        return Figure(work, unit(own), beside)
    return Figure(work, unit(own), beside, f"within {factor}×", judged(own <= theirs * factor))


def under(work, own, limit, beside="", unit=duration):
    return Figure(work, unit(own), beside, f"under {unit(limit)}", judged(own < limit))
