"""Works out a box's layout from the files as they are now. This blocks, so it runs in a thread."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from mmd.errors import ProcessError
from mmd.processes import ProcessEnv
from mmd.sandbox import machine
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.command_times import CommandTimes
from mmd.sandbox.git import config, ignores
from mmd.sandbox.git.repository import Repository, open_repository
from mmd.sandbox.layout import Layout, move_aside
from mmd.sandbox.protected import STATE_FOLDER, WATCHED_NAMES, Protected, is_protected_name
from mmd.sandbox.safe_files import (
    Resolved,
    exists,
    is_within_any,
    parents,
    put_file,
    read_text,
    resolve_all,
    shown,
)
from mmd.sandbox.secrets import SecretFiles, repository_around
from mmd.sandbox.settings import UserSettings, without_credentials
from mmd.sandbox.storage import Scratch
from mmd.sandbox.survey import MAX_FOLDERS, Findings, Survey
from mmd.sandbox.toolchains import SYSTEM_FOLDERS, readable_paths
from mmd.sandbox.view import OWN_FOLDER, READ, WRITE, Mount, View, build_view

MAX_MOUNTS = 1000

Report = Callable[[str], None]
"""Takes a fact that the user and the model should know."""


class Reviewed(NamedTuple):
    controls: set[str]
    """The paths that are protected for their name's sake."""
    unreadable: set[str]


class Planner:
    def __init__(
        self,
        bounds: Bounds,
        env: ProcessEnv,
        protected: Protected,
        survey_of: Callable[[str], Survey],
        is_denied: Callable[[str], bool] | None,
    ) -> None:
        self.bounds = bounds
        self.env = env
        self.protected = protected
        self.scratch = Scratch(bounds)
        self.command_times = CommandTimes()
        self._survey_of = survey_of
        self._is_denied = is_denied
        self._skills: list[str] = []
        self._base: View | None = None
        self._controls: set[str] | None = None
        """The protected names that the last search found. None before the first."""

    @cached_property
    def settings(self) -> UserSettings:
        return UserSettings(self.env.env, self.bounds.home)

    @cached_property
    def secrets(self) -> SecretFiles:
        return SecretFiles(self.bounds, self.command_times)

    def expose(self, folders: Iterable[str]) -> bool:
        """Let commands read these too. Return whether that is more than before."""
        new = [folder for folder in folders if folder not in self._skills]
        if new:
            self._skills += new
            self._base = None
        return bool(new)

    def use_scratch(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._base = None

    def base_view(self) -> View:
        """Return the view without the mounts of single protected and secret files."""
        if (view := self._base) is None:
            bounds, env = self.bounds, self.env.env
            more = [*self._skills, *self.settings.readable]
            if repository := bounds.repository:
                more += repository.worktree_pointers()  # or `git worktree prune` would drop them
            readable = readable_paths(env, bounds.home, bounds.untrusted, more)
            view = self._base = build_view(bounds, env, self.scratch.folders, readable)
        return view

    def denied_but_tracked(self) -> list[str]:
        """Return what a `deny` rule on `read` can't hide, since git would take it for deleted."""
        repository = self.bounds.repository
        if not (repository and self._is_denied):
            return []
        tracked = (f"{repository.work_tree}/{name}" for name in repository.read_index().blob_ids())
        return list(filter(self._is_denied, tracked))

    def review(self, jobs_until_ns: float, report: Report) -> Reviewed:
        """Search the project, and deal with what commands made there. Raise `OSError`.

        A new protected file that was changed up to `jobs_until_ns` counts as a background job's.
        """
        found = self._search(self.base_view(), report)
        named = filter(is_protected_name, found.controls)
        controls = self._set_aside_new(named, report, jobs_until_ns)
        return Reviewed(
            controls, {*found.locked, *self.secrets.select(found.secrets, found.denied)}
        )

    def plan(self, in_use: Layout | None, jobs_until_ns: int, report: Report) -> Layout:
        """Review the project, and write the files that the layout needs. Raise `OSError`.

        `in_use` is the layout of a box whose background jobs may still run.
        """
        layout = Layout(View(self.base_view()))
        if in_use:
            layout.absent = set(in_use.absent)
            layout.links = dict(in_use.links)
        view = layout.view
        controls, unreadable = self.review(math.inf if in_use else jobs_until_ns, report)
        repositories = self._repositories(controls)
        placeholder = self._make_state_folder(view)
        for resolved in self._protected_paths(controls, repositories):
            _protect(layout, resolved)
        for path in sorted(unreadable | machine.socket_paths()):
            view.cover(_locked_folder_above(path) or path)
        layout.watched = [path for path in view if view.above(path)[1].is_real]
        for path in machine.root_only_paths():
            if view.at(path)[0] in SYSTEM_FOLDERS and view.at(path)[1] == READ:
                view.cover(path)
        if len(view) > MAX_MOUNTS:
            raise ProcessError(
                f"was not run, since its sandbox would have to protect or hide {len(view):,} "
                f"files, and the limit is {MAX_MOUNTS:,}. Deny whole folders, not single files"
            )
        self._write_git_files(layout, repositories, placeholder)
        for path, mount in view.items():
            is_project = path in self.bounds.untrusted
            if is_project or (mount.kind != "link" and view.above(path)[1].is_real):
                layout.remember(path)
        layout.remember(self.scratch.folders.home)  # the user may clear their cache
        return layout

    def _protected_paths(
        self, controls: set[str], repositories: list[Repository]
    ) -> list[Resolved]:
        """Return all that is protected, present or not, each folder before what it holds."""
        watched = (f"{folder}/{name}" for folder in self._tops() for name in WATCHED_NAMES)
        of_git = (path for each in repositories for path in each.controls(self.bounds.home))
        found = (path for path in controls if not _is_git_dir(path))
        named = resolve_all({*watched, *of_git, *found, *self.settings.git_sources})
        return sorted([*named, *self.protected.resolved()], key=lambda each: each.path)

    def _tops(self) -> set[str]:
        assert self.bounds.project
        return {self.bounds.project.root, self.env.cwd}

    def _search(self, view: View, report: Report) -> Findings:
        assert self.bounds.project
        roots = [self.bounds.project.root, *self.bounds.write]
        roots += self.bounds.read if self._is_denied else ()
        skipped = {path for path, mount in view.items() if not mount.is_real} | {"/proc", "/dev"}
        total = Findings([], [], [], [])
        for root in dict.fromkeys(filter(os.path.isdir, roots)):
            found = self._survey_of(root).search(skipped - {root})
            total.denied.extend(found.denied)
            if is_within_any(self.bounds.untrusted, root):
                total.controls.extend(found.controls)
                total.secrets.extend(found.secrets)
                total.locked.extend(found.locked)
            if not found.complete and self._controls is None:
                report(
                    f"only {MAX_FOLDERS:,} folders of {shown(root)} are searched for secret files"
                )
        return total

    def _set_aside_new(
        self, found: Iterable[str], report: Report, jobs_until_ns: float
    ) -> set[str]:
        """Deal with the protected names that commands have made. Return those that stay."""
        controls = set(found)
        new = [] if self._controls is None else sorted(controls - self._controls)
        made = [path for path in new if self.command_times.made(path, jobs_until_ns)]
        work_trees = [os.path.dirname(path) for path in made if path.endswith("/.git")]
        for work_tree in work_trees:
            report(
                f"{shown(work_tree)} became a git repository while commands ran. Its configuration "
                "and hooks are protected from now on; check them before git runs there outside"
            )
        cloned = [work_tree for work_tree in work_trees if work_tree not in self._tops()]
        for path in made:
            if not path.endswith("/.git") and exists(path) and not is_within_any(cloned, path):
                report(move_aside(path))
                controls.discard(path)
        self._controls = controls
        return controls

    def accept(self, path: str) -> None:
        """Take a new protected file for the user's, since they approved of writing it."""
        if self._controls is not None:
            self._controls = {*self._controls, path, *parents(path)}

    def _repositories(self, controls: set[str]) -> list[Repository]:
        work_trees = (os.path.dirname(path) for path in sorted(controls) if path.endswith("/.git"))
        found = [repository for tree in work_trees if (repository := open_repository(tree))]
        own = self.bounds.repository
        return found if not own or own in found else [own, *found]

    def _make_state_folder(self, view: View) -> str | None:
        """Create `.mm` if script hooks may use it, since only what exists can get a mount."""
        path = os.path.join(self.env.cwd, STATE_FOLDER)
        if self.protected.has_script_hooks and view.at(path)[1] == WRITE:
            with suppress(OSError):
                os.mkdir(path, 0o700)
                self.accept(path)
        return path if exists(path) else None

    def _write_git_files(
        self, layout: Layout, repositories: list[Repository], placeholder: str | None
    ) -> None:
        assert self.bounds.project
        view, own, roots = layout.view, self.scratch.folders.own, self.bounds.untrusted
        root = self.bounds.project.root
        future = Repository(root, f"{root}/.git", f"{root}/.git")
        covered = [path for path, mount in view.in_order() if mount.kind in ("masked", "hidden")]
        ignored = [
            (repository_around(path, roots) or future, path)
            for path in filter(None, [*covered, placeholder])
            if is_within_any(roots, path)
        ]
        files = ignores.ignore_files(
            ignored, self.settings.git_ignores, OWN_FOLDER, self.bounds.home
        )
        if files:
            layout.git_settings = f"{OWN_FOLDER}/{ignores.SETTINGS_NAME}"
        for number, repository in enumerate(repositories):
            path = f"{repository.common_dir}/config"
            is_own = os.path.realpath(path) == path  # a command could link it to any file
            if is_own and view.at(path)[1] == READ and (clean := clean_git_config(path)):
                files[f"git/{number}.local"] = clean
                view[path] = Mount("copy", f"{own}/git/{number}.local")
        for name, content in files.items():
            put_file(own, name, content)


def clean_git_config(path: str) -> bytes | None:
    """Return a repository's configuration without its credentials, if it has any."""
    entries = config.parse(read_text(path))
    kept = without_credentials(entries)
    return None if kept == entries else config.render(kept) or b"\n"


def _is_git_dir(path: str) -> bool:
    return path.endswith("/.git") and os.path.isdir(path) and not os.path.islink(path)


def _protect(layout: Layout, resolved: Resolved) -> None:
    view, path = layout.view, resolved.path
    for link, target in resolved.links.items():
        if view.at(link)[1] == WRITE:
            layout.links.setdefault(link, target)
    if view.at(path)[1] != WRITE or path in layout.absent:
        return
    if exists(path):
        view[path] = READ
    elif locked := _locked_folder_above(path):
        view.cover(locked)
    else:
        layout.absent.add(path)


def _locked_folder_above(path: str) -> str | None:
    """Return the folder, if any, whose mode hides `path` from mm. A command can set that mode."""
    if exists(path):
        return None
    nearest = next(filter(exists, parents(path)))
    return nearest if os.path.isdir(nearest) and not os.access(nearest, os.X_OK) else None
