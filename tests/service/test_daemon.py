"""The daemon's life: one at a time, private, and easy to start, replace and stop."""

import fcntl
import json
import os
import resource
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import pytest

from mmclient import contract
from mmd.service.logs import MAX_LOG_BYTES
from mmd.service.serving import MAX_CONNECTIONS
from tests.support import ROOT, Held, call, is_running, wait_until
from tests.support.tool_user import ToolUser
from tests.support.waiting import open_files, processes_in


def foreground(mm, *command, **options):
    daemon = mm.spawn(*command or ["mmd"], **options)
    assert " started " in daemon.stderr.readline()
    return daemon


def other_installation(mm, **constants):
    """A copy of mm with other constants in its contract. Returns the command of its daemon."""
    folder = mm.root / "other"
    for package in ("mmclient", "mmd"):
        shutil.copytree(ROOT / package, folder / package)
    with (folder / "mmclient/contract.py").open("a") as file:
        file.writelines(f"{name} = {value!r}\n" for name, value in constants.items())
    return "env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "mmd.main"


def test_help_and_version_start_nothing(mm):
    assert mm.command("mmd", "--version", status=0).stdout == f"mmd {contract.VERSION}\n"
    assert "foreground" in mm.command("mmd", "--help", status=0).stdout
    assert "--port" in mm.command("mmd", "--port", status=2).stderr
    assert not list(mm.home.iterdir())


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_in_the_middle_of_a_command(mm, model, how):
    daemon = foreground(mm)
    model.say(call("bash", command="trap '' TERM; touch started; sleep 100"))
    client = mm.spawn("mm", mm.agent(yolo=True), "-p", "Wait.")
    wait_until((mm.cwd / "started").exists)
    daemon.send_signal(how)
    log = daemon.communicate()[1]
    assert daemon.returncode == 0
    assert [line.split()[1:3] for line in log.splitlines()][-1] == ["info", "stopped"]
    assert "error" not in log
    assert client.wait() != 0
    assert not mm.socket.exists()
    wait_until(lambda: not processes_in(mm.cwd))


def test_a_stuck_hook_does_not_hold_up_the_stop(mm):
    code = "open('pid', 'w').write(str(os.getpid())); time.sleep(500)"
    stuck = mm.hook("stuck", code=code, timeout=500)
    daemon = foreground(mm)
    mm.connect(mm.agent(hooks={"sessionEnd": [stuck]})).new_session()
    mm.ctl("stop", status=0)
    assert daemon.wait() == 0
    wait_until(lambda: not is_running(int(mm.read("pid"))))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_turned_away_even_if_the_socket_is_opened_up(mm):
    mm.ctl("start", status=0)
    mm.home.chmod(0o711)
    mm.socket.chmod(0o666)
    script = """
        import os, socket
        os.setuid(65534)
        client = socket.socket(socket.AF_UNIX)
        client.connect("mmd.sock")
        print(client.recv(1))
    """
    done = mm.command(sys.executable, mm.write("other.py", script), cwd=mm.home, status=0)
    assert done.stdout == "b''\n"
    assert "refused another user uid=65534" in mm.log()


def test_a_second_daemon_says_so_and_leaves_the_first_alone(mm):
    first = foreground(mm)
    assert "already running" in mm.command("mmd", status=1).stderr
    assert mm.connect().call("_mm/status")["pid"] == first.pid == mm.pid


def test_a_probe_of_the_lock_is_not_taken_for_a_daemon(mm):
    lock = Path(f"{mm.socket}.pid")
    with lock.open("w") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        daemon = mm.spawn("mmd")
        wait_until(lambda: lock in open_files(daemon.pid))
    assert " started " in daemon.stderr.readline()


def test_its_files_are_private_whatever_the_umask(mm, model):
    mm.env["MM_HOME"] = str(home := mm.root / "new")
    mm.ctl("start", umask=0, status=0)
    use = ToolUser(mm, model, mm.agent(yolo=True), umask=0)
    assert use("bash", command="umask") == "0000\n"
    assert stat.S_IMODE(mm.socket.stat().st_mode) == 0o600
    paths = [path for path in (home, *home.rglob("*")) if not path.is_symlink()]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_folder_that_others_can_write_is_refused(mm):
    mm.home.chmod(0o777)
    assert f"other users can write in {mm.home}" in mm.ctl("start", status=1).stderr
    assert not mm.socket.exists()


def test_a_file_in_the_sockets_place_is_kept(mm):
    mm.socket.write_text("my notes")
    assert "is not a socket" in mm.ctl("start", status=1).stderr
    assert mm.socket.read_text() == "my notes"


def test_it_removes_only_its_own_socket(mm):
    mm.ctl("start", status=0)
    mm.socket.unlink()
    assert "socket is gone" in mm.ctl("status", status=1).stderr
    assert "socket is gone" in mm.run("-p", "Hi.", status=1).stderr
    with socket.socket(socket.AF_UNIX) as successor:
        successor.bind(str(mm.socket))
        mm.ctl("stop", status=0)
    assert mm.socket.is_socket()


@pytest.mark.parametrize("before", ["nothing", "a stale socket", "a long home"])
def test_twenty_racing_clients_get_one_daemon(mm, model, before):
    if before == "a stale socket":
        mm.ctl("start", status=0)
        mm.stop_daemon(signal.SIGKILL)
        assert mm.socket.is_socket()
        (mm.home / "state/mmd.log").unlink()
    elif before == "a long home":
        mm.env["MM_HOME"] = str(mm.home / ("é long name " * 15))
    model.always(lambda request: f"Answer to {request.last}")
    agent = mm.agent()
    clients = [mm.spawn("mm", agent, "-p", str(n)) for n in range(20)]
    assert [c.communicate() for c in clients] == [(f"Answer to {n}\n", "") for n in range(20)]
    assert mm.log().count(" started ") == 1


def test_of_racing_daemons_one_is_left(mm):
    daemons = [mm.spawn("mmd") for _ in range(8)]
    wait_until(lambda: [daemon.poll() for daemon in daemons].count(1) == 7)
    (winner,) = [daemon for daemon in daemons if daemon.returncode is None]
    wait_until(mm.listens)
    assert mm.connect().call("_mm/status")["pid"] == winner.pid


def test_it_keeps_nothing_of_the_client_that_started_it(mm, model):
    model.say("Hello.")
    script = f'exec 7> held; echo "[$(mm {mm.agent()} -p Hi. 2>&1)]"'
    done = mm.command("bash", "-c", script, env={"MY_KEY": "hunter2"}, status=0)
    assert done.stdout == "[Hello.]\n"
    process = Path(f"/proc/{mm.pid}")
    assert (process / "cwd").readlink() == Path("/")
    assert b"hunter2" not in (process / "environ").read_bytes()
    assert mm.cwd / "held" not in open_files(mm.pid)


def test_each_client_has_its_own_key_path_umask_and_folder(mm, model):
    choice = {"provider": "openai", "name": "agent", "baseUrl": model.url, "apiKeyEnv": "MY_KEY"}
    agent = mm.agent(model=choice, yolo=True)
    for name, umask in (("first", 0o027), ("second", 0o002)):
        program = mm.write(f"{name}/bin/who-am-i", f"#!/bin/sh\necho {name}\n")
        program.chmod(0o700)
        env = {"MY_KEY": f"key-{name}", "PATH": f"{program.parent}:{mm.env['PATH']}"}
        model.say(call("bash", command="who-am-i; umask; pwd"), "Done.")
        mm.run(agent, "-p", "Look.", env=env, umask=umask, cwd=mm.cwd / name, status=0)
        request = model.requests[-1]
        assert request.last.split() == [name, f"{umask:04o}", str(mm.cwd / name)]
        assert request.headers["Authorization"] == f"Bearer key-{name}"


@pytest.mark.parametrize("protocol", [contract.PROTOCOL, 0])
def test_an_idle_daemon_of_another_version_is_replaced(mm, model, protocol):
    old = foreground(mm, *other_installation(mm, VERSION="0.0.1", PROTOCOL=protocol))
    model.say("Hello.")
    done = mm.run(mm.agent(), "-p", "Hi.", status=0)
    assert (done.stdout, done.stderr, old.wait()) == ("Hello.\n", "", 0)
    assert json.loads(mm.ctl("status", "--json").stdout)["version"] == contract.VERSION


def test_clients_that_race_through_an_upgrade_are_all_answered(mm, model):
    foreground(mm, *other_installation(mm, VERSION="0.0.1"))
    model.always("Hello.")
    agent = mm.agent()
    clients = [mm.spawn("mm", agent, "-p", "Hi.") for _ in range(20)]
    outputs = [client.communicate() for client in clients]
    assert [stdout for stdout, _ in outputs] == ["Hello.\n"] * 20, outputs


@pytest.mark.parametrize(("protocol", "status"), [(contract.PROTOCOL, 0), (0, 1)])
def test_a_busy_daemon_of_another_version_finishes_its_work(mm, model, protocol, status):
    old = foreground(mm, *other_installation(mm, VERSION="0.0.1", PROTOCOL=protocol))
    model.say(held := Held("Slow."), "Quick.")
    busy = mm.connect(agent := mm.agent())
    turn = busy.start_prompt(busy.new_session(), "Think.")
    wait_until(held.arrived.is_set)
    notice = mm.run(agent, "-p", "Hi.", status=status).stderr
    assert "0.0.1" in notice and contract.VERSION in notice
    held.release()
    assert busy.result(turn)["_meta"]["mm"]["answer"] == "Slow."
    mm.ctl("stop", status=0)
    assert old.wait() == 0


def test_one_connection_too_many_is_refused_with_the_reason(mm):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MAX_CONNECTIONS), hard))
    foreground(mm, "sh", "-c", "ulimit -Sn 256; exec mmd")
    clients = [mm.connect(hello=False) for _ in range(MAX_CONNECTIONS)]
    assert clients[-1].call("_mm/status")["pid"] == mm.pid
    assert f"limit of {MAX_CONNECTIONS} connections" in mm.ctl("sessions", status=1).stderr
    clients[0].close()
    wait_until(lambda: mm.ctl("sessions").returncode == 0)


def test_a_full_log_makes_way_for_a_new_one(mm):
    log = mm.write(mm.home / "state/mmd.log", b"old\n" * (MAX_LOG_BYTES // 4))
    mm.ctl("start", status=0)
    assert log.stat().st_size < 1000
    older, newer = mm.ctl("logs", "--lines", "2", status=0).stdout.splitlines()
    assert older == "old" and " started " in newer


def test_failures_are_logged_by_type_and_place_never_by_their_text(mm):
    script = """
        from mmd.service import logs
        logs.configure()
        import logging, structlog, threading, warnings

        def fail(key="hunter2"):
            try:
                open(key)
            except OSError as error:
                raise ValueError(key) from error

        try:
            fail()
        except ValueError:
            structlog.get_logger().exception("a request failed", method="two\\nlines")
            logging.getLogger("library").exception("could not send hunter2")
        warnings.warn("hunter2")
        (thread := threading.Thread(target=fail)).start()
        thread.join()
        fail()
    """
    log = mm.command(sys.executable, mm.write("failing.py", script), status=1).stderr
    assert "hunter2" not in log
    assert len(log.splitlines()) == 5
    assert log.count("ValueError at __main__.fail:10") == 4
    assert log.count("from FileNotFoundError(ENOENT) at __main__.fail:8") == 4


def test_an_idle_daemon_has_loaded_no_heavy_library(mm):
    daemon = mm.spawn(sys.executable, "-X", "importtime", "-m", "mmd.main")
    imported = set()
    while " started " not in (line := daemon.stderr.readline() or pytest.fail("it exited")):
        imported.add(line.split()[-1])
    assert "uvloop" in imported
    assert not imported & {"rich.console", "mcp", "wasmtime", "numpy", "jsonschema", "tree_sitter"}
