"""Where a work tree keeps its git data, and which parts of that make git run programs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from mmd.paths import is_within
from mmd.sandbox.git import config
from mmd.sandbox.git.index import Index
from mmd.sandbox.safe_files import exists, read_text

CONTROL_NAMES = ("config", "config.worktree", "commondir", "gitdir", "hooks")
_MAX_MODULE_DEPTH = 8


class Repository(NamedTuple):
    work_tree: str
    git_dir: str
    common_dir: str
    """The same as `git_dir`, except in a linked worktree."""

    def read_index(self) -> Index:
        return Index(self.git_dir, self.common_dir)

    def settings(self, home: str) -> Iterator[tuple[str, list[config.Entry]]]:
        files = [f"{self.common_dir}/config", f"{self.git_dir}/config.worktree"]
        return config.with_includes(files, home)

    def worktree_pointers(self) -> list[str]:
        return [f"{worktree.work_tree}/.git" for worktree in _worktrees(self.common_dir)]

    def controls(self, home: str) -> Iterator[str]:
        """Yield the paths, present or not, through which git can be made to run a program."""
        for git_dir in _with_modules(self.common_dir, _MAX_MODULE_DEPTH):
            for name in ("config", "config.worktree", "commondir"):
                yield f"{git_dir}/{name}"
            yield from _with_links(f"{git_dir}/hooks")
            for worktree in _worktrees(git_dir):
                for name in ("config.worktree", "commondir", "gitdir"):
                    yield f"{worktree.git_dir}/{name}"
        # With its own HEAD, the work tree would pass for a bare repository.
        yield f"{self.work_tree}/HEAD"
        for file, entries in self.settings(home):
            yield file
            if hooks := config.last_value(entries, "core.hookspath"):
                folder = config.path_of(hooks, self.work_tree, home)
                # Husky's generated hooks, in `.husky/_`, run those of the folder above.
                yield from _with_links(folder.removesuffix("/_"))


def open_repository(work_tree: str) -> Repository | None:
    """Return the repository of a folder that has a `.git`, unless that points to another's.

    A pointer can be aimed anywhere, so a target outside the work tree must point back.
    """
    dot_git = os.path.join(work_tree, ".git")
    if os.path.isdir(dot_git) and not os.path.islink(dot_git):
        return Repository(work_tree, dot_git, dot_git)
    pointer = read_text(dot_git).removeprefix("gitdir:") if os.path.isfile(dot_git) else ".git"
    git_dir = _follow(work_tree, pointer)
    if not exists(f"{git_dir}/HEAD"):
        return None
    worktrees = os.path.dirname(git_dir)
    back_pointer = _follow(git_dir, read_text(f"{git_dir}/gitdir"))
    # Whoever made the work tree could have written a back pointer that lies within it.
    is_vouched_for = back_pointer == dot_git and not is_within(work_tree, git_dir)
    if os.path.basename(worktrees) == "worktrees" and is_vouched_for:
        return Repository(work_tree, git_dir, os.path.dirname(worktrees))
    own_tree = config.last_value(config.parse(read_text(f"{git_dir}/config")), "core.worktree")
    if is_within(work_tree, git_dir) or (own_tree and _follow(git_dir, own_tree) == work_tree):
        return Repository(work_tree, git_dir, git_dir)
    return None


def _worktrees(common_dir: str) -> Iterator[Repository]:
    """Yield the linked worktrees that exist, and that point back."""
    for git_dir in _subfolders(f"{common_dir}/worktrees"):
        work_tree = os.path.dirname(_follow(git_dir, read_text(f"{git_dir}/gitdir")))
        if (repository := open_repository(work_tree)) and repository.git_dir == git_dir:
            yield repository


def _follow(folder: str, pointer: str) -> str:
    return os.path.realpath(os.path.join(folder, pointer.strip().replace("\0", "")))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def _subfolders(folder: str) -> list[str]:
    return [entry.path for entry in _entries(folder) if entry.is_dir(follow_symlinks=False)]


def _with_links(folder: str) -> list[str]:
    """Return a folder of hooks and the links in it, whose targets matter as much."""
    return [folder, *(entry.path for entry in _entries(folder) if entry.is_symlink())]


def _with_modules(git_dir: str, depth: int) -> Iterator[str]:
    yield git_dir
    yield from _modules_in(f"{git_dir}/modules", depth)


def _modules_in(folder: str, depth: int) -> Iterator[str]:
    """A submodule's name may hold slashes."""
    for subfolder in _subfolders(folder) if depth else ():
        if exists(f"{subfolder}/config"):
            yield from _with_modules(subfolder, depth - 1)
        else:
            yield from _modules_in(subfolder, depth - 1)
