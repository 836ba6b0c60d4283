"""A scratch project, with an undo store beside it."""

import os
import stat
import subprocess
from contextlib import contextmanager

from mmd.undo import report
from mmd.undo.records import Record
from mmd.undo.scan import Project
from mmd.undo.store import Store

GIT_ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.org",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.org",
}


def tree(root):
    """The mode and the content of all that is below a folder, less git's data."""
    found = {}
    for folder, subfolders, files in os.walk(os.fsencode(root)):
        subfolders[:] = [name for name in subfolders if name != b".git"]
        for name in {*subfolders, *files} - {b".git"}:
            path = os.path.join(folder, name)
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, os.fsencode(root))] = (mode, content)
    return found


class Scratch:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.root = self.folder / "project"
        self.root.mkdir()
        self.store = Store(self.folder / "store")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | GIT_ENV
        self.project = Project(bytes(self.root), lambda: b"*.swp", protected=lambda: self.protected)
        self.protected = []

    def sh(self, script, stdin=None):
        command = ["bash", "-euc", script]
        return subprocess.check_output(command, cwd=self.root, env=self.env, input=stdin)

    def commit(self):
        self.sh("git init -qb main; git add -A; git commit -qm start")

    def add_many(self):
        """Add enough files for a repository's objects to be borrowed."""
        (self.root / "many").mkdir()
        for number in range(210):
            (self.root / "many" / str(number)).write_text(f"file {number}\n")

    def tree(self):
        return tree(self.root)

    def open(self, session="s"):
        record = Record(self.project.root, "question")
        file, self.too_large = self.store.open(session, self.project, record, b"")
        return file, record

    @contextmanager
    def question(self, session="s"):
        file, record = self.open(session)
        yield record
        self.store.close(file, self.project, record, b"")

    def ask(self, script, session="s"):
        with self.question(session) as record:
            self.sh(script)
        return record

    def restore(self, direction, session="s"):
        found = self.store.restore(session, direction)
        return found and report.of_restore(*found, direction)

    def undo(self, session="s"):
        return self.restore("undo", session)

    def redo(self, session="s"):
        return self.restore("redo", session)

    def holds(self, content):
        files = (path for path in self.store.folder.rglob("*") if path.is_file())
        return any(content in path.read_bytes() for path in files)
