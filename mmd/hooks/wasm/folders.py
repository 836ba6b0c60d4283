"""The folders that a module may see."""

import os
import tempfile
from functools import cache

from wasmtime import WasiConfig

from mmd.errors import ProcessError
from mmd.hooks.wasm.protocol import Job


def path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def grant_folders(wasi: WasiConfig, job: Job) -> None:
    """Open a job's folders to its module. Raises `ProcessError`."""
    # Go resolves a relative path against the first folder, and each toolchain accepts `/logs`.
    wasi.preopen_dir(path_of(_empty_folder()), "/", fs_mutable=False)
    cwd = os.fsdecode(job.cwd)
    writable = {name: _grant(wasi, cwd, name, writable=True) for name in job.write}
    for name in job.read:
        if name in writable:
            continue
        real = _grant(wasi, cwd, name, writable=False)
        for outer, outer_real in writable.items():
            if f"{real}/".startswith(f"{outer_real}/"):
                raise ProcessError(f"may only read {name}, which lies in its write folder {outer}")


def _grant(wasi: WasiConfig, cwd: str, name: str, *, writable: bool) -> str:
    """Grant one folder and return its real path."""
    try:
        # What is checked and what is granted are one descriptor, so no link can be swapped in.
        real_cwd = _real_path(cwd)
        folder = os.open(f"{cwd}/{name}", os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        raise ProcessError(f"needs the folder {name}, which does not exist") from None
    except OSError as error:
        raise ProcessError(f"cannot open the folder {name}: {error.strerror}") from None
    try:
        real = os.readlink(path_of(folder))
        if real == real_cwd or not real.startswith(real_cwd.rstrip("/") + "/"):
            raise ProcessError(
                f"needs the folder {name}, which is not strictly inside the working directory"
            )
        wasi.preopen_dir(path_of(folder), f"/{name}", fs_mutable=writable)
    finally:
        os.close(folder)
    return real


def _real_path(folder: str) -> str:
    descriptor = os.open(folder, os.O_PATH)
    try:
        return os.readlink(path_of(descriptor))
    finally:
        os.close(descriptor)


@cache
def _empty_folder() -> int:
    """A folder that has been removed, so that nobody can ever put a file in it."""
    with tempfile.TemporaryDirectory(prefix="mm-") as path:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)
