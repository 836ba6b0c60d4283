"""The sandbox"""

import json
import shutil
import statistics
import sys
import time

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, Wrong, check, duration, faster, judged, size, under, within
from benchmarks.lab import PIPES, run_command

STEPS = 40
OFF = "`sandbox: false`"


def _srt(lab):
    if not (folder := lab.peer(installs.srt)):
        return None
    tools = folder / "tools/bin"
    env = lab.environment(PATH=f"/usr/bin:/bin:{tools}")
    program = (tools / "node", installs.PROGRAMS / "srt.mjs", folder)
    process = lab.spawn(*program, env=env, cwd=lab.folder(), **PIPES)

    def run():
        print("echo pong", file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            raise Wrong("srt has exited")
        seconds, output = json.loads(line)
        check("the output under srt", output, "pong\n")
        return seconds

    return run


def _codex(lab):
    if not (program := lab.peer(installs.codex)):
        return None
    line = [program, "sandbox", "--", "bash", "-c", "echo pong"]
    return work.command(lab, line, lab.environment(), lab.folder(), requests=0)


def _step(daemon, **keys):
    """What each further `bash` step adds to a turn."""
    short, long = (work.turn(daemon, f"bash-{count}", **keys) for count in (1, 1 + STEPS))
    return lambda: (long() - short()) / STEPS


def step(lab):
    daemon, label = Daemon(lab), "A whole sandboxed `bash` step, with its model request"
    own, off, srt, codex = lab.race(
        _step(daemon), _step(daemon, sandbox=False), _srt(lab), _codex(lab)
    )
    yield within(label, own, OFF, off, 1)
    yield faster(label, own, "one command in srt, as a warm library", srt, 20)
    yield faster(label, own, "one command in `codex sandbox`", codex)


def _in_a_new_project(daemon, script, **keys):
    """The time until the answer starts. No box that an earlier session left can serve there."""
    client = daemon.connect(daemon.agent(script, **keys))

    def run():
        with daemon.lab.expecting(2):
            opening = {"cwd": str(daemon.lab.folder()), "mcpServers": []}
            began = time.perf_counter()
            session = client.call("session/new", **opening)["sessionId"]
            answer, _ = client.prompt(session)
        client.call("session/close", sessionId=session)
        check("the answer", answer, "1 results")
        return client.first_chunk_at - began

    return run


def first_command(lab):
    daemon = Daemon(lab)
    cases = (("bash-1", "answers at once", 0.02), ("late-200", "takes 0.2 s", 0.002))
    for script, model, limit in cases:
        on, off = lab.race(
            _in_a_new_project(daemon, script), _in_a_new_project(daemon, script, sandbox=False)
        )
        label = f"The first command's wait for a new sandbox, if the model {model}"
        yield under(label, max(on - off, 0), limit)


def no_command(lab):
    daemon = Daemon(lab)
    on, off = lab.race(work.turn(daemon), work.turn(daemon, sandbox=False))
    yield within("A new session and a turn that runs no command", on, OFF, off, 1.05)


def hundred_boxes(lab):
    daemon, count = Daemon(lab), lab.sized(100, 5)
    work.turn(daemon, "bash-1", sandbox=False)()
    client = daemon.connect(daemon.agent("bash-5"))
    before = _proportional_memory(daemon)
    with lab.expecting(6 * count):
        began = time.perf_counter()
        sessions = [client.open() for _ in range(count)]
        for session in sessions:
            client.start_prompt(session)
        for _ in sessions:
            client.response()
        seconds = time.perf_counter() - began
    check("the answers", list(map(client.answer_of, sessions)), ["5 results"] * count)
    check("the boxes are still there", len(daemon.family()) > 2 * count, True)
    yield Figure(f"{count} new sandboxed sessions at once, of 5 steps each", duration(seconds))
    each = (_proportional_memory(daemon) - before) / count
    yield under("The memory of one of them, with its warm sandbox", each, 15e6, unit=size)


def _proportional_memory(daemon):
    """The processes of many boxes share most of their pages."""
    return daemon.memory("Pss:", file="smaps_rollup")


def download(lab):
    daemon, megabytes = Daemon(lab), lab.sized(2000, 20)
    program = shutil.copy(installs.PROGRAMS / "download.py", daemon.cwd)
    port = lab.spawn(sys.executable, program, **PIPES).stdout.readline().strip()
    agent = daemon.agent(sandbox={"network": [f"localhost:{port}"]})
    turn = work.turn(daemon)
    (quiet,) = lab.race(turn, rounds=5)
    line = ("sandbox", agent, "--", daemon.bin / "python", program, port, str(megabytes))
    fetch = lab.spawn(daemon.bin / "mmctl", *line, env=daemon.env, cwd=daemon.cwd, **PIPES)
    turns = [turn()]
    while fetch.poll() is None:
        time.sleep(0.01)
        turns.append(turn())
    check("the download's status", fetch.returncode, 0)
    received, seconds = map(float, fetch.stdout.read().split())
    check("the bytes", received, megabytes * 1e6)
    rate = received / seconds
    label = "A download through the proxy, on loopback"
    yield Figure(label, f"{rate / 1e6:,.0f} MB/s", "", "200 MB/s", judged(rate >= 200e6))
    added = max(statistics.median(turns) - quiet, 0)
    yield under("What it adds to another session's turn", added, 0.005)


def _fill(project, packages):
    """A thousand files for each package. Half of the packages are in an ignored node_modules."""
    (project / ".gitignore").write_text("node_modules\n.env\n")
    (project / ".env").write_text("KEY=dummy\n")
    for number in range(packages * 100):
        top = "node_modules" if number % 2 else "src"
        folder = project / top / f"package{number // 200}" / f"module{number}"
        folder.mkdir(parents=True)
        for name in range(10):
            (folder / f"file{name}.js").touch()


def big_project(lab):
    daemon, packages = Daemon(lab), lab.sized(200, 2)
    _fill(daemon.cwd, packages)
    commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm first"
    run_command(["sh", "-ec", commit], daemon.env, daemon.cwd)
    label = f"In a repository of {packages * 1000:,} files"
    on, off = (work.turn(daemon, "bash-1", sandbox=each) for each in (True, False))
    yield Figure(f"{label}: the daemon's first turn with a command", duration(on()))
    own, unconfined, each_step = lab.race(on, off, _step(daemon), rounds=5)
    yield within(f"{label}: a later one", own, OFF, unconfined)
    yield Figure(f"{label}: each further step", duration(each_step))


ROWS = (step, first_command, no_command, hundred_boxes, download, big_project)
