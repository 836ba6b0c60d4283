"""Matches the pattern of a `read(…)`, `write(…)` or `edit(…)` rule against a path."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from mmd.paths import is_within
from mmd.policy.rule import Rule

MAX_VARIANTS = 256

_WILDCARD = re.compile(r"[*?\[]|\{[^{}]*,")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Folders(Struct, frozen=True):
    """What the paths in rules are relative to. All but `home` have their links resolved."""

    cwd: str
    home: str
    project: str | None = None
    writable: tuple[str, ...] = ()
    """More folders in which commands can plant links, beside `cwd` and `project`."""


def has_wildcard(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern)) or pattern.endswith("/")


class PathPattern:
    """A folder, and globs for the paths under it.

    A `strict` pattern is for `allow`. Any other is for `deny` and `ask`, and errs towards matching.
    """

    def __init__(self, rule: Rule, folders: Folders, *, strict: bool) -> None:
        assert rule.pattern
        self._strict = strict
        self._by_component = rule.claude is not None
        head, tail = _split(rule.pattern)
        roots = _strict_roots(head, folders) if strict else _loose_roots(head, tail, folders)
        self._roots = list(dict.fromkeys(roots))
        self._prefixes = tuple(os.path.join(root, "") for root in self._roots)
        self._globs = () if tail is None else _expand(tail, double_star=not self._by_component)

    def matches(self, path: str) -> bool:
        if not self._globs:
            covers_contents = self._by_component or not self._strict
            return path in self._roots or (covers_contents and path.startswith(self._prefixes))
        return path.startswith(self._prefixes) and any(
            self._matches_rest(path.removeprefix(prefix), glob)
            for prefix in self._prefixes
            if path.startswith(prefix)
            for glob in self._globs
        )

    def _matches_rest(self, rest: str, pattern: str) -> bool:
        if self._by_component:
            return _leads_to(pattern.split("/"), rest.split("/"))
        # The second test lets `app/[id]/page.tsx` name a file, as it seems to.
        return fnmatch.fnmatchcase(rest, pattern) or (
            "[" in pattern and fnmatch.fnmatchcase(rest, pattern.replace("[", glob.escape("[")))
        )


def _split(pattern: str) -> tuple[str, str | None]:
    """Return the folders before the first wildcard, and the rest. `docs/` means `docs/*`."""
    if pattern.endswith("/") or pattern in (".", "..", "~"):
        pattern = os.path.join(pattern, "*")
    if not (wildcard := _WILDCARD.search(pattern)):
        return pattern, None
    cut = pattern.rfind("/", 0, wildcard.start()) + 1
    return pattern[:cut], re.sub(r"/(\.?/)+", "/", pattern[cut:])


def _absolute(head: str, base: str, folders: Folders) -> str:
    if head.startswith("~/"):
        base, head = folders.home, head[2:].lstrip("/")
    return "/" + os.path.normpath(os.path.join(base, head)).lstrip("/")


def _strict_roots(head: str, folders: Folders) -> Iterator[str]:
    """Resolve a folder's links, except those that a command could have planted."""
    writable = (folders.cwd, folders.project or folders.cwd, *folders.writable)
    resolved = "/"
    for name in _absolute(head, folders.cwd, folders).split("/")[1:]:
        may_be_planted = any(is_within(folder, resolved) for folder in writable)
        resolved = os.path.join(resolved, name)
        if not may_be_planted:
            resolved = os.path.realpath(resolved)
    yield resolved


def _loose_roots(head: str, tail: str | None, folders: Folders) -> Iterator[str]:
    """Match from the project's top too, so that starting in a subfolder lifts no rule."""
    if not head and tail and tail.startswith("*") and "/" not in tail.removeprefix("**/"):
        yield "/"
        return
    from_top = folders.project and not head.startswith("..")
    for base in {folders.cwd, folders.project if from_top else None}:
        if base:
            root = _absolute(head, base, folders)
            yield root
            if _has_link(root, base):
                yield os.path.realpath(root)


def _has_link(path: str, real_folder: str) -> bool:
    """Look only at the part below a folder that is known to have none: rules can be many."""
    while not is_within(path, real_folder):
        if os.path.islink(path):
            return True
        path = os.path.dirname(path)
    return False


@lru_cache(maxsize=1024)
def _expand(pattern: str, *, double_star: bool) -> tuple[str, ...]:
    """Expand `{a,b}` into plain globs. With `double_star`, expand `**/` into nothing and `*/`."""
    done: list[str] = []
    pending = [pattern]
    while pending and len(done) <= MAX_VARIANTS:
        text = pending.pop()
        if found := _ALTERNATIVES.search(text):
            choices = found[1].split(",")
        elif double_star and (found := re.search(r"(?<![^/])\*\*/", text)):
            choices = ["", "*/"]
        else:
            done.append(text)
            continue
        pending += (text[: found.start()] + choice + text[found.end() :] for choice in choices)
    return tuple(done)


def is_too_varied(pattern: str) -> bool:
    """Return whether a pattern expands into more globs than mm will try."""
    return len(_expand(pattern, double_star=True)) > MAX_VARIANTS


def _leads_to(globs: list[str], names: list[str]) -> bool:
    """Return whether the globs match the path or one of its folders, as in a .gitignore."""
    reached = {0}
    for one in globs:
        if one == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {
                at + 1 for at in reached if at < len(names) and fnmatch.fnmatchcase(names[at], one)
            }
    return bool(reached)
