"""The units, and the daemon under systemd's own tools."""

import configparser
import json
import os
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, wait_until

pytestmark = pytest.mark.skipif(
    not shutil.which("systemd-socket-activate"), reason="systemd is not installed"
)


def units(mm):
    return Path(mm.env["HOME"], ".config/systemd/user")


def verify(mm):
    """What systemd makes of the installed units."""
    command = ["systemd-analyze", "--user", "verify", "--recursive-errors=no"]
    command += [units(mm) / "mmd.socket", units(mm) / "mmd.service"]
    env = {"XDG_RUNTIME_DIR": mm.root}
    assert mm.command(*command, env=env, status=0).stderr == ""
    return mm.command(*command, env=env | {"SYSTEMD_LOG_LEVEL": "debug"}, status=0).stdout


def test_a_question_activates_the_daemon_which_reports_its_life(mm, model):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(mm.root / "notify"))
        manager.settimeout(30)
        daemon = mm.activate(f"--setenv=NOTIFY_SOCKET={mm.root}/notify")
        model.say("Hello.")
        assert mm.run(mm.agent(), "-p", "Hi.", status=0).stdout == "Hello.\n"
        assert manager.recv(100) == b"READY=1"
        assert json.loads(mm.ctl("status", "--json", status=0).stdout)["pid"] == daemon.pid
        daemon.send_signal(signal.SIGTERM)
        assert manager.recv(100) == b"STOPPING=1"
    assert daemon.wait() == 0
    assert mm.socket.stat().st_mode == stat.S_IFSOCK | 0o600


def test_status_and_stop_do_not_activate_it(mm):
    waiting = mm.activate()
    mm.ctl("status", status=1)
    mm.ctl("stop", status=0)
    waiting.terminate()
    assert "Communication attempt" not in waiting.communicate()[1]


def test_lines_for_the_journal_have_a_priority_and_no_time(mm):
    with (mm.root / "journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        env = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        mm.activate(env=env, stderr=journal)
    mm.ctl("start", status=0)
    assert mm.read(journal.name).splitlines()[-1].startswith("<6>started version=")


def test_a_unit_with_two_sockets_is_refused(mm):
    daemon = mm.activate(f"--listen={mm.root}/second.sock")
    with socket.socket(socket.AF_UNIX) as client:
        wait_until(lambda: client.connect_ex(str(mm.socket)) == 0)
        assert "must have one ListenStream=" in daemon.communicate()[1]
    assert daemon.returncode == 1


def test_the_shipped_units_are_valid_as_they_are(mm):
    shutil.copytree(ROOT / "systemd", units(mm))
    mm.write(Path(mm.env["HOME"], ".local/bin/mmd"), "#!/bin/sh\n").chmod(0o700)
    assert f"ListenStream: {mm.root}/mm/mmd.sock" in verify(mm)


@pytest.mark.parametrize("name", ["plain", "é 100% $HOME", 'it\'s "so"'])
def test_installed_units_hold_this_installations_paths(mm, name):
    folder = mm.root / name
    folder.symlink_to(sys.prefix)
    mm.env["MM_HOME"] = home = f"{mm.home}/{name}"
    python = folder / Path(sys.executable).relative_to(sys.prefix)
    mmctl = "import sys, mmctl.manage; sys.exit(mmctl.manage.main())"
    done = mm.command(python, "-c", mmctl, "install-service", status=0)
    understood = verify(mm)
    listen = next(line for line in understood.splitlines() if "ListenStream" in line)
    unescaped = listen.encode().decode("unicode_escape").encode("latin-1").decode()
    assert unescaped.strip() == f"ListenStream: {home}/mmd.sock"
    assert f"Environment: MM_HOME={home}\n" in understood
    shown = str(python).replace('"', '\\"').replace("$", "\\$")
    assert shown in next(line for line in understood.splitlines() if "mmd.main" in line)
    how_to = (ROOT / "docs/how-to/run-mmd-under-systemd.md").read_text()
    assert "\n".join(map(str.strip, done.stdout.splitlines()[-3:])) in how_to


def test_installing_again_keeps_the_users_edits(mm):
    mm.ctl("install-service", status=0)
    mm.ctl("install-service", env={"MM_SOCKET": mm.root / "moved.sock"}, status=0)
    assert "moved.sock" in (units(mm) / "mmd.socket").read_text()
    service = units(mm) / "mmd.service"
    service.write_text(edited := service.read_text() + "# mine\n")
    assert "--force" in mm.ctl("install-service", status=1).stderr
    assert service.read_text() == edited
    mm.ctl("install-service", "--force", status=0)
    assert "# mine" not in service.read_text()


@pytest.mark.parametrize("name", ["x" * 120, "two\nlines"])
def test_a_socket_path_that_systemd_cannot_use_is_refused(mm, name):
    done = mm.ctl("install-service", env={"MM_HOME": mm.root / name}, status=1)
    assert "MM_SOCKET" in done.stderr
    assert not units(mm).exists()


def test_logs_come_from_the_journal_once_the_socket_is_enabled(mm):
    mm.write("bin/journalctl", '#!/bin/sh\necho "journalctl $1 $2"\n').chmod(0o700)
    mm.env["PATH"] = f"{mm.cwd}/bin:{mm.env['PATH']}"
    mm.ctl("install-service", status=0)
    assert mm.ctl("logs", status=0).stdout == ""
    offline = {"SYSTEMD_OFFLINE": "1"}
    mm.command("systemctl", "--user", "enable", "--no-reload", "mmd.socket", env=offline, status=0)
    asked = "journalctl --user-unit=mmd.service --quiet"
    assert mm.ctl("logs", status=0).stdout == f"{asked}\n"
    assert json.loads(mm.ctl("logs", "--json", status=0).stdout)["lines"] == [asked]


def test_quick_restarts_stay_under_the_units_start_limit(mm):
    mm.ctl("install-service", status=0)
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(units(mm) / "mmd.service")
    verify(mm)
    assert unit.getint("Unit", "StartLimitBurst") > unit.getint("Unit", "StartLimitIntervalSec")


def test_an_activated_daemon_is_not_restarted_for_its_limits(mm, model):
    daemon = mm.activate(command=("nice", "mmd"))
    model.say("Hello.")
    assert mm.run(mm.agent(), "-p", "Hi.", status=0).stdout == "Hello.\n"
    assert daemon.poll() is None
