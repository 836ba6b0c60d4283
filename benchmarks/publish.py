"""Writes a run's figures, chart and circumstances into the docs."""

import os
import platform
import re
import subprocess
from datetime import date
from pathlib import Path

from benchmarks import chart, installs
from mmclient.contract import VERSION

PAGE = installs.ROOT / "docs/explanation/performance.md"
START, END = "<!-- figures: written by `./run bench --publish` -->", "<!-- end of figures -->"


def _table(figures):
    yield "| Work | mm | Beside | Goal |\n|---|---|---|---|"
    for figure in figures:
        verdict = "**missed**" if figure.verdict == "missed" else figure.verdict
        goal = ": ".join(filter(None, (figure.goal, verdict)))
        yield f"| {figure.work} | {figure.mm} | {figure.beside} | {goal} |"
    yield ""


def _other_goals(figures):
    judged = [figure for figure in figures if figure.verdict]
    missed = [figure for figure in judged if figure.verdict != "met"]
    yield (
        f"The same run checked {len(judged)} more goals, which have no peer, "
        f"and met {len(judged) - len(missed)}. `./run bench` prints them all.\n"
    )
    if missed:
        yield from _table(missed)


def _tool_version(*command):
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return "missing"
    return re.search(r"\d[\d.]+", output)[0]


def _circumstances():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = {"mm": VERSION, "Python": platform.python_version(), **installs.VERSIONS}
    versions |= {"Node": _tool_version("node", "--version"), "Go": _tool_version("go", "version")}
    yield (
        f"Measured on {date.today()}: {named[1] if named else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores, {memory / 2**30:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}.\n"
    )
    yield ", ".join(f"{name} {version}" for name, version in versions.items()) + ".\n"


def publish(figures, page=PAGE):
    """The page gets the comparisons with peers, and any other goal that was missed."""
    picture = page.with_suffix(".svg")
    picture.write_text(chart.draw(figures))
    lines = [f"![{chart.TITLE}]({picture.name})\n"]
    lines += _table(figure for figure in figures if figure.bars)
    lines += _other_goals(figure for figure in figures if not figure.bars)
    lines += _circumstances()
    before, rest = page.read_text().split(START)
    page.write_text("\n".join((before + START, "", *lines, END + rest.split(END)[1])))
