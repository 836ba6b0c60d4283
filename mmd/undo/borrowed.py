"""The contents of files that git already holds."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mmd.undo.disk import closing

_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_GIT_SECONDS = 120
_BATCH_BYTES = 32 << 20


class Borrowed:
    """Hard links to a project's git objects, in a bare repository of mm's own.

    They spare a large project its first copy, and outlast `git gc` and `rm -rf .git`.
    """

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir

    def borrow(self, objects: bytes, digests: Sequence[bytes]) -> dict[bytes, int]:
        """Link a repository's objects, and return the sizes of those digests that are now held."""
        for folder in ("refs", "objects"):
            (self._git_dir / folder).mkdir(parents=True, exist_ok=True)
        (self._git_dir / "HEAD").write_text("ref: refs/heads/none\n")
        with suppress(OSError):  # another file system, for one: the files are copied instead
            for name in os.listdir(objects):
                if len(name) == 2 or name == b"pack":
                    self._link_all(objects, name)
        with ThreadPoolExecutor() as pool:  # git is slow to open loose objects
            first, second = pool.map(self._sizes, (digests[::2], digests[1::2]))
        return first | second

    def read(self, sizes: Mapping[bytes, int]) -> Iterator[bytes]:
        """Yield the contents of these digests, less any that git cannot read."""
        batch: list[bytes] = []
        room = _BATCH_BYTES
        for digest, size in sizes.items():
            batch.append(digest)
            if (room := room - size) < 0:
                yield from self._read_batch(batch)
                batch, room = [], _BATCH_BYTES
        if batch:
            yield from self._read_batch(batch)

    def release(self) -> None:
        shutil.rmtree(self._git_dir, ignore_errors=True)

    def _link_all(self, objects: bytes, folder: bytes) -> None:
        own = self._git_dir / "objects" / os.fsdecode(folder)
        own.mkdir(exist_ok=True)
        with (
            closing(os.open(os.path.join(objects, folder), os.O_DIRECTORY)) as source,
            closing(os.open(own, os.O_DIRECTORY)) as target,
            os.scandir(source) as entries,
        ):
            for entry in entries:
                name = entry.name
                wanted = folder != b"pack" or name.endswith((".pack", ".idx"))
                if wanted and entry.is_file(follow_symlinks=False):
                    try:
                        os.link(
                            name, name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False
                        )
                    except (FileExistsError, FileNotFoundError):
                        continue

    def _sizes(self, digests: Sequence[bytes]) -> dict[bytes, int]:
        lines = self._cat_file("--batch-check=%(objectsize)", digests).splitlines()
        answers = zip(digests, lines, strict=False)
        return {digest: int(line) for digest, line in answers if line.isdigit()}

    def _read_batch(self, digests: list[bytes]) -> Iterator[bytes]:
        output = self._cat_file("--batch=%(objectsize)", digests)
        start = 0
        while (end := output.find(b"\n", start)) >= 0:
            header, start = output[start:end], end + 1
            if header.isdigit():
                yield output[start : start + int(header)]
                start += int(header) + 1

    def _cat_file(self, mode: str, digests: Collection[bytes]) -> bytes:
        names = "".join(f"{digest.hex()}\n" for digest in digests).encode()
        if not (git := shutil.which("git", path=_SYSTEM_PATH)):
            return b""
        # Nothing of the project's or the user's is in reach, so git runs no program of theirs.
        env = {
            "GIT_DIR": str(self._git_dir),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        command = [git, "cat-file", "--buffer", mode]
        try:
            return subprocess.run(
                command, input=names, env=env, cwd="/", capture_output=True, timeout=_GIT_SECONDS
            ).stdout
        except subprocess.TimeoutExpired:
            return b""
