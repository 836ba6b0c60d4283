"""The environment that a tool's commands and servers see."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from mmd.processes import Place


def _looks_secret(name: str) -> bool:
    name = name.upper()
    return name.endswith(("_KEY", "_TOKEN")) or "SECRET" in name or "PASSWORD" in name


def without_secrets(place: Place, hidden: Collection[str], passed: Collection[str]) -> Place:
    """Leave out the `hidden` variables and those named like secrets, but for `passed` globs."""
    env = {
        name: value
        for name, value in place.env.items()
        if not (name in hidden or _looks_secret(name))
        or any(fnmatchcase(name, pattern) for pattern in passed)
    }
    return Place(place.cwd, env, place.umask)
