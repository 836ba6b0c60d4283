"""Make one instance of a module, and run it once."""

import ctypes
import os
import tempfile
from functools import cache

from wasmtime import (
    ExitTrap,
    Func,
    InstancePre,
    Linker,
    Memory,
    Store,
    Trap,
    WasiConfig,
    WasmtimeError,
)

from mmclient import platform
from mmd.errors import ProcessError
from mmd.hooks.folders import open_folders
from mmd.hooks.reply import out_of_memory
from mmd.hooks.wasm.engine import root_cause
from mmd.hooks.wasm.protocol import InstanceSpec, Job

MAX_TABLES = 2
_TABLE_SHARE = 32  # tables get one part in so many of the memory limit
_TABLE_ELEMENT_BYTES = 8
_PAGE_BYTES = 1 << 16
_NEARLY_FULL = 7 / 8


class Instance:
    def __init__(self, linker: Linker, linked: InstancePre, spec: InstanceSpec) -> None:
        self._linked = linked
        self._limit = spec.memory
        self._entry: Func | None = None
        self._memory: Memory | None = None
        self.store = Store(linker.engine)
        for_tables = spec.memory // _TABLE_SHARE
        self.store.set_limits(
            memory_size=spec.memory - for_tables,
            table_elements=for_tables // (MAX_TABLES * _TABLE_ELEMENT_BYTES),
            tables=MAX_TABLES,
            memories=1,
        )
        self._wasi = WasiConfig()
        self._wasi.argv = ["hook"]
        self._wasi.env = [("MM_HOOK_EVENT", spec.event)]
        self._wasi.inherit_stdout()
        self._wasi.inherit_stderr()
        if not spec.has_folders:
            self.store.set_wasi(self._wasi)

    def instantiate(self) -> Func:
        exports = self._linked.instantiate(self.store).exports(self.store)
        entry, memory = exports["_start"], exports.get("memory")
        assert isinstance(entry, Func)
        self._entry = entry
        self._memory = memory if isinstance(memory, Memory) else None
        return entry

    def memory_address(self) -> int:
        assert self._memory
        return ctypes.addressof(self._memory.data_ptr(self.store).contents)

    def memory_size(self) -> int:
        return self._memory.data_len(self.store) if self._memory else 0

    def run(self, job: Job, input_file: int) -> None:
        """Run the module's entry point. Raises `ProcessError` unless it exits with status 0."""
        if job.spec.has_folders:
            self._wasi.stdin_file = platform.descriptor_path(input_file)
            self._grant_folders(job)
            self.store.set_wasi(self._wasi)
        else:
            os.lseek(input_file, 0, os.SEEK_SET)
        try:
            (self._entry or self.instantiate())(self.store)
        except ExitTrap as ending:
            if ending.code:
                raise ProcessError(self._explain(f"exited with status {ending.code}")) from None
        except (Trap, WasmtimeError) as error:
            raise ProcessError(self._explain(self._describe(root_cause(error)))) from None

    def _grant_folders(self, job: Job) -> None:
        # Go resolves a relative path against the first folder, and each toolchain accepts `/logs`.
        self._wasi.preopen_dir(_empty_folder(), "/", fs_mutable=False)
        with open_folders(os.fsdecode(job.cwd), job.read, job.write) as folders:
            for folder in folders:
                self._wasi.preopen_dir(folder.handle, f"/{folder.name}", fs_mutable=folder.writable)
        os.umask(job.umask)

    def _describe(self, cause: str) -> str:
        if "invalid exit status" in cause:
            return "exited with a status above 125"
        if self._entry is None and "limit" in cause:
            return f"{out_of_memory(self._limit)} before it could start"
        return f"trapped: {cause}"

    def _explain(self, failure: str) -> str:
        """Blame a failure on memory if that is nearly full. Modules don't report it alike."""
        full = self.memory_size() + _PAGE_BYTES > self._limit * _NEARLY_FULL
        return out_of_memory(self._limit) if full else failure


@cache
def _empty_folder() -> str:
    """Return a path to a folder that has been removed, so that nobody can put a file in it."""
    with tempfile.TemporaryDirectory(prefix="mm-") as path:
        return platform.descriptor_path(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
