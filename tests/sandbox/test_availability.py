"""A machine with no sandbox, a box that can't start, and turning the sandbox off."""

import shutil

import pytest

from mmd.sandbox.probe import explain
from tests.sandbox.working import home
from tests.support import call, wait_until

REFUSAL = "bwrap: No permissions to create a new namespace"


@pytest.fixture
def broken(mm):
    """The user's bubblewrap fails for as long as this file exists."""
    flag = mm.write(mm.root / "broken", "")
    script = f"""\
        #!/bin/sh
        if [ -e {flag} ]; then echo '{REFUSAL}' >&2; exit 1; fi
        exec {shutil.which("bwrap")} "$@"
        """
    program = mm.write(mm.root / "bin/bwrap", script)
    program.chmod(0o755)
    mm.env["PATH"] = f"{program.parent}:{mm.env['PATH']}"
    return flag


@pytest.mark.parametrize(
    ("keys", "options"),
    [({"yolo": True}, []), ({"allow": ["bash(ls *)"]}, []), ({}, ["--yolo"])],
)
def test_an_agent_that_would_run_commands_unasked_does_not_start(mm, model, broken, keys, options):
    said = mm.run(mm.agent(**keys), *options, "-p", "go", status=2).stderr
    assert REFUSAL in said and "--no-sandbox" in said
    assert not model.requests


def test_an_agent_without_bash_needs_no_sandbox(mm, model, broken):
    model.say(call("write", path="file", content="made"), "done")
    mm.run(mm.agent(yolo=True, tools=["write"]), "-p", "go", status=0)
    assert mm.read("file") == "made"


def test_each_command_is_then_put_to_a_person(mm, worker, broken):
    session = worker(yolo=False)
    session.sh("touch refused")
    session.answer("once")
    session.sh("touch approved")
    assert [path.name for path in mm.cwd.iterdir()] == ["approved"]
    assert ["unconfined" in str(each) for each in session.approvals] == [True, True]


def test_a_mended_machine_needs_no_restart(mm, broken):
    assert "sandbox:   none, since" in mm.ctl("sandbox", status=1).stdout
    assert "was not run" in mm.ctl("sandbox", "--", "touch", "file", status=2).stderr
    broken.unlink()
    wait_until(lambda: mm.ctl("sandbox", "--", "true").returncode == 0)
    assert not (mm.cwd / "file").exists()


def test_a_box_that_cannot_start_runs_nothing(mm, worker, broken):
    broken.unlink()
    session = worker()
    broken.touch()
    result = session.sh("touch file")
    assert "was not run, since its sandbox did not start" in result and REFUSAL in result
    assert not (mm.cwd / "file").exists()
    broken.unlink()
    session.ok("touch file")


@pytest.mark.parametrize(
    ("keys", "options", "env"),
    [({"sandbox": False}, [], {}), ({}, ["--no-sandbox"], {}), ({}, [], {"MM_SANDBOX": "off"})],
)
def test_turning_it_off(mm, model, broken, keys, options, env):
    mm.write(home(mm) / "notes.txt", "the real home")
    model.say(call("bash", command="cat ~/notes.txt"), "done")
    mm.run(mm.agent(yolo=True, **keys), *options, "-p", "go", env=env, status=0)
    assert model.requests[-1].last == "the real home"
    assert "outside" not in str(model.requests[0].tools["bash"])


def test_a_mistyped_switch_is_an_error(mm):
    done = mm.run(mm.agent(), "-p", "go", env={"MM_SANDBOX": "of"}, status=2)
    assert "MM_SANDBOX must be on or off" in done.stderr


@pytest.mark.parametrize(
    ("file", "content", "remedy"),
    [
        (".dockerenv", "", "--no-sandbox"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "bwrap-userns-restrict"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces="),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
    ],
)
def test_each_known_cause_has_its_remedy(tmp_path, file, content, remedy):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(content)
    obstacle = explain(REFUSAL, str(tmp_path))
    assert REFUSAL in obstacle.cause and remedy in obstacle.remedy
