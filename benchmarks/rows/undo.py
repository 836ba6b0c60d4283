"""Undo"""

import shutil
import subprocess
import time

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, check, duration, under, within

FILES = 50_000
_FILES_IN_A_FOLDER = 100
_FOLDERS_IN_A_PACKAGE = 20


def _fill(daemon, count):
    """Make the daemon's folder a git repository, packed as a clone is."""
    for number in range(count):
        package, module = divmod(number // _FILES_IN_A_FOLDER, _FOLDERS_IN_A_PACKAGE)
        folder = daemon.cwd / f"package{package}" / f"module{module}"
        if not number % _FILES_IN_A_FOLDER:
            folder.mkdir(parents=True)
        (folder / f"file{number}.py").write_text(f"# {number}\n{work.prose(2000)}")
    time.sleep(0.02)  # git does not trust a file that is as new as its index
    settings = ("user.name=Test", "user.email=test@example.org", "core.bigFileThreshold=1")
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for step in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], cwd=daemon.cwd, env=daemon.env, check=True)


def _changing(daemon, files, *, save=True, then="session/close"):
    """A question that changes some files. Deleting its session makes the next one a first."""
    client = daemon.connect(daemon.agent(f"change-{files}"), save=save)

    def run():
        began = time.perf_counter()
        session = client.open()
        answer, _ = client.prompt(session)
        seconds = time.perf_counter() - began
        check("the answer", answer, "1 results")
        if save:
            check("the files recorded", client.call("_mm/diff", sessionId=session)["count"], files)
        client.call(then, sessionId=session)
        return seconds

    return run


def large_project(lab):
    count, rounds = lab.sized(FILES, 300), 5
    place = f"in a git repository of {count:,} files"
    if not shutil.which("git"):
        yield Figure(f"Undo {place}", "", "git", verdict="missing")
        return
    daemon = Daemon(lab)
    _fill(daemon, count)
    unrecorded = _changing(daemon, 1, save=False)
    for when, then in (("the first time", "session/delete"), ("later", "session/close")):
        own, bare = lab.race(_changing(daemon, 1, then=then), unrecorded, rounds=rounds)
        label = f"What recording adds to a question that changes one file {place}, {when}"
        yield under(label, max(own - bare, 0), 0.1, f"with `--no-save`: {duration(bare)}")

    plain, bare = work.turn(daemon, "slow"), work.turn(daemon, "slow", hello={"save": False})
    own, bare = lab.race(plain, bare, rounds=rounds)
    yield within("A question there that calls no tool", own, "with `--no-save`", bare, 1.01)

    _changing(daemon, 100)()
    undo = work.own_command(daemon, "mmctl", "undo", prints="100 files", requests=0)

    def undo_and_redo():
        seconds = undo()
        daemon.run("mmctl", "redo")
        return seconds

    yield under("`mmctl undo` of 100 files there", *lab.race(undo_and_redo, rounds=rounds), 0.3)


ROWS = (large_project,)
