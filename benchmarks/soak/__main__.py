"""Soak a daemon in mixed work and faults, then time turns beside modules that misbehave."""

import argparse
import os
import platform
import re
import sys
import time

from benchmarks import installs
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, Wrong, duration
from benchmarks.lab import Lab, Settings
from benchmarks.soak import neighbours
from benchmarks.soak.holdings import Holdings, compare
from benchmarks.soak.load import Load

SESSIONS, CLIENTS = 10_000, 50
SECONDS_BESIDE = 10
PAGE = installs.ROOT / "docs/explanation/soak.md"
_FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)


def endurance(lab):
    daemon, sessions = Daemon(lab), lab.sized(SESSIONS, 100)
    load = Load(daemon, lab.sized(CLIENTS, 10))
    seconds, holdings = 0, []
    for count in (sessions // 10, sessions):
        began = time.monotonic()
        load.run_until(count)
        seconds += time.monotonic() - began
        holdings.append(Holdings.at_rest(daemon, load.projects))
    questions = load.faults.total()
    faulty = questions - load.faults["none"]
    yield Figure(
        f"{sessions:,} sessions in {duration(seconds)}",
        f"{questions:,} questions, {faulty:,} with a fault; every outcome as expected",
        goal="no lost or crossed answer",
        verdict="met",
    )
    yield from compare(*holdings)


def isolation(lab):
    yield from neighbours.measure(Daemon(lab), lab.sized(SECONDS_BESIDE, 0.1))


PARTS = {part.__name__: part for part in (endurance, isolation)}


def read_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add("part", nargs="?", choices=PARTS, help="one part alone (default: both)")
    add("--publish", action="store_true", help="rewrite the figures in the docs")
    add("--in-place", action="store_true", help="soak this Python's mm, not a fresh install")
    add("--smoke", action="store_true", help="run briefly, only to see that it works")
    options = parser.parse_args()
    if options.publish and (options.part or options.in_place or options.smoke):
        parser.error("--publish takes a whole, ordinary run")
    return options


def publish(figures):
    lines = [
        f"Measured on {time.strftime('%Y-%m-%d')}: Linux on {platform.machine()}, "
        f"{os.cpu_count()} cores, Python {platform.python_version()}.",
        "",
        "| What | Measured | Goal | Verdict |",
        "|---|---|---|---|",
        *(f"| {each.work} | {each.mm} | {each.goal} | {each.verdict} |" for each in figures),
    ]
    PAGE.write_text(_FIGURES.sub(lambda _: "\n".join(lines) + "\n", PAGE.read_text()))


def main():
    options = read_options()
    programs = {} if options.in_place else {"bin": installs.mm()}
    settings = Settings(smoke=options.smoke, **programs)
    figures = []
    for name in [options.part] if options.part else PARTS:
        try:
            with Lab(name, settings) as lab:
                for figure in PARTS[name](lab):
                    print(f"{figure.verdict:8}{figure.work}: {figure.mm}", flush=True)
                    figures.append(figure)
        except (Wrong, OSError) as error:
            sys.exit(f"{name} failed: {error}")
    if options.publish:
        publish(figures)


if __name__ == "__main__":
    main()
