"""What a module can and cannot do."""

import json
import os
import signal
import stat

import pytest

from tests.support import is_running, wait_until
from tests.support import wasm_modules as wasm
from tests.support.waiting import children
from tests.support.wasm_modules import guarded, module

REFUSED = 3
NOT_PERMITTED = "exited with status 63"
GROW = "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))"


@pytest.fixture(autouse=True)
def answering(model):
    model.always("answered")


def failure(mm, code, **keys):
    return mm.run(guarded(mm, code, **keys), "-p", "hi", status=REFUSED).stderr


def test_a_module_decides(mm, model):
    assert "not today" in failure(mm, wasm.replying(action="deny", reason="not today"))
    mm.run(guarded(mm, wasm.replying(prompt="rewritten")), "-p", "hi", status=0)
    assert [request.last for request in model.requests] == ["rewritten"]


FAILURES = {
    "exits": (module("(call $exit (i32.const 2))"), {}, "exited with status 2"),
    "exits high": (module("(call $exit (i32.const 255))"), {}, "exited with a status above 125"),
    "traps": (module("unreachable"), {}, "trapped: wasm `unreachable` instruction executed"),
    "recurses": (module("(call $main)"), {}, "trapped: call stack exhausted"),
    "spins": (wasm.SPIN, {"timeout": "100ms"}, "timed out after 0.1 s"),
    "sleeps": (wasm.SLEEP, {"timeout": "100ms"}, "timed out after 0.1 s"),
    "spins as it is made": (
        module(extra="(func $early (loop (br 0))) (start $early)"),
        {"timeout": "100ms"},
        "timed out after 0.1 s",
    ),
    "floods stdout": (wasm.flooding(1), {}, "printed more than 16 MiB"),
    "floods stderr": (wasm.flooding(2), {}, "printed more than 16 MiB"),
    "allocates": (module(f"{GROW} unreachable"), {}, "ran out of memory (256 MiB)"),
    "is too large": (module(pages=300), {"memory": "16MiB"}, "ran out of memory (16 MiB)"),
    "has a huge table": (module(extra="(table 9999999 funcref)"), {}, "ran out of memory"),
    "has many tables": (module(extra="(table 1 funcref)" * 3), {}, "ran out of memory"),
}


@pytest.mark.parametrize(("code", "keys", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_failing_module_refuses_and_the_next_one_runs(mm, model, code, keys, cause):
    assert cause in failure(mm, code, **keys)
    assert not model.requests
    assert mm.run(guarded(mm, wasm.PASS), "-p", "hi", status=0).stdout == "answered\n"


def test_the_user_gets_the_stderr_of_the_run_that_failed(mm):
    chatty = module("(call $say (i32.const 2))", "earlier noise")
    failing = module("(call $say (i32.const 2)) unreachable", "last words")
    hooks = [
        {"wasm": mm.write(f"{n}.wasm", code)} for n, code in enumerate([chatty] * 3 + [failing])
    ]
    stderr = mm.run(mm.agent(hooks={"preGeneration": hooks}), "-p", "hi", status=REFUSED).stderr
    assert "last words" in stderr
    assert "earlier noise" not in stderr


def test_each_run_has_a_fresh_instance(mm):
    fails_if_run_before = module("""
        (if (i32.load (i32.const 60000)) (then unreachable))
        (memory.fill (i32.const 0) (i32.const 1) (i32.const 65536))""")
    client = mm.connect(guarded(mm, fails_if_run_before))
    session = client.new_session()
    assert [client.prompt(session, "hi")["answer"] for _ in range(8)] == ["answered"] * 8


def test_a_start_section_runs_once_for_each_event(mm):
    code = module(
        text='{"context": "early"}', extra="(func $early (call $say (i32.const 1))) (start $early)"
    )
    client = mm.connect(guarded(mm, code))
    session = client.new_session()
    for _ in range(4):
        assert client.prompt(session, "hi")["hooks"][0]["outcome"] == "context"


def test_a_module_gets_its_whole_input_and_nothing_of_the_one_before(mm):
    mm.write("logs/input", b"")
    agent = guarded(mm, wasm.COPY_INPUT, write=["logs"])
    for prompt in ("x" * 1_000_000, "y" * 1_000_000, "short", "short"):
        (mm.cwd / "logs/input").unlink()
        mm.run(agent, "-p", stdin=prompt, status=0)
        assert json.loads(mm.read("logs/input").removeprefix("input"))["prompt"] == prompt


def reading(descriptor=0, buffers_at=0, count_at=32, start=4096, length=4096):
    """One read into an empty buffer and then this one. It exits with the errno, if there is one."""
    return f"""
        (i64.store (i32.const 0) (i64.const 0))
        (i32.store (i32.const 8) (i32.const {start}))
        (i32.store (i32.const 12) (i32.const {length}))
        (call $check (call $fd_read (i32.const {descriptor}) (i32.const {buffers_at})
            (i32.const 2) (i32.const {count_at})))"""


def test_a_module_without_folders_gets_its_whole_input_too(mm):
    echo_then_fail = f"""(loop {reading()}
        (if (i32.load (i32.const 32)) (then
            (call $put (i32.const 2) (i32.const 4096) (i32.load (i32.const 32)))
            (br 1)))) unreachable"""
    agent = guarded(mm, module(echo_then_fail))
    for prompt in ("x" * 100_000 + "end", "été", "été", "short"):
        told = mm.run(agent, "-p", stdin=prompt, status=REFUSED).stderr
        assert f'{prompt[-100:]}"}}\n' in told
        assert len(prompt) > 100 or '{"event":"preGeneration"' in told


def test_a_read_cannot_reach_past_the_modules_memory(mm):
    bad_descriptor, bad_address = "exited with status 8", "exited with status 21"
    for wrong, cause in [
        ({"descriptor": 3}, bad_descriptor),
        ({"buffers_at": 65532}, bad_address),
        ({"buffers_at": -16}, bad_address),
        ({"count_at": 65534}, bad_address),
        ({"count_at": -4}, bad_address),
        ({"start": 65000}, bad_address),
        ({"start": -1, "length": 2}, bad_address),
    ]:
        assert cause in failure(mm, module(reading(**wrong))), wrong


def test_a_module_need_not_read_its_input(mm):
    assert mm.run(guarded(mm, wasm.PASS), "-p", stdin="x" * 5_000_000, status=0).stdout


def test_a_stuck_module_holds_up_nobody_and_a_cancel_ends_it(mm):
    (mm.cwd / "logs").mkdir()
    stuck = mm.connect(guarded(mm, wasm.STARTED_THEN_SPIN, "stuck", write=["logs"], timeout=600))
    session = stuck.new_session()
    question = stuck.start_prompt(session, "hi")
    wait_until((mm.cwd / "logs/started").exists)
    assert mm.run(guarded(mm, wasm.PASS), "-p", "hi", status=0).stdout == "answered\n"

    workers = children(mm, "mmd.hooks.wasm.worker_main")
    stuck.notify("session/cancel", sessionId=session)
    assert stuck.result(question)["stopReason"] == "cancelled"
    wait_until(lambda: not all(map(is_running, workers)))


def test_a_spinning_worker_does_not_outlive_a_killed_daemon(mm):
    (mm.cwd / "logs").mkdir()
    mm.spawn("mm", guarded(mm, wasm.STARTED_THEN_SPIN, write=["logs"], timeout=600), "-p", "hi")
    wait_until((mm.cwd / "logs/started").exists)
    workers = children(mm, "mmd.hooks.wasm.worker_main")
    assert workers
    mm.stop_daemon(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)))


def test_workers_that_were_killed_are_replaced(mm):
    agent = guarded(mm, wasm.PASS)
    mm.run(agent, "-p", "hi", status=0)
    for pid in children(mm, "mmd.hooks.wasm.worker_main"):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not children(mm, "mmd.hooks.wasm.worker_main"))
    assert mm.run(agent, "-p", "hi", status=0).stdout == "answered\n"


def test_files_get_the_umask_of_their_session(mm):
    folder = mm.cwd / "l'été dernier"
    (folder / "logs").mkdir(parents=True)
    agent = guarded(mm, wasm.opening("made", write=True), write=["logs"])
    for umask in (0o077, 0o002, 0o027):
        mm.run(agent, "-p", "hi", status=0, umask=umask, cwd=folder)
        assert stat.S_IMODE((folder / "logs/made").stat().st_mode) == 0o666 & ~umask
        (folder / "logs/made").unlink()


TRESPASSES = {
    "writes in a read folder": (wasm.opening("file", write=True), "read"),
    "creates in a read folder": (wasm.opening("new", write=True), "read"),
    "goes up": (wasm.opening("../secret"), "write"),
    "uses an absolute path": (wasm.opening("/"), "write"),
    "follows a link out": (wasm.opening("out"), "write"),
    "makes a symbolic link": (wasm.SYMLINK, "write"),
    "makes a hard link": (wasm.HARD_LINK, "write"),
}


@pytest.mark.parametrize(("code", "access"), TRESPASSES.values(), ids=TRESPASSES)
def test_a_module_stays_in_its_folders(mm, code, access):
    mm.write("secret", "secret")
    mm.write("data/file", "kept")
    (mm.cwd / "data/out").symlink_to("../secret")
    assert NOT_PERMITTED in failure(mm, code, **{access: ["data"]})
    assert sorted(os.listdir(mm.cwd / "data")) == ["file", "out"]
    assert mm.read("data/file") == "kept"


def test_a_module_that_blocks_on_a_fifo_is_stopped(mm):
    (mm.cwd / "data").mkdir()
    os.mkfifo(mm.cwd / "data/fifo")
    assert "timed out" in failure(mm, wasm.opening("fifo"), read=["data"], timeout="100ms")


def test_a_folder_is_checked_at_each_run(mm):
    agent, folder = guarded(mm, wasm.PASS, write=["logs"]), mm.cwd / "logs"

    def refusal():
        return mm.run(agent, "-p", "hi", status=REFUSED).stderr

    assert "needs the folder logs, which does not exist" in refusal()
    for inside in ("real", "real/deeper"):
        (mm.cwd / inside).mkdir()
        folder.symlink_to(inside)
        mm.run(agent, "-p", "hi", status=0)
        folder.unlink()
    (mm.root / "work-beside").mkdir()
    for outside in (".", "..", "../work-beside"):
        folder.symlink_to(outside)
        assert "not strictly inside the working directory" in refusal()
        folder.unlink()
    folder.touch()
    assert "Not a directory" in refusal()


def test_a_read_folder_cannot_lie_in_a_write_folder(mm):
    (mm.cwd / "data/rules").mkdir(parents=True)
    (mm.cwd / "rules").symlink_to("data/rules")
    assert "lies in its write folder" in failure(mm, wasm.PASS, read=["rules"], write=["data"])
