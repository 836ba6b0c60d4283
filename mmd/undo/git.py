"""Runs the system's git, where no project's configuration can reach it."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import lru_cache

from mmd.undo.disk import read_or_empty
from mmd.undo.patterns import MAX_PATTERN_FILE_BYTES

_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_SECONDS = 120
_NO_CONFIGURATION = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
_USER_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


def run_in(git_dir: str, *arguments: str, stdin: bytes) -> bytes:
    """Run git in a repository of mm's own, and return what it printed before any failure."""
    return _run(arguments, {"GIT_DIR": git_dir, **_NO_CONFIGURATION}, stdin)


def user_ignores(env: Mapping[str, str]) -> bytes:
    """Return the patterns that the user has git ignore in every repository."""
    home = env.get("HOME", "/")
    folder = os.path.join(env.get("XDG_CONFIG_HOME") or f"{home}/.config", "git")
    files = (f"{folder}/config", f"{home}/.gitconfig", env.get("GIT_CONFIG_GLOBAL", ""))
    settings = b"".join(_read_through_links(file, MAX_PATTERN_FILE_BYTES) for file in files)
    variables = tuple((name, env[name]) for name in _USER_VARIABLES if name in env)
    named = _excludes_file(variables, settings) if settings else ""
    return _read_through_links(named or f"{folder}/ignore", MAX_PATTERN_FILE_BYTES)


def _read_through_links(path: str, limit: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    return read_or_empty(os.fsencode(os.path.realpath(path)), limit=limit)


@lru_cache(maxsize=16)
def _excludes_file(variables: tuple[tuple[str, str], ...], settings: bytes) -> str:
    """Ask git for `core.excludesFile`. `settings` is there to renew the cache."""
    env = {**dict(variables), "GIT_DIR": os.devnull}
    return os.fsdecode(_run(("config", "--type=path", "core.excludesFile"), env)).rstrip("\n")


def _run(arguments: tuple[str, ...], env: dict[str, str], stdin: bytes = b"") -> bytes:
    program = shutil.which("git", path=_SYSTEM_PATH)
    if not program:
        return b""
    try:
        return subprocess.run(
            [program, *arguments],
            input=stdin,
            env=env,
            cwd="/",
            capture_output=True,
            timeout=_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        return b""
