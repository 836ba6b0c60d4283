"""The project that a working directory belongs to."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from mmd.paths import is_within
from mmd.sandbox.git.repository import Repository, open_repository
from mmd.sandbox.safe_files import exists, parents


class Project(NamedTuple):
    root: str
    repository: Repository | None

    @property
    def folders(self) -> tuple[str, ...]:
        """Return the root, and the git data too if that lies elsewhere."""
        if self.repository and not is_within(self.root, self.repository.common_dir):
            return (self.root, self.repository.common_dir)
        return (self.root,)


@cache
def account_home() -> str:
    with suppress(KeyError):
        return os.path.realpath(pwd.getpwuid(os.geteuid()).pw_dir or "/")
    return "/"


def home_of(env: Mapping[str, str]) -> str:
    return _real_home(env.get("HOME", ""))


@lru_cache
def _real_home(home: str) -> str:
    return os.path.realpath(home) if os.path.isabs(home) else account_home()


def holds_a_home(folder: str, home: str) -> bool:
    return is_within(folder, home) or is_within(folder, account_home())


def find_project(cwd: str, home: str) -> Project | None:
    """Return the git work tree around `cwd`, or else `cwd`. Neither may be or hold a home."""
    candidates = _below_homes(cwd, home)
    for folder in candidates:
        if exists(f"{folder}/.git") and _is_own(f"{folder}/.git", cwd):
            repository = open_repository(folder)
            if repository and holds_a_home(repository.common_dir, home):
                repository = None
            return Project(folder, repository)
    return Project(cwd, None) if candidates else None


@lru_cache
def _below_homes(cwd: str, home: str) -> tuple[str, ...]:
    return tuple(folder for folder in (cwd, *parents(cwd)) if not holds_a_home(folder, home))


def _is_own(dot_git: str, cwd: str) -> bool:
    """Anyone can put a `.git` in a shared folder such as /tmp, to widen the projects under it."""
    with suppress(OSError):
        return os.lstat(dot_git).st_uid in (os.geteuid(), os.stat(cwd).st_uid)
    return False
