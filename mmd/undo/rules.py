"""Which names of a project are left out of its snapshots."""

import hashlib
import os
import re
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from mmd.policy.secrets import is_secret_name
from mmd.undo.git_data import GitData
from mmd.undo.patterns import Patterns
from mmd.undo.snapshot import Kind

DEPENDENCY_FOLDERS = (b"node_modules", b".venv")
_FILTERED = re.compile(rb"^[ \t]*(\S+)[ \t].*?\b(?:filter|working-tree-encoding)=", re.MULTILINE)


class Rules(Struct, frozen=True):
    """What applies in one folder, from it and from those above."""

    ignores: Patterns = Patterns()
    filtered: Patterns = Patterns()
    """Files that git rewrites as it stores them, so that its objects are no copies."""
    repository: GitData | None = None
    untracked: Kind | None = None
    """In a folder that is entered only for its tracked files, why the others are left out."""
    key: bytes = b""

    def with_ignores(self, prefix: bytes, text: bytes) -> "Rules":
        if not text:
            return self
        return replace(self, ignores=self.ignores.plus(prefix, text), key=_hash(self.key, text))

    def with_attributes(self, prefix: bytes, text: bytes) -> "Rules":
        patterns = b"\n".join(_FILTERED.findall(text))
        return replace(self, filtered=self.filtered.plus(prefix, patterns))

    def below(self, prefix: bytes, name: bytes) -> "Rules":
        """Return the rules that a subfolder starts with."""
        reason = self.reason_if_untracked(prefix, name, is_folder=True)
        return self if reason is self.untracked else replace(self, untracked=reason)

    def tracked(self, prefix: bytes) -> dict[bytes, bytes]:
        return self.repository.tracked(prefix) if self.repository else {}

    def key_with(self, tracked: Collection[bytes]) -> bytes:
        return _hash(self.key, b"%d" % (self.untracked or 0), *tracked)

    def reason_if_untracked(self, prefix: bytes, name: bytes, is_folder: bool) -> Kind | None:
        if self.untracked:
            return self.untracked
        if self.ignores.match(prefix, name + b"/" if is_folder else name):
            return Kind.IGNORED
        if is_folder:
            return Kind.DEPENDENCIES if name in DEPENDENCY_FOLDERS else None
        return Kind.SECRET if is_secret_name(os.fsdecode(prefix + name)) else None


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha1(b"\0".join(parts), usedforsecurity=False).digest()
