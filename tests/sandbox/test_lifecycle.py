"""A box starts when it is needed, follows the user's files, and leaves nothing behind."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox.working import home, make_repository, needs, outside
from tests.support import Held, call, is_running, wait_until
from tests.support.bounds import descriptors, start_with
from tests.support.user import files_under
from tests.support.waiting import children, next_tick, processes_in

JOB = "exec &> /dev/null; setsid sleep 300 &"


def boxes(mm):
    """Process 1 of each box."""
    return list(filter(is_process_1, children(mm, "/dev/mm/spawner")))


def is_process_1(pid):
    with suppress(OSError):
        return f"\nNSpid:\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text()
    return False


def jobs(mm):
    return [line for line in processes_in(mm.cwd) if line.startswith("sleep")]


def scratch_files(mm):
    return files_under(mm.home / "state/sandbox/sessions")


def start_job(mm, session):
    session.sh(JOB)
    wait_until(lambda: jobs(mm))


def save(mm, name, text):
    """As editors do: a new file takes the old one's place, and any mount on it is gone."""
    mm.write(f"{name}.new", text).rename(mm.cwd / name)


def test_a_session_that_runs_no_command_has_no_box(mm, worker):
    worker(tools=["read"]).request()
    assert not boxes(mm) and not scratch_files(mm)


def test_the_box_starts_while_the_model_thinks(mm, model, worker):
    session, thinking = worker(), Held(call("bash", command="true"))
    model.say(thinking, "done")
    asked = session.client.start_prompt(session.session, "go")
    started = wait_until(lambda: boxes(mm))
    thinking.release()
    session.client.result(asked)
    assert boxes(mm) == started


def test_ordinary_changes_keep_the_box_and_its_jobs(mm, worker):
    mm.write(".env", "KEY=dummy")
    make_repository(mm)
    session = worker()
    start_job(mm, session)
    first = boxes(mm)
    save(mm, "src/a.txt", "two")
    session("write", path="src/b.txt", content="three")
    session.ok("mkdir -p x/y; git add -A; git commit -qm second; echo MADE=1 > made.env")
    session.ok("cat made.env")
    assert boxes(mm) == first and jobs(mm)


@pytest.mark.parametrize("name", [".env", "new/folder/prod.env"])
def test_a_secret_that_the_user_saves_is_covered_again(mm, worker, name):
    mm.write(".env", "KEY=old")
    session = worker()
    session.ok("echo kept > /tmp/mm-file")
    next_tick()
    save(mm, name, "KEY=dummy")
    result = session.sh(f"cat /tmp/mm-file {name}")
    assert "kept" in result and "is a secret file" in result and "dummy" not in result
    assert "jobs" not in result


@needs("git")
def test_a_rebuild_within_a_question_tells_of_the_jobs_that_it_ended(mm, model, worker):
    make_repository(mm)
    session = worker()

    def after_the_user_saves(request):
        outside(mm, "git config user.name Other")
        return call("bash", command="git config user.name; echo '# x' >> .git/config")

    model.say(call("bash", command=JOB), after_the_user_saves, "done")
    session.client.prompt(session.session, "go")
    result = model.requests[-1].last
    assert "Other" in result and "background jobs were ended" in result
    assert "# x" not in mm.read(".git/config") and not jobs(mm)


@needs("git")
def test_no_placeholder_is_left_for_an_absent_protected_file(mm, worker):
    make_repository(mm)
    before = sorted(os.listdir(mm.cwd))
    assert worker().ok("ls -A").split() == before == sorted(os.listdir(mm.cwd))


@pytest.mark.parametrize("path", ["/file", "/dev/file", "/usr/file", "/dev/mm/file", "../file"])
def test_a_file_that_would_vanish_with_the_box_cannot_be_made(worker, path):
    assert "Read-only file system" in worker().sh(f"mkdir {path} && rmdir {path}")


def test_a_timeout_ends_the_command_and_spares_earlier_jobs(mm, worker):
    session = worker()
    start_job(mm, session)
    assert "timed out" in session.sh("trap '' TERM; setsid sleep 301 & sleep 302", timeout=0.5)
    wait_until(lambda: jobs(mm) == ["sleep\x00300\x00"])


def test_closing_a_session_ends_its_jobs_and_removes_its_files(mm, worker):
    session = worker()
    start_job(mm, session)
    session.ok("mkdir -p /tmp/mm-a/b; touch /tmp/mm-a/b/c; chmod 0 /tmp/mm-a/b /tmp/mm-a")
    session.close()
    wait_until(lambda: not (jobs(mm) or boxes(mm)))
    wait_until(lambda: not list(mm.home.glob("state/sandbox/sessions/*/*")))


@pytest.mark.parametrize("leftover", ["touch /tmp/mm-left", "touch /dev/shm/mm-left", JOB])
def test_the_next_session_finds_nothing_of_the_last(mm, worker, leftover):
    first = worker()
    assert "status" not in first.sh(leftover)
    first.start_anew()
    first.ok("test ! -e /tmp/mm-left; test ! -e /dev/shm/mm-left")
    wait_until(lambda: not jobs(mm))


def test_a_clean_box_serves_the_same_agents_next_session_and_no_other(mm, worker):
    start_with(mm, {"sandbox.parking.PARKED_SECONDS": 300})
    env = {"MY_TOKEN": "dummy"}
    session = worker(env=env, passEnv=["MY_TOKEN"])
    box = session.ok("readlink /proc/self/ns/pid")
    session.start_anew()
    assert session.ok("readlink /proc/self/ns/pid") == box
    session.close()
    assert worker(env=env).ok("readlink /proc/self/ns/pid") != box


def test_the_shell_for_the_next_line_never_waits_beside_a_command_or_a_job(mm, worker):
    """They could take it over, and mm would not know that it was running."""
    session = worker()
    for _ in range(2):
        assert session.ok("sleep 0.1; set -- /proc/[0-9]*; echo $#") == "2"  # itself and process 1
    start_job(mm, session)
    session.request()
    assert processes_in(mm.cwd) == jobs(mm)
    assert session.ok("echo ran") == "ran"


def test_bash_env_is_read_for_each_command_and_never_between_two(mm, worker):
    mm.write("start.sh", "echo read >> log")
    session = worker(env={"BASH_ENV": str(mm.cwd / "start.sh")})
    assert session.ok("sleep 0.1; cat log") == "read"
    session.request()
    assert not processes_in(mm.cwd) and mm.read("log") == "read\n"


def test_sessions_leave_no_descriptor_open(mm, worker):
    start_with(mm, {"sandbox.parking.PARKED_SECONDS": 0})

    def use_one():
        session = worker()
        start_job(mm, session)
        session.close()
        session.client.close()
        wait_until(lambda: not boxes(mm))

    use_one()
    before = descriptors(mm.pid)
    for _ in range(5):
        use_one()
    wait_until(lambda: descriptors(mm.pid) <= before)


def test_an_idle_box_is_let_go_unless_it_has_a_job(mm, worker):
    start_with(mm, {"sandbox.keeper.IDLE_SECONDS": 0.05})
    busy = worker()
    busy.sh(f"{JOB} echo $! > job.pid")
    kept = boxes(mm)
    idle = worker()
    idle.ok("echo kept > /tmp/mm-file")
    wait_until(lambda: boxes(mm) == kept)
    assert idle.ok("cat /tmp/mm-file") == "kept" and jobs(mm)
    busy.ok("kill $(cat job.pid)")
    wait_until(lambda: not boxes(mm))


def test_a_box_that_dies_is_replaced_by_another(mm, worker):
    mm.write(home(mm) / "notes.txt", "dummy")
    session = worker()
    start_job(mm, session)
    (box,) = boxes(mm)
    os.kill(box, signal.SIGKILL)
    wait_until(lambda: not is_running(box))
    result = session.sh("echo ran; cat ~/notes.txt")
    assert "ran" in result and "dummy" not in result
    assert "background jobs were ended" in result


def test_a_command_whose_box_dies_fails_and_is_not_run_again(mm, model, worker):
    session = worker()
    model.say(call("bash", command="echo once >> runs; sleep 300"), "done")
    asked = session.client.start_prompt(session.session, "go")
    wait_until(lambda: jobs(mm))
    os.kill(*boxes(mm), signal.SIGKILL)
    session.client.result(asked)
    assert "ended while this command ran" in model.requests[-1].last
    assert mm.read("runs") == "once\n"
    wait_until(lambda: not jobs(mm))


def test_a_killed_daemon_leaves_no_process_mount_or_file(mm, worker):
    mm.write(".env", "KEY=dummy")
    session = worker()
    session.ok("touch /tmp/mm-file")
    start_job(mm, session)
    family = children(mm, "")
    mm.stop_daemon(signal.SIGKILL)
    wait_until(lambda: not (any(map(is_running, family)) or scratch_files(mm)))
    assert os.listdir(mm.cwd) == [".env"]
    assert str(mm.root) not in Path("/proc/thread-self/mountinfo").read_text()


def test_a_box_that_is_ended_as_it_starts_leaves_no_orphan(mm, model, worker):
    start_with(mm, {"sandbox.parking.PARKED_SECONDS": 0})
    seen = set()
    for _ in range(20):
        session = worker()
        model.say(call("bash", command="sleep 300"))
        session.client.start_prompt(session.session, "go")
        wait_until(lambda: set(children(mm, "--args")) - seen)
        seen.update(children(mm, "--args"))
        session.close()
    wait_until(lambda: not any(map(is_running, seen)))


def test_mms_own_folder_may_be_in_the_project(mm, worker):
    mm.env["MM_HOME"] = str(mm.cwd / "mm-home")
    session = worker()
    session.ok("touch file")
    assert not session.notices


def test_the_private_home_can_be_deleted_between_sessions(mm, worker):
    first = worker()
    first.ok("touch ~/.old")
    first.close()
    shutil.rmtree(mm.home / "cache/sandbox-homes")
    worker().ok("touch ~/.new; test ! -e ~/.old")


def save_while_running(mm, model, session, name, rest):
    """The result of a command that waits for the user to save a file, and then runs `rest`."""
    line = f"touch started; until grep -qs dummy {name}; do :; done; {rest}"
    model.say(call("bash", command=line), "done")
    asked = session.client.start_prompt(session.session, "go")
    wait_until((mm.cwd / "started").exists)
    save(mm, name, "KEY=dummy")
    session.client.result(asked)
    return model.requests[-1].last


def test_a_secret_that_is_saved_during_a_command_does_not_reach_the_model(mm, model, worker):
    mm.write(".env", "KEY=old")
    session = worker()
    result = save_while_running(mm, model, session, ".env", "cat .env")
    assert "dummy" not in result and ".env was saved while commands ran" in result
    assert "is a secret file" in session.sh("cat .env")


def test_a_protected_file_that_is_saved_during_a_command_ends_it(mm, model, worker):
    mm.write(".mcp.json", "{}")
    session = worker()
    save_while_running(mm, model, session, ".mcp.json", "sleep 20; echo x >> .mcp.json")
    assert ".mcp.json was saved while commands ran" in session.notices
    assert mm.read(".mcp.json") == "KEY=dummy"


def test_a_job_does_not_outlast_a_save_between_questions(mm, worker):
    mm.write(".env", "KEY=old")
    session = worker()
    start_job(mm, session)
    save(mm, ".env", "KEY=dummy")
    wait_until(lambda: not jobs(mm))
    assert "background jobs were ended" in session.sh("true")


def test_the_user_takes_back_a_file_that_was_set_aside(mm, worker):
    session = worker()
    start_job(mm, session)
    (box,) = boxes(mm)
    mm.write(".mcp.json", "{}")
    session.request()
    wait_until(lambda: not is_running(box))  # until then, mm would set it aside again
    session.request()
    next_tick()
    (mm.cwd / ".mcp.json.set-aside").rename(mm.cwd / ".mcp.json")
    result = session.sh("cat .mcp.json")
    assert result.startswith("{}") and "rename it back" in result


def test_a_command_that_a_save_ends_is_not_said_to_have_left_a_job(mm, model, worker):
    mm.write(".env", "KEY=old")
    result = save_while_running(mm, model, worker(), ".env", "cat .env; sleep 20")
    assert ".env was saved while commands ran" in result
    assert "background job is running" not in result


def test_a_secret_that_is_saved_during_a_job_does_not_reach_its_log(mm, worker):
    mm.write(".env", "KEY=old")
    session = worker()
    session.sh("sleep 300 & until read -r key 2> /dev/null < .env; do :; done && echo $key &")
    wait_until(lambda: jobs(mm))
    save(mm, ".env", "KEY=dummy\n")
    wait_until(lambda: not jobs(mm))
    result = session.sh("cat /dev/mm/*/job-*.log && echo read")
    assert result.startswith("read") and "dummy" not in result


@pytest.mark.parametrize("then", ["sleep 300", "true"])
def test_a_protected_file_that_a_job_makes_after_the_last_question_is_set_aside(mm, worker, then):
    session = worker()
    session.sh(f"mkdir sub; (until [ -e go ]; do sleep 0.02; done; : > sub/.envrc; {then}) &")
    mm.write("go", "")
    wait_until((mm.cwd / "sub/.envrc").exists)
    session.close()
    wait_until(lambda: "sub/.envrc.set-aside" in mm.log())
    assert os.listdir(mm.cwd / "sub") == [".envrc.set-aside"]


def test_a_cancelled_question_leaves_no_new_protected_file(mm, model, worker):
    session = worker()
    model.say(call("bash", command="mkdir sub; touch sub/.envrc; sleep 300"))
    asked = session.client.start_prompt(session.session, "go")
    wait_until((mm.cwd / "sub/.envrc").exists)
    session.client.notify("session/cancel", sessionId=session.session)
    assert session.client.result(asked)["stopReason"] == "cancelled"
    assert os.listdir(mm.cwd / "sub") == [".envrc.set-aside"]
