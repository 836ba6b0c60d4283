"""Commands run as their own client would run them, whoever started the daemon."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import Held, call, is_running, wait_until

SURVEY = (
    "nice; ulimit -Sf; ulimit -Hf; ulimit -n; ulimit -St; nproc; "
    "grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -c 1-7,18-"  # the C library has those from 32
)
WRAPPERS = {
    "nice": 'exec nice -n 7 "$@"',
    "nohup": 'exec nohup "$@"',
    "hard limit": 'ulimit -f 500000; exec "$@"',
    "soft limits": 'ulimit -Sf 500000; ulimit -St 900; exec "$@"',
    "open files": 'ulimit -n 300; exec "$@"',
    "taskset": f'exec taskset -c {min(os.sched_getaffinity(0))} "$@"',
}
PLAIN = 'exec "$@"'
CONFINEMENTS = {
    "no network": 'exec unshare -rn "$@"',
    "read-only project": (
        """exec unshare -rm sh -c 'mount --bind -o ro . . && cd "$PWD" && exec "$@"' - "$@" """
    ),
    "no new privileges": 'exec setpriv --no-new-privs "$@"',
}
RIGHTS = "readlink /proc/self/ns/net; test -w . && echo writable; grep NoNewPrivs /proc/self/status"


def under(wrapper, *command):
    # As a background job of a script, pytest ignores these two. mm's commands never do.
    return "env", "--default-signal=INT,QUIT", "bash", "-c", wrapper, "-", *command


def by_agent(mm, model, wrapper, line, sandbox=False):
    """What `line` prints when an agent runs it for an `mm` that was started under `wrapper`."""
    model.say(call("bash", command=line), "Done.")
    agent = mm.agent(yolo=True, sandbox=sandbox)
    done = mm.command(*under(wrapper, "mm", agent, "-p", "Go."), status=0)
    assert done.stderr == ""
    return model.requests[-1].last.split()


def by_hand(mm, wrapper, line):
    return mm.command(*under(wrapper, "bash", "-c", line), status=0).stdout.split()


def private_daemons(mm):
    return json.loads(mm.ctl("status", "--json").stdout)["privateDaemons"]


def need(mm, wrapper):
    if mm.command(*under(wrapper, "true")).returncode:
        pytest.skip("this machine allows no user namespaces")


@pytest.mark.parametrize(
    "sandbox",
    [False, pytest.param(None, marks=pytest.mark.sandbox)],
    ids=["unconfined", "sandboxed"],
)
def test_a_clients_limits_reach_its_commands_and_no_others(mm, model, sandbox):
    mm.ctl("start", status=0)
    daemon = mm.pid
    for wrapper in (*WRAPPERS.values(), PLAIN):
        found = by_agent(mm, model, wrapper, SURVEY, sandbox)
        assert found == by_hand(mm, wrapper, SURVEY), wrapper
    assert (mm.pid, private_daemons(mm)) == (daemon, [])


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_what_the_daemon_was_started_under_reaches_no_later_client(mm, model, wrapper):
    mm.command(*under(wrapper, "mmctl", "start"), status=0)
    assert by_agent(mm, model, PLAIN, SURVEY) == by_hand(mm, PLAIN, SURVEY)
    assert private_daemons(mm) == []


def test_a_busy_daemon_with_a_lower_priority_is_left_to_its_work(mm, model):
    model.say(held := Held("Slow."))
    slow = mm.spawn(*under(WRAPPERS["nice"], "mm", mm.agent(), "-p", "Think."))
    wait_until(held.arrived.is_set)
    assert by_agent(mm, model, PLAIN, SURVEY) == by_hand(mm, PLAIN, SURVEY)
    held.release()
    assert slow.communicate() == ("Slow.\n", "")


@pytest.mark.parametrize("wrapper", CONFINEMENTS.values(), ids=CONFINEMENTS)
def test_a_confined_client_gets_a_daemon_with_its_own_rights(mm, wrapper):
    need(mm, wrapper)
    mm.ctl("start", status=0)
    daemon = mm.pid
    # A hook, since the scripted model is out of reach without a network.
    report = mm.root / "rights"
    hook = {"command": f"({RIGHTS}) > {report}; echo '{json.dumps({'action': 'deny'})}'"}
    agent = mm.agent(hooks={"preGeneration": [hook]})
    script = f"{RIGHTS}; mm {agent} -p Go."
    expected = mm.command(*under(wrapper, "bash", "-c", script), status=3).stdout
    assert report.read_text() == expected
    assert expected.split() != by_hand(mm, PLAIN, RIGHTS)
    assert mm.pid == daemon


def test_a_sandboxed_command_cannot_write_where_its_client_cannot(mm, model):
    need(mm, wrapper := CONFINEMENTS["read-only project"])
    mm.ctl("start", status=0)
    model.say(call("bash", command="touch made"), call("write", path="made", content=""), "Done.")
    mm.command(*under(wrapper, "mm", mm.agent(yolo=True), "-p", "Go."))
    assert len(model.requests) == 3
    assert not (mm.cwd / "made").exists()


def test_a_private_daemon_ends_when_it_is_idle_or_is_told_to(mm):
    wrapper = CONFINEMENTS["no new privileges"]
    mm.ctl("start", status=0)
    for end in (lambda: None, lambda: mm.ctl("stop", status=0)):
        client = mm.spawn(*under(wrapper, "mm", mm.agent(), "--acp"), stdin=subprocess.PIPE)
        print('{"jsonrpc": "2.0", "id": 1, "method": "_mm/status"}', file=client.stdin, flush=True)
        private = json.loads(client.stdout.readline())["result"]["pid"]
        assert private_daemons(mm) == [private]
        end()
        client.communicate()
        wait_until(lambda pid=private: not is_running(pid))


def test_a_confined_daemon_does_not_confine_a_later_client(mm, model):
    need(mm, wrapper := CONFINEMENTS["no network"])
    mm.command(*under(wrapper, "mmctl", "start"), status=0)
    assert by_agent(mm, model, PLAIN, RIGHTS) == by_hand(mm, PLAIN, RIGHTS)


def test_an_mm_inside_a_tree_joins_it_however_it_is_confined(mm, model):
    model.say("Paris", to="expert")
    line = "setpriv --no-new-privs mm --ask expert Capital?"
    model.say(call("bash", command=line), "Done.", to="agent")
    callees = {"expert": {"path": mm.agent("expert")}}
    mm.run(mm.agent(yolo=True, sandbox=False, mmConfigs=callees), "-p", "Go.", status=0)
    assert (model.requests[-1].last.strip(), private_daemons(mm)) == ("Paris", [])


def test_a_suspended_daemon_is_named_and_can_be_stopped(mm, model):
    model.say(held := Held("Late."))
    waiting = mm.spawn("mm", mm.agent(), "-p", "Think.")
    wait_until(held.arrived.is_set)
    os.kill(daemon := mm.pid, signal.SIGSTOP)
    try:
        for command in (("mm", mm.agent(), "-p", "Hi."), ("mmctl", "status")):
            assert f"kill -CONT {daemon}" in mm.command(*command, status=1).stderr
        assert f"kill -CONT {daemon}" in waiting.stderr.readline()
    finally:
        os.kill(daemon, signal.SIGCONT)
    held.release()
    assert waiting.communicate()[0] == "Late.\n"
    os.kill(daemon, signal.SIGSTOP)
    mm.ctl("stop", status=0)
    assert not is_running(daemon)


@pytest.mark.parametrize("runtime", ["missing", "relative", "a file", "another user's", "usable"])
def test_a_runtime_folder_is_used_only_if_it_is_the_users(mm, runtime):
    folder = mm.root / "run"
    if runtime == "a file":
        folder.touch()
    elif runtime != "missing":
        folder.mkdir(0o700)
    if runtime == "another user's":
        if os.geteuid():
            pytest.skip("only root can give a folder away")
        os.chown(folder, 65534, 65534)
    env = {"MM_HOME": None, "XDG_RUNTIME_DIR": "../run" if runtime == "relative" else folder}
    mm.ctl("start", env=env, status=0)
    socket = json.loads(mm.ctl("status", "--json", env=env, status=0).stdout)["socket"]
    home = folder if runtime == "usable" else f"{mm.env['HOME']}/.local/state"
    assert socket == f"{home}/mm/mmd.sock"


def test_many_quick_ctrl_cs_stop_the_daemon_without_a_traceback(mm):
    daemon = mm.spawn(sys.executable, "-m", "mmd.main")
    assert " started " in daemon.stderr.readline()
    wait_until(lambda: daemon.send_signal(signal.SIGINT) or daemon.poll() is not None)
    assert [line.split()[2] for line in daemon.stderr] == ["stopped"]
