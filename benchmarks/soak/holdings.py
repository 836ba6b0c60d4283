"""What a daemon holds once it has come to rest."""

import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import Figure, check, judged, size
from mmd.sandbox.parking import PARKED_SECONDS
from tests.support.waiting import processes_in, wait_until

REST_SECONDS = 35
"""Longer than idle connections to a model server, and spare workers, are kept."""
MEMORY_GROWTH = 0.1


@dataclass(frozen=True)
class Holdings:
    own_memory: int
    memory: int
    descriptors: int
    threads: int
    processes: int

    @classmethod
    def at_rest(cls, daemon, projects):
        time.sleep(daemon.lab.sized(REST_SECONDS, PARKED_SECONDS + 1))
        sessions = daemon.home / "state/sandbox/sessions"
        wait_until(lambda: not any(map(os.listdir, sessions.iterdir())))  # sandboxes' folders
        family = daemon.family()
        holdings = cls(
            own_memory=daemon.memory(with_children=False),
            memory=daemon.memory(),
            descriptors=len(list((family[0] / "fd").iterdir())),
            threads=len(list((family[0] / "task").iterdir())),
            processes=len(family),
        )
        with closing(daemon.connect(None)) as client:
            check("the open sessions", client.call("_mm/status")["sessions"], [])
        for project in (daemon.cwd, *projects):
            check("what sessions left running", processes_in(project), [])
        views = set()
        for process in family:
            with suppress(FileNotFoundError):  # a spare worker may just have ended
                views.add((process / "ns/mnt").readlink())
        check("the mounts of sandboxes", views, {Path("/proc/self/ns/mnt").readlink()})
        log = (daemon.home / "state/mmd.log").read_text().splitlines()
        check("trouble in the log", [line for line in log if line.split()[1] != "info"], [])
        return holdings


def compare(early, late):
    for name, field in {"Memory": "own_memory", "Memory, with its children": "memory"}.items():
        before, after = getattr(early, field), getattr(late, field)
        growth, goal = after / before - 1, f"within {MEMORY_GROWTH:.0%}"
        shown = f"{size(before)} → {size(after)} ({growth:+.1%})"
        yield Figure(name, shown, goal=goal, verdict=judged(growth <= MEMORY_GROWTH))
    for field in ("descriptors", "threads", "processes"):
        before, after = getattr(early, field), getattr(late, field)
        verdict = judged(after <= before)
        yield Figure(field.capitalize(), f"{before} → {after}", goal="flat", verdict=verdict)
