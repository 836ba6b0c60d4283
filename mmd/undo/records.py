"""The records of a session's questions. Each is a file, whose name holds its state."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

import msgspec
from msgspec import Struct

from mmd.errors import MmError
from mmd.undo.changes import Change
from mmd.undo.disk import write_whole

MAX_RECORDS = 100
"""For each session."""
SET_ASIDE = "copies"
BY_OTHERS = "changed while no call was running"

Stage = Literal["open", "blank", "done", "undoing", "undone", "redoing"]
"""A question is `blank` if its calls could change files, and no change was seen."""


class Record(Struct):
    """What one question did to a project."""

    root: bytes
    question: str
    protected: list[bytes] = []
    written: set[bytes] = set()
    """What the file tools saved. These are named even where a scan does not look."""
    changes: list[Change] = []
    unrecorded: dict[bytes, str] = {}
    """Paths that changed and can't be restored, each with the reason."""
    refs: list[tuple[bytes, bytes, bytes]] = []
    outside: list[tuple[str, str]] = []
    """What left the sandbox: a description, and the command or the path."""
    unseen: list[tuple[str, str]] = []
    """Where more may have changed: a description, and a name if there is one."""
    interrupted: bool = False
    lost: list[Change] = []
    """Files that others deleted. One may live on under a new name, so undo saves copies."""

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.unrecorded or self.refs or self.outside)

    def sizes(self) -> dict[bytes, int]:
        """Return the digest and the size of each content that the changes need."""
        changes = (*self.changes, *self.lost)
        states = (state for change in changes for state in (change.before, change.after))
        return {state.digest: state.size for state in states if state and state.digest}


_decode = msgspec.msgpack.Decoder(Record).decode


class RecordFile(NamedTuple):
    """A record's file. It gets a new, highest number whenever it is undone or redone."""

    folder: Path
    number: int
    project: str
    stage: Stage

    @property
    def path(self) -> Path:
        return self.folder / f"{self.number}.{self.project}.{self.stage}"

    @property
    def before(self) -> Path:
        """Return where an open record has the snapshot that it started from."""
        return self.path.with_suffix(".before")

    def read(self) -> Record:
        try:
            return _decode(self.path.read_bytes())
        except msgspec.DecodeError:
            self.remove()
            raise MmError("the record of that question was damaged, and is now removed") from None

    def write(self, record: Record) -> None:
        write_whole(self.path, msgspec.msgpack.encode(record))

    def remove(self) -> None:
        self.before.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


class SessionRecords:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self, *stages: Stage) -> list[RecordFile]:
        """Return the records in these stages, or all of them, the oldest first."""
        return sorted(file for file in self._listing() if not stages or file.stage in stages)

    def new(self, project: str, stage: Stage) -> RecordFile:
        """Return the name for a record that is later than all others."""
        number = max((file.number for file in self._listing()), default=0) + 1
        return RecordFile(self.folder, number, project, stage)

    def advance(self, file: RecordFile, stage: Stage) -> RecordFile:
        advanced = self.new(file.project, stage)
        file.path.rename(advanced.path)
        os.utime(advanced.path)
        return advanced

    def trim(self) -> None:
        for files in (self.files("done", "undone"), self.files("blank")):
            for file in files[:-MAX_RECORDS]:
                file.remove()

    def set_aside(self, name: bytes, digest: bytes, content: bytes) -> Path:
        """Save a content where the user can fetch it."""
        path = self.folder / SET_ASIDE / digest.hex()[:12] / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
        return path

    def leave_news(self, text: str) -> None:
        """Keep a text for the session's model, which may not be running."""
        with open(self.folder / "news", "a", errors="replace") as news:
            news.write(f"{text}\n")

    def take_news(self) -> str:
        path, text = self.folder / "news", ""
        with suppress(OSError):
            text = path.read_text(errors="replace")
            path.unlink()
        return text.strip()

    def _listing(self) -> Iterator[RecordFile]:
        with suppress(FileNotFoundError):
            for name in os.listdir(self.folder):
                match name.split("."):
                    case [number, project, stage] if stage in get_args(Stage) and number.isdigit():
                        yield RecordFile(self.folder, int(number), project, cast(Stage, stage))
