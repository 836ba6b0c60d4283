"""Commands"""

from functools import partial

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import Figure, check, duration, under, within


def cold(lab):
    daemon = Daemon(lab)
    ask = work.own_command(daemon, "mm", daemon.agent(), "-p", "ping")

    def with_no_daemon():
        daemon.stop()
        return ask()

    (seconds,) = lab.race(with_no_daemon, rounds=5)
    yield under("The first `mm -p`, with no daemon", seconds, 0.5)


def big_prompt(lab):
    daemon, text = Daemon(lab), lab.folder() / "question"
    text.write_text(work.prose(1_000_000))
    ask = partial(work.own_command, daemon, "mm", daemon.agent(), "-p", "ping")
    small, big = lab.race(ask(), ask(stdin=text), rounds=5)
    check("the question reached the model", lab.tally()[1] > 1_000_000, True)
    yield within("`mm -p` with 1 MB on stdin", big, "one word", small)


def long_chat(lab):
    daemon = Daemon(lab)
    late, early = lab.race(work.late_turn(daemon, 500), work.late_turn(daemon, 5), rounds=4)
    yield within("Turn 500 of a conversation", late, "turn 5", early)


def acp(lab):
    daemon = Daemon(lab)
    editor = work.over_stdio(daemon, daemon.bin / "mm", daemon.agent(), "--acp")
    bridged, direct = lab.race(work.turn_of(lab, editor, "pong", 1), work.turn(daemon), rounds=8)
    yield within("A new session and one turn, through `mm --acp`", bridged, "the socket", direct)


def _mmctl_runs(daemon):
    """For each command, a function that prepares for it, and times it."""
    client, slow = daemon.connect(daemon.agent()), daemon.connect(daemon.agent("slow"))
    hooks = {"preToolCall": [work.SMALL_GUARD]}
    guarded = daemon.agent(hooks=hooks, hookTests=[work.force_push_case()])
    work.turn(daemon, "bash-20")()

    def timed(*arguments, prints=""):
        return work.own_command(daemon, "mmctl", *arguments, prints=prints, requests=0)()

    def cancel():
        session, (asked, _) = slow.open(), daemon.lab.tally()
        slow.start_prompt(session)
        while daemon.lab.tally()[0] == asked:
            slow.call("_mm/status")
        seconds = timed("cancel", session)
        check("the turn's end", slow.response()[1]["stopReason"], "cancelled")
        return seconds

    def remove():
        client.prompt(session := client.open())
        client.call("session/close", sessionId=session)
        return timed("rm", session)

    def init():
        (daemon.home / "config/agent.yaml").unlink(missing_ok=True)
        return timed("init", "--model", "openai/say", prints="agent.yaml")

    def new_hook():
        return timed("hook", "new", f"guard{next(daemon.lab.numbers)}", prints="Wrote")

    return {
        "status": partial(timed, "status", prints=str(daemon.pid)),
        "logs": partial(timed, "logs"),
        "install-service": partial(timed, "install-service", prints="mmd.socket"),
        "sessions": partial(timed, "sessions", prints="ping"),
        "trace": partial(timed, "trace", prints="ping"),
        "cancel": cancel,
        "rm": remove,
        "init": init,
        "check": partial(timed, "check", guarded, prints="bash_guard"),
        "schema": partial(timed, "schema", prints="mmConfigs"),
        "completion": partial(timed, "completion", "bash", prints="mmctl"),
        "hook new": new_hook,
        "hook test": partial(timed, "hook", "test", guarded),
        "hook replay": partial(timed, "hook", "replay", guarded, prints="20"),
    }


def mmctl(lab):
    daemon = Daemon(lab, OPENAI_BASE_URL=f"{lab.origin}/v1", OPENAI_API_KEY="dummy")
    runs = _mmctl_runs(daemon)
    for name, seconds in zip(runs, lab.race(*runs.values(), rounds=3), strict=True):
        yield Figure(f"`mmctl {name}`", duration(seconds))


def start_stop(lab):
    daemon = Daemon(lab)

    def start():
        daemon.stop()
        return daemon.run("mmctl", "start")[0]

    def stop():
        daemon.run("mmctl", "start")
        return daemon.stop()

    for name, seconds in zip(("start", "stop"), lab.race(start, stop, rounds=3), strict=True):
        yield Figure(f"`mmctl {name}`", duration(seconds))


ROWS = (cold, big_prompt, long_chat, acp, mmctl, start_stop)
