"""Children, as the rest of the daemon starts them."""

import os
import signal
import subprocess
import sys

import pytest

from mmclient import platform
from tests.support import wait_until


def run_program(mm, body):
    """Run `body` as a coroutine, in a process that stands for the daemon."""
    lines = [
        "import asyncio, os",
        "from mmd.processes import ProcessEnv, Scope, remove_at_exit",
        "scope, here = Scope(), ProcessEnv(os.getcwd(), dict(os.environ))",
        "async def main():",
        body,
        "asyncio.run(main())",
    ]
    return mm.command(sys.executable, "-c", "\n".join(lines))


def test_a_child_inherits_only_the_descriptors_that_it_is_passed(mm):
    body = """
        passed, kept = (os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("passed", "kept"))
        line = f"echo yes >&{passed}; echo yes >&{kept}"
        await scope.spawn(["bash", "-c", line], here, pass_fds=[passed]).wait()
    """
    assert run_program(mm, body).stderr == ""
    assert (mm.read("passed"), mm.read("kept")) == ("yes\n", "")


def test_a_background_jobs_output_goes_to_its_own_sink(mm):
    body = """
        os.mkfifo("go")
        early, late = [], asyncio.Queue()
        line = "echo early; (cat go; echo late) &"
        child = scope.spawn(["sh", "-c", line], here, stdout=early.append)
        child.background = late.put_nowait
        await child.wait()
        open("go", "w").close()
        print(child.left_output_open, early, await late.get(), await late.get())
    """
    assert run_program(mm, body).stdout == "True [b'early\\n'] b'late\\n' b''\n"


def test_a_folder_is_removed_after_a_kill_and_no_link_is_followed(mm):
    kept = mm.write("kept/file", "mine").parent
    kept.chmod(0o750)
    locked = mm.write("scratch folder/locked/file", "").parent
    (locked / "link").symlink_to(kept)
    locked.chmod(0)
    done = run_program(mm, "  remove_at_exit('scratch folder'); os.kill(os.getpid(), 9)")
    assert done.returncode == -signal.SIGKILL
    wait_until(lambda: not locked.parent.exists())
    assert (mm.read("kept/file"), kept.stat().st_mode & 0o777) == ("mine", 0o750)


def test_a_process_is_signalled_by_descriptor_until_it_is_gone():
    with subprocess.Popen(["sleep", "60"]) as process:
        descriptor = platform.open_process(process.pid)
        platform.signal_process(descriptor, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(ProcessLookupError):
        platform.signal_process(descriptor, signal.SIGKILL)
    os.close(descriptor)


def test_a_sealed_file_cannot_change():
    with open(platform.memory_file("test"), "w+b", buffering=0) as file:
        file.write(b"code")
        platform.seal(file.fileno())
        for change in (lambda: file.write(b"more"), lambda: file.truncate(0)):
            with pytest.raises(PermissionError):
                change()
        assert os.pread(file.fileno(), 10, 0) == b"code"
