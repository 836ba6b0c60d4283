"""Keep machine code in sealed memory and on disk. All of this blocks: call it in a thread."""

import hashlib
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

import structlog

from mmclient import contract, platform
from mmd.hooks.wasm.protocol import ENGINE_SETTINGS

MAX_DISK_BYTES = 1 << 30
MAX_DISK_FILES = 256
_CHECKSUM_BYTES = 32

log = structlog.get_logger()


class MachineCode:
    """A compiled module that all workers map, and that nobody can change under them."""

    def __init__(self, content: bytes) -> None:
        self.size = len(content)
        self.descriptor = platform.memory_file("module")
        weakref.finalize(self, os.close, self.descriptor)
        with open(self.descriptor, "wb", closefd=False) as file:
            file.write(content)
        platform.seal(self.descriptor)


class DiskCache:
    """Stores each module's code after a checksum, because wasmtime runs it unchecked."""

    def __init__(self) -> None:
        self._folder = Path(contract.cache_dir(), "wasm")

    def load(self, digest: str) -> MachineCode | None:
        path = self._path(digest)
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_uid != os.getuid() or status.st_size > MAX_DISK_BYTES:
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(path, content):
            log.warning("wasm cache corrupt", file=str(path))
            return None
        with suppress(OSError):
            os.utime(path)
        return MachineCode(content)

    def save(self, digest: str, content: bytes) -> None:
        """Write the code to the cache. A failure costs only time, so it is just logged."""
        path = self._path(digest)
        try:
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder.parent) as drafts:
                draft = Path(drafts, path.name)
                draft.touch(0o600)
                draft.write_bytes(_checksum(path, content) + content)
                draft.replace(path)
            self._prune()
        except OSError as error:
            log.warning("wasm cache not saved", error=str(error))

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}-{_engine_tag()}"

    def _prune(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        files.sort(key=lambda file: file[0].st_mtime_ns, reverse=True)
        total = 0
        for newer, (status, path) in enumerate(files):
            total += status.st_size
            if newer >= MAX_DISK_FILES or total > MAX_DISK_BYTES:
                path.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    """Hash the file's name with its content, so that one module is never taken for another."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(content)
    return checksum.digest()


@cache
def _engine_tag() -> str:
    from importlib.metadata import version  # slow to import

    settings = hashlib.sha256(repr((contract.VERSION, ENGINE_SETTINGS)).encode()).hexdigest()
    return f"{version('wasmtime')}-{settings[:8]}"
