"""The file of earlier questions: one JSON pair of session and question a line, oldest first."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from mmclient import contract

MAX_FILE_BYTES = 256 << 10


def load() -> list[str]:
    with suppress(FileNotFoundError), _locked("rb") as file:
        return [question for _, question in _entries(file)]
    return []


def append(session: str, question: str) -> None:
    """Add a question. A file that is full loses its older half."""
    line = _line(session, question)
    with _locked("a+b") as file:
        if file.seek(0, os.SEEK_END) + len(line) > MAX_FILE_BYTES:
            file.seek(-MAX_FILE_BYTES // 2, os.SEEK_END)
            line = file.read().partition(b"\n")[2] + line
            file.truncate(0)
        file.write(line)


def forget(sessions: set[str]) -> None:
    with suppress(FileNotFoundError), _locked("r+b") as file:
        kept = [_line(session, text) for session, text in _entries(file) if session not in sessions]
        file.seek(0)
        file.writelines(kept)
        file.truncate()


@contextmanager
def _locked(mode: str) -> Iterator[IO[bytes]]:
    path = os.path.join(contract.state_dir(), "history")
    with open(path, mode, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _line(session: str, question: str) -> bytes:
    return f"{json.dumps([session, question])}\n".encode()


def _entries(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    for line in lines:
        with suppress(ValueError):  # a crash may have cut it short
            match json.loads(line):
                case [str(session), str(question)]:
                    yield session, question
