"""The Python library"""

import asyncio
import time

import mmclient
from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import check, faster, within

TURNS = 10


def _timed(lab, turns, ask):
    """Race `ask`, which returns the seconds of `turns` turns, and the answers."""

    def run():
        with lab.expecting(turns):
            seconds, answers = ask()
        check("the answers", answers, ["pong"] * turns)
        return seconds / turns

    return run


def _stopwatch(ask, turns):
    began = time.perf_counter()
    answers = [ask() for _ in range(turns)]
    return time.perf_counter() - began, answers


def _text_of(events):
    return "".join(event.text for event in events if event.type == "text")


def library_turn(lab):
    daemon = Daemon(lab)
    agent = daemon.agent()
    client = daemon.connect(agent)
    runner = lab.enter_context(asyncio.Runner())

    def bare():
        session = client.open()
        timing = _stopwatch(lambda: client.prompt(session)[0], TURNS)
        client.call("session/close", sessionId=session)
        return timing

    def blocking():
        with mmclient.Session(agent, cwd=daemon.cwd, env=daemon.env) as session:
            return _stopwatch(lambda: session.ask("ping").answer, TURNS)

    def streamed():
        with mmclient.Session(agent, cwd=daemon.cwd, env=daemon.env) as session:
            return _stopwatch(lambda: _text_of(session.stream("ping")), TURNS)

    async def awaited():
        async with mmclient.AsyncSession(agent, cwd=daemon.cwd, env=daemon.env) as session:
            began = time.perf_counter()
            answers = [(await session.ask("ping")).answer for _ in range(TURNS)]
            return time.perf_counter() - began, answers

    forms = (bare, blocking, streamed, lambda: runner.run(awaited()))
    floor, own, own_streamed, own_async, theirs = lab.race(
        *(_timed(lab, TURNS, form) for form in forms), work.openai_agents(lab, "say")
    )
    label = "A turn through `mmclient`"
    yield within(label, own, "the bare socket", floor, 1.2)
    yield within(f"{label}, with every event", own_streamed, "the bare socket", floor)
    yield within(f"{label}, with asyncio", own_async, "the bare socket", floor, 1.2)
    yield faster(label, own, "openai-agents", theirs, 2.5)


def library_session(lab):
    daemon = Daemon(lab)
    agent = daemon.agent()

    def bare():
        began = time.perf_counter()
        client = daemon.connect(agent)
        answer, _ = client.prompt(client.open())
        seconds = time.perf_counter() - began
        client.close()
        return seconds, [answer]

    def blocking():
        began = time.perf_counter()
        with mmclient.Session(agent, cwd=daemon.cwd, env=daemon.env) as session:
            answer = session.ask("ping").answer
            return time.perf_counter() - began, [answer]

    floor, own, theirs = lab.race(
        _timed(lab, 1, bare), _timed(lab, 1, blocking), work.openai_agents(lab, "say")
    )
    label = "Connecting, a new session and one turn, through `mmclient`"
    yield within(label, own, "the bare socket", floor, 1.2)
    yield faster(label, own, "openai-agents", theirs, 2.5)


ROWS = (library_turn, library_session)
