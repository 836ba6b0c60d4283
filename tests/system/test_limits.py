"""Each bound, reached in a daemon whose memory and processor time are capped."""

import itertools
import os
import resource

import pytest

from tests.support import Answer, Call, Raw, call, calls, sse, wait_until
from tests.support.bounds import bytes_written, cap, descriptors, odd_server, start_with
from tests.support.tool_user import ToolUser
from tests.support.waiting import sleepers_in

MIB = 1 << 20


@pytest.fixture
def capped(mm, model):
    """Afterwards the same daemon still answers, and has logged no failure."""
    cap(mm)
    pid = mm.pid
    yield
    model.say("Fine.", to="after")
    assert mm.run(mm.agent("after"), "-p", "go", status=0).stdout == "Fine.\n"
    assert mm.pid == pid
    assert "exception" not in mm.log()


def test_a_message_has_32_mib(mm, model, capped):
    model.say(lambda request: str(len(request.last)))
    size = 32 * MIB - 1000
    assert mm.run(mm.agent(), "-p", stdin="x" * size, status=0).stdout == f"{size}\n"
    assert "32 MiB" in mm.run(mm.agent(), "-p", stdin="x" * 32 * MIB, status=2).stderr


@pytest.mark.parametrize(("size", "status"), [(16 * MIB, 0), (16 * MIB + 1, 3)])
def test_a_hooks_reply_has_16_mib(mm, model, capped, size, status):
    hook = mm.hook("big", code=f"print('{{}}'.ljust({size}), end='')")
    model.say("Done.")
    done = mm.run(mm.agent(hooks={"preGeneration": [hook]}), "-p", "go", status=status)
    assert ("more than 16 MiB" in done.stderr) == bool(status)


def test_the_contexts_of_a_chain_have_a_bound_together(mm, capped):
    hook = mm.hook("big", code=f"reply = {{'context': 'x' * {9 * MIB}}}")
    done = mm.run(mm.agent(hooks={"preGeneration": [hook] * 100}), "-p", "go", status=3)
    assert "context over 16,777,216 characters" in done.stderr


def test_an_agent_file_has_1_mib(mm, capped):
    mm.ctl("check", mm.write("a.yaml", "#".ljust(MIB, "x")), status=0)
    assert "1 MiB" in mm.run(mm.write("a.yaml", "#".ljust(MIB + 1)), "-p", "go", status=2).stderr


def test_a_module_has_64_mib(mm, capped):
    os.truncate(mm.write("big.wasm", b"\0asm"), 64 * MIB + 1)
    agent = mm.agent(hooks={"preGeneration": [{"wasm": "big.wasm"}]})
    assert "64 MiB" in mm.run(agent, "-p", "go", status=2).stderr


def test_an_alias_bomb_is_refused(mm, capped):
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert "aliases expanded" in mm.run(mm.write("a.yaml", bomb), "-p", "go", status=2).stderr


def test_the_longest_answer_arrives_whole(mm, model, capped):
    model.say(Answer(["x" * 1_000_000] * 16))
    assert len(mm.run(mm.agent(), "-p", "go", status=0).stdout) == 16_000_001


@pytest.mark.parametrize(
    "delta",
    [
        {"tool_calls": [{"index": 0, "function": {"arguments": "x" * MIB}}]},
        {"reasoning_details": [{}] * 100_000},
        {"tool_calls": [{"index": 0, "extra_content": [[]] * 100_000}]},
    ],
    ids=["arguments", "reasoning", "signatures"],
)
def test_a_reply_without_end_is_stopped(mm, model, capped, delta):
    model.say(Raw(itertools.repeat(sse({"choices": [{"delta": delta}]}))))
    assert "more than" in mm.run(mm.agent(), "-p", "go", status=1).stderr


@pytest.mark.parametrize("start", [b"", b'data: {"timings": ['], ids=["events", "one event"])
def test_a_reply_of_tiny_pieces_is_stopped(mm, model, capped, start):
    packet = b"data:[],[],\n" * 10_000 if start else b":\n" * 100_000
    model.say(Raw(itertools.chain([start + b"\n"], itertools.repeat(packet))))
    assert "more than" in mm.run(mm.agent(), "-p", "go", status=1).stderr


def test_the_most_calls_of_one_reply_all_get_results(mm, model, capped):
    mm.write("note", "text")
    model.say(calls(*(call("read", path="note") for _ in range(1024))), "Done.")
    mm.run(mm.agent(), "-p", "go", status=0)
    assert model.requests[1].contents("tool") == ["text"] * 1024


def test_no_depth_of_nesting_is_an_internal_error(mm, model, capped):
    agent = mm.agent(yolo=True, mcpServers={"s": odd_server()})
    for depth in (63, 65, 500, *range(940, 1000, 4), 100_000):
        nested = "[" * depth + "]" * depth
        function = f'{{"name": "s__pid", "arguments": {{"a": {nested}}}}}'
        made = f'{{"function": {function}, "extra_content": {nested}}}'
        model.always(
            lambda request, made=made: (
                request.last
                if request.contents("tool")
                else Raw(sse(f'{{"choices": [{{"delta": {{"tool_calls": [{made}]}}}}]}}', "[DONE]"))
            )
        )
        done = mm.run(agent, "-p", "go")
        assert done.stdout.strip().isdigit() == (depth < 64)
        assert depth < 64 or "nested" in done.stdout or "cannot read" in done.stderr


def test_a_folder_of_broken_skills_gives_a_few_notices(mm, model, capped):
    for number in range(300):
        mm.write(f".agents/skills/s{number}/SKILL.md", "No header.")
    model.say("Done.")
    assert len(mm.run(mm.agent(), "-p", "go", status=0).stderr.splitlines()) == 21


def job(use, command):
    """Start a command in the background, and return its id."""
    return int(use("bash", command=f"{command} & echo $!").split()[0])


def test_a_flood_in_the_background_is_read_with_pauses(mm, model):
    start_with(mm, {"processes.output._DROP_PAUSE_SECONDS": 3600})
    use = ToolUser(mm, model, mm.agent(yolo=True, sandbox=False))
    pid = job(use, "(until [ -e go ]; do sleep 0.01; done; exec yes)")
    mm.write("go", "")
    wait_until(lambda: bytes_written(pid))
    assert use("bash", command="echo on") == "on\n"
    assert bytes_written(pid) < MIB


def test_a_background_job_can_print_more_than_a_pipe_holds(mm, model):
    use = ToolUser(mm, model, mm.agent(yolo=True))
    use("bash", command="(sleep 0.1; head -c 1000000 /dev/zero && echo whole >done) &")
    assert wait_until(lambda: (mm.cwd / "done").exists() and mm.read("done")) == "whole\n"


def test_background_jobs_hold_a_bounded_number_of_pipes(mm, model):
    start_with(mm, {"processes.output.MAX_BACKGROUND_PIPES": 3})
    use = ToolUser(mm, model, mm.agent(yolo=True))
    for _ in range(3):
        job(use, "sleep 300")
    held = descriptors(mm.pid)
    for _ in range(10):
        job(use, "sleep 300")
    wait_until(lambda: descriptors(mm.pid) <= held and len(sleepers_in(mm.cwd)) == 13)


def test_a_daemon_that_is_out_of_descriptors_refuses_and_recovers(mm, model):
    hooks = {"preToolCall": [{"command": "true"}]}
    use = ToolUser(mm, model, mm.agent(yolo=True, hooks=hooks))
    use("bash", command="true")
    usual, results = resource.prlimit(mm.pid, resource.RLIMIT_NOFILE), []
    for limit in range(descriptors(mm.pid) // 2, descriptors(mm.pid) + 24):
        resource.prlimit(mm.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        results.append(use("bash", command="echo ran"))
    assert "Too many open files" in results[0]
    assert all(result == "ran\n" or "Too many open files" in result for result in results)
    assert results[-1] == "ran\n"


def test_a_call_with_a_vast_name_gets_a_short_result(mm, model, capped):
    model.say(Answer(calls=[Call("x" * MIB, {})]), "Done.")
    assert len(mm.run(mm.agent(), "-p", "go", status=0).stderr) < 1000
    assert len(model.requests[1].last) < 1000
