"""Time mm beside its peers, and against its own goals."""

import argparse
import sys
from pathlib import Path

from benchmarks import installs
from benchmarks.figures import Figure, Wrong
from benchmarks.lab import Lab, Settings
from benchmarks.publish import publish
from benchmarks.rows import GROUPS


def read_options():
    listing = (
        f"  {name:11}{' '.join(row.__name__ for row in group.ROWS)}"
        for name, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(("groups and their rows:", *listing)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a row or a group (default: all)")
    add("--publish", action="store_true", help="rewrite the figures and the chart in the docs")
    add("--no-peers", action="store_true", help="leave out peers, toolchains and the real model")
    add("--in-place", action="store_true", help="time this Python's mm, not a fresh install")
    add("--smoke", action="store_true", help="run each row briefly, only to see that it works")
    add("--profile", choices=("cprofile", "py-spy"), help="profile each daemon of the rows")
    add("--profiles", type=Path, default=Path(), metavar="FOLDER", help="where profiles go")
    options = parser.parse_args()
    known = {*GROUPS, *(row.__name__ for group in GROUPS.values() for row in group.ROWS)}
    if unknown := set(options.names) - known:
        parser.error(f"no such row or group: {', '.join(sorted(unknown))}; see --help")
    partial = options.names or options.no_peers or options.in_place or options.smoke
    if options.publish and (partial or options.profile):
        parser.error("--publish takes a whole, ordinary run")
    return options


def figures_of(row, settings):
    try:
        with Lab(row.__name__, settings) as lab:
            yield from row(lab)
    except (Wrong, OSError) as error:
        yield Figure(row.__name__, str(error), verdict="failed")


def show(row, figure):
    parts = (figure.mm, figure.beside, figure.goal and f"goal: {figure.goal}")
    line = f"{figure.verdict:8}{row.__name__:16}{figure.work}: {'; '.join(filter(None, parts))}"
    print(line.replace("`", ""), flush=True)


def main():
    options = read_options()
    options.profiles.mkdir(parents=True, exist_ok=True)
    settings = Settings(
        bin=Settings.bin if options.in_place else installs.mm(),
        peers=not options.no_peers,
        smoke=options.smoke,
        profiler=options.profile,
        profiles=options.profiles.resolve(),
    )
    figures = []
    for name, group in GROUPS.items():
        for row in group.ROWS:
            if not options.names or {name, row.__name__} & set(options.names):
                for figure in figures_of(row, settings):
                    show(row, figure)
                    figures.append(figure)
    if any(figure.verdict == "failed" for figure in figures):
        sys.exit("A row failed its checks.")
    if options.publish:
        publish(figures)


main()
