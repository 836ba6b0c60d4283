"""The questions that the arrow keys bring back."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prompt_toolkit.history import History

from mmctl import contract

MAX_FILE_BYTES = 256 << 10
MAX_QUESTION_CHARACTERS = 8000
_QUESTION_EVENTS = ("preGeneration", "preAsk")
_UNTOUCHED = ("pass", "context")


class QuestionHistory(History):
    """One JSON string a line. A question reaches the file only once hooks have let it pass."""

    def __init__(self, *, save: bool) -> None:
        super().__init__()
        self._path = Path(contract.state_dir(), "history")
        self._save = save

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            for line in reversed(self._path.read_bytes().splitlines()):
                with suppress(ValueError):
                    yield str(json.loads(line))

    def store_string(self, string: str) -> None:
        """Too early to store anything: see `keep`."""

    def keep(self, question: str, result: dict[str, Any]) -> None:
        answered = result["status"] in (contract.ANSWERED, contract.UNAPPROVED)
        if not (self._save and answered) or len(question) > MAX_QUESTION_CHARACTERS:
            return
        runs = (run for run in result["hooks"] if run["event"] in _QUESTION_EVENTS)
        if all(run["outcome"] in _UNTOUCHED for run in runs):
            with suppress(OSError):  # A conversation goes on without its history.
                self._append(f"{json.dumps(question)}\n".encode())

    def _append(self, line: bytes) -> None:
        with open(self._path, "a+b", opener=lambda path, how: os.open(path, how, 0o600)) as file:
            if file.tell() + len(line) > MAX_FILE_BYTES:
                file.seek(-MAX_FILE_BYTES // 2, os.SEEK_END)
                line = file.read().partition(b"\n")[2] + line
                file.truncate(0)
            file.write(line)
