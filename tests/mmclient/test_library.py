"""The Python library, in its blocking and its asyncio form, against a real daemon."""

import asyncio
import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mmclient
from tests.support import Held, call, http_error, wait_until
from tests.support.docs import follow


class Awaited:
    """An `AsyncSession` behind the blocking interface, so that one test covers both forms."""

    def __init__(self, *arguments, **options):
        self._session = mmclient.AsyncSession(*arguments, **options)
        self._loop = asyncio.new_event_loop()
        self._run = self._loop.run_until_complete

    def __getattr__(self, name):
        return getattr(self._session, name)

    def __enter__(self):
        self._run(self._session.__aenter__())
        return self

    def __exit__(self, *_):
        self._run(self._session.close())
        self._loop.close()

    def ask(self, *arguments, **options):
        return self._run(self._session.ask(*arguments, **options))

    def stream(self, question):
        events = self._session.stream(question)
        try:
            while event := self._run(anext(events, None)):
                yield event
        finally:
            self._run(events.aclose())


@pytest.fixture(params=[mmclient.Session, Awaited], ids=["blocking", "asyncio"])
def session_of(request, mm):
    def session_of(agent, **options):
        return request.param(agent, **{"cwd": mm.cwd, "env": mm.environment()} | options)

    return session_of


def test_a_conversation_has_its_own_folder_and_environment(mm, model, session_of):
    model.say(call("bash", command="pwd; echo $COLOUR"), "One.", "Two.", "Three.")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with session_of(mm.agent(yolo=True), env=mm.environment({"COLOUR": "red"})) as session:
        first = session.ask("First.")
        assert session.ask("/usage").answer == "Two."
        assert "tokens" in session.ask("/usage", literal=False).answer
    assert (first.answer, first.status, first.calls, first.session_id) == ("One.", 0, 1, session.id)
    assert first.usage.input_tokens > 0
    assert model.requests[1].last.split() == [str(mm.cwd), "red"]
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with session_of(None, resume=session.id) as again:
        again.ask("Third.")
    assert model.requests[-1].contents("user") == ["First.", "/usage", "Third."]


def test_events_data_and_attachments(mm, model, session_of):
    mm.write("a #1.txt", "Buy milk.")
    model.say(call("bash", command="echo hi"), '{"n": 1}', '{"n": 2}')
    hooks = {"preToolCall": [mm.hook("guard")], "sessionEnd": [mm.hook("end")]}
    with session_of(mm.agent(yolo=True, outputSchema={"type": "object"}, hooks=hooks)) as session:
        events = {type(event): event for event in session.stream("Go.")}
        assert session.ask("Read.", attachments="a #1.txt").data == {"n": 2}
    assert events[mmclient.Call].input == {"command": "echo hi"}
    assert events[mmclient.CallResult].approved_by == "yolo"
    assert events[mmclient.Done].result.hooks == [events[mmclient.HookRun]]
    assert "Buy milk." in model.requests[-1].text
    assert len(mm.hook_inputs("end")) == 1


def test_the_callback_decides_on_each_call(mm, model, session_of):
    def approve(approval):
        return approval.input["command"] == "touch yes"

    model.say(call("bash", command="touch yes"), call("bash", command="touch no"), "Done.")
    with session_of(mm.agent(), approve=approve) as session:
        session.ask("Go.")
    model.say(call("bash", command="touch nobody"), "I could not.")
    with session_of(mm.agent()) as session:
        result = session.ask("Go.")
    assert (result.status, "touch nobody" in "".join(result.notices)) == (4, True)
    assert [name for name in ("yes", "no", "nobody") if (mm.cwd / name).exists()] == ["yes"]


@pytest.mark.parametrize("approve", [lambda _: 1 / 0, lambda _: "not today"])
def test_a_broken_callback_approves_nothing(mm, model, session_of, approve):
    model.say(call("bash", command="touch made"), "Hello.")
    with session_of(mm.agent(), approve=approve) as session:
        with pytest.raises((ZeroDivisionError, ValueError)):
            session.ask("Go.")
        assert session.ask("Hi.").answer == "Hello."
    assert not (mm.cwd / "made").exists()


def test_errors_name_their_cause(mm, model, session_of):
    for agent, options, cause in [
        (mm.cwd / "missing.yaml", {}, "missing.yaml"),
        (mm.agent(), {"cwd": mm.cwd / "nowhere"}, "nowhere"),
        (mm.agent(), {"resume": "unknown"}, "unknown"),
    ]:
        with pytest.raises(mmclient.Failure, match=cause), session_of(agent, **options):
            pass
    model.say(http_error(400, "no good"), call("bash", command="sleep 60"))
    with session_of(mm.agent(yolo=True)) as session:
        with pytest.raises(mmclient.TurnFailed, match="no good") as failed:
            session.ask("Go.")
        assert failed.value.result.error_kind == "model"
        with pytest.raises(mmclient.Failure, match="the daemon stopped"):
            for _ in session.stream("Go."):
                mm.stop_daemon(signal.SIGKILL)


def test_steering_cancelling_and_leaving_a_stream(mm, model, session_of):
    wait = call("bash", command="until [ -e go ]; do sleep 0.01; done")
    endless = call("bash", command="sleep 600")
    model.say(wait, "Steered.", endless, endless, "Next.")
    with session_of(mm.agent(yolo=True)) as session:
        assert session.steer("Too early.") is False
        for event in session.stream("First."):
            if event.type == "call":
                assert session.steer("Leave utils.py alone.")
                mm.write("go", "")
        assert (event.result.answer, event.result.unsent) == ("Steered.", [])
        assert "Leave utils.py alone." in model.requests[-1].text

        for event in session.stream("Second."):
            if event.type == "call":
                session.cancel()
                session.steer("Too late.")
        assert (event.result.error_kind, event.result.unsent) == ("cancelled", ["Too late."])

        for _ in session.stream("Third."):
            break
        assert [event.type for event in session.stream("Fourth.")][-1] == "done"
        assert model.requests[-1].last.endswith("Fourth.")


def test_another_thread_can_cancel_but_not_ask(mm, model):
    model.say(held := Held())
    session = mmclient.Session(mm.agent(), cwd=mm.cwd, env=mm.environment())
    with session, ThreadPoolExecutor() as threads:
        asking = threads.submit(session.ask, "Think.")
        wait_until(held.arrived.is_set)
        with pytest.raises(mmclient.Failure, match="another question"):
            session.ask("Me too.")
        session.cancel()
        assert asking.exception().status == 130
    with pytest.raises(mmclient.Failure, match="closed"):
        session.ask("Hi.")


def test_a_programs_own_alarm_reaches_it(mm, model):
    model.say(held := Held())
    program = f"""
        import mmclient, signal

        def give_up(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, give_up)
        try:
            mmclient.Session({mm.agent()!r}).ask("Think.")
        except TimeoutError:
            print("gave up")
    """
    process = mm.spawn(sys.executable, mm.write("program.py", program))
    wait_until(held.arrived.is_set)
    process.send_signal(signal.SIGALRM)
    assert process.communicate() == ("gave up\n", "")


def test_many_threads_start_one_daemon_and_get_their_own_answers(mm, model):
    together = threading.Barrier(20)
    model.always(lambda request: f"Answer to {request.last}")
    agent = mm.agent()

    def ask(number):
        together.wait()
        with mmclient.Session(agent, cwd=mm.cwd, env=mm.environment()) as session:
            return session.ask(str(number)).answer

    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(ask, range(20))) == [f"Answer to {n}" for n in range(20)]
    assert mm.log().count(" started ") == 1


def test_a_cancelled_task_or_a_dropped_stream_cancels_its_turn(mm, model):
    model.say(held := Held(), call("bash", command="sleep 60"), "Next.")

    async def program():
        options = {"cwd": mm.cwd, "env": mm.environment()}
        async with mmclient.AsyncSession(mm.agent(yolo=True), **options) as session:
            asking = asyncio.create_task(session.ask("Think."))
            await asyncio.to_thread(wait_until, held.arrived.is_set)
            asking.cancel()
            await asyncio.to_thread(wait_until, held.abandoned.is_set)
            async for _ in session.stream("Sleep."):
                break
            return await session.ask("Hi.")

    assert asyncio.run(program()).answer == "Next."


def test_a_coroutine_may_approve_and_ends_with_its_turn(mm, model):
    model.say(call("bash", command="touch made"), call("bash", command="touch never"))

    async def approve(approval):
        if "never" in approval.title:
            session.cancel()
            await asyncio.Event().wait()
        return "once"

    async def program():
        async with session:
            await session.ask("Go.")

    session = mmclient.AsyncSession(mm.agent(), cwd=mm.cwd, env=mm.environment(), approve=approve)
    with pytest.raises(mmclient.TurnFailed, match="cancelled"):
        asyncio.run(program())
    assert ((mm.cwd / "made").exists(), (mm.cwd / "never").exists()) == (True, False)


def test_the_references_programs(mm, model):
    def reply(request):
        if request.contents("tool"):
            return "A test imports a module that is missing."
        return call("bash", command="echo missing")

    model.always(reply)
    mm.agent()
    follow(mm, "reference/python.md")


def test_the_blocking_form_loads_neither_asyncio_nor_the_daemon(mm):
    program = "import json, sys, mmclient; mmclient.Session; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(mm.command(sys.executable, "-c", program, status=0).stdout)
    assert not {"asyncio", "mmd", "mmctl", "msgspec"} & set(loaded)
    assert all(getattr(mmclient, name) for name in mmclient.__all__)
