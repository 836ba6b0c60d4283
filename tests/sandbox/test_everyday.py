"""Ordinary work in the sandbox, with no tool but the shell and Python."""

import os


def test_a_command_runs_as_the_user_and_changes_the_project(mm, worker, account):
    assert worker().ok("id -u; echo made > file") == str(os.geteuid())
    assert (os.geteuid() == 0) == (account == "root")
    assert mm.read("file") == "made\n"
    assert (mm.cwd / "file").stat().st_uid == os.geteuid()
