"""Has git ignore what a box covers, which it would otherwise list, add or try to remove."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from mmd.paths import is_within, relative_to
from mmd.sandbox.git import config
from mmd.sandbox.git.repository import Repository
from mmd.sandbox.safe_files import read_text

SETTINGS_NAME = "git/config"
_SPECIAL = re.compile(r"[*?\[\\ ]")


def ignore_files(
    covered: Iterable[tuple[Repository, str]], user_ignores: bytes, folder: str, home: str
) -> dict[str, bytes]:
    """Return the files to put in `folder`. Each repository gets the user's patterns too."""
    patterns: defaultdict[Repository, list[str]] = defaultdict(list)
    for repository, path in covered:
        patterns[repository].append(f"/{_escape(relative_to(repository.work_tree, path) or '')}\n")
    files = {}
    includes = []
    for number, (repository, lines) in enumerate(patterns.items()):
        name = f"git/{number}"
        before = _own_ignores(repository, home) or user_ignores
        files[f"{name}.ignore"] = before + os.fsencode("\n" + "".join(lines))
        setting = config.Entry("core", None, "excludesFile", f"{folder}/{name}.ignore")
        files[f"{name}.config"] = config.render([setting])
        condition = f"gitdir:{_escape(repository.git_dir)}"
        includes.append(config.Entry("includeIf", condition, "path", f"{folder}/{name}.config"))
    return files | {SETTINGS_NAME: config.render(includes)} if files else {}


def _own_ignores(repository: Repository, home: str) -> bytes:
    """A stranger's repository could name any file, so only a list of patterns in it is read."""
    entries = [entry for _, entries in repository.settings(home) for entry in entries]
    if named := config.last_value(entries, "core.excludesfile"):
        path = os.path.realpath(config.path_of(named, repository.work_tree, home))
        if is_within(repository.work_tree, path) and re.search("ignore|exclude", named):
            return os.fsencode(read_text(path))
    return b""


def _escape(path: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", path).replace("\n", "?")
