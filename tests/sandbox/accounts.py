"""Lets a test that root started run as an ordinary user, with no change to the machine."""

import ctypes
import os
import stat
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import ROOT

ORDINARY_ID = 54321
_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None, use_errno=True)


def can_change_user():
    """Root in a container may be forbidden to make mounts."""
    with suppress(PermissionError), _private_mounts():
        return True
    return False


@contextmanager
def ordinary_user():
    """Become another user for the block. Its children have no way back to root."""
    with tempfile.NamedTemporaryFile() as passwd, _private_mounts():
        _add_account(Path(passwd.name))
        _open_the_way_to(_programs())
        groups = os.getgroups()
        os.setgroups([])
        os.setresgid(ORDINARY_ID, ORDINARY_ID, 0)
        os.setresuid(ORDINARY_ID, ORDINARY_ID, 0)
        _call("prctl", _PR_SET_DUMPABLE, 1)  # or /proc/self stays root's
        try:
            yield
        finally:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)
            os.setgroups(groups)


@contextmanager
def _private_mounts():
    """Give this thread, and what it starts, a mount namespace for the block."""
    cwd = os.getcwd()
    with open("/proc/thread-self/ns/mnt") as original:
        _call("unshare", _CLONE_NEWNS)
        try:
            _mount("none", "/", _MS_REC | _MS_PRIVATE)
            yield
        finally:
            _call("unshare", _CLONE_FS)  # from the threads that began in the block
            _call("setns", original.fileno(), _CLONE_NEWNS)
            os.chdir(cwd)


def _programs():
    named = [ROOT, sys.prefix, sys.base_prefix, *os.get_exec_path(), Path.home() / ".rustup"]
    return {Path(path).resolve() for path in named if os.path.exists(path)}


def _open_the_way_to(paths):
    """Cover each closed folder above them with an open one, which holds only the next steps."""
    steps = {step for path in paths for step in (path, *path.parents[:-1])}
    for folder in sorted({step.parent for step in steps}):
        if folder.stat().st_mode & stat.S_IXOTH:
            continue
        covered = os.open(folder, os.O_PATH)
        _mount("tmpfs", folder, 0, b"tmpfs", b"mode=755")
        for step in (step for step in steps if step.parent == folder):
            step.mkdir()
            _mount(f"/proc/self/fd/{covered}/{step.name}", step, _MS_BIND | _MS_REC)
        os.close(covered)


def _add_account(passwd):
    """Programs such as ssh-keygen refuse a user with no name."""
    entry = f"tester:x:{ORDINARY_ID}:{ORDINARY_ID}::/nonexistent:/bin/sh\n"
    passwd.write_text(Path("/etc/passwd").read_text() + entry)
    passwd.chmod(0o644)
    _mount(passwd, "/etc/passwd", _MS_BIND)


def _mount(source, target, flags, kind=None, options=None):
    _call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options)


def _call(function, *arguments):
    if getattr(_libc, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
