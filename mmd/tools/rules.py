"""Whether an `allow` rule spares a call its approval."""

import asyncio
import glob
import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from mmd.config.values import RELAY_TOOL, AllowRule
from mmd.policy.secrets import is_secret_name
from mmd.tools.base import Action


class _ExactRule(AllowRule, frozen=True):
    """Covers one subject that the user has seen, letter for letter."""


class _FolderRule(AllowRule, frozen=True):
    """Covers the ordinary files of a folder. A yes to one of those is no yes to a secret."""


async def allows(rules: Sequence[AllowRule], tool: str, action: Action) -> bool:
    patterns = []
    for rule in rules:
        if isinstance(rule, _ExactRule):
            if (rule.tool, rule.pattern) == (tool, action.path or action.subject):
                return True
        elif isinstance(rule, _FolderRule) and is_secret_name(action.subject):
            continue
        elif fnmatchcase(tool, rule.tool):
            if rule.pattern is None:
                return True
            patterns.append(rule.pattern)
    if tool == "bash" and patterns:
        return await asyncio.to_thread(_line_fits, action.subject, patterns)
    if action.path:
        return any(_file_fits(action.path, action.subject, pattern) for pattern in patterns)
    return any(fnmatchcase(action.subject, pattern) for pattern in patterns)


def session_rule(tool: str, action: Action) -> tuple[AllowRule, str]:
    """The rule that "allow for this session" adds, and a phrase for what it covers."""
    if tool == "bash":
        return _ExactRule(tool, action.subject), "this exact command"
    if tool == RELAY_TOOL:
        return _ExactRule(tool, action.subject), f"questions to {action.subject}"
    if not action.path:
        return AllowRule(glob.escape(tool)), f"every call of {tool}"
    if os.path.isabs(action.subject) or is_secret_name(action.subject):
        return _ExactRule(tool, action.path), f"{tool} on this file"
    inside = glob.escape(action.path.removesuffix(action.subject)) + "*"
    return _FolderRule(tool, inside), f"{tool} on files in the working directory"


def _file_fits(path: str, shown: str, pattern: str) -> bool:
    """A relative pattern fits only inside the working directory, where `shown` is relative."""
    if os.path.isabs(pattern):
        return fnmatchcase(path, pattern)
    return not os.path.isabs(shown) and fnmatchcase(shown, pattern.removeprefix("./"))


def _line_fits(line: str, patterns: Sequence[str]) -> bool:
    from mmd.tools.shell import plain_commands  # loads the parser

    globs = [each for pattern in patterns for each in _word_globs(pattern)]
    commands = ["\0".join(words) for words in plain_commands(line) or ()]
    return bool(commands) and all(
        any(fnmatchcase(command, each) for each in globs) for command in commands
    )


def _word_globs(pattern: str) -> list[str]:
    """Words are joined by NUL, so that a quoted space cannot pass for the end of a word."""
    try:
        words = shlex.split(pattern)
    except ValueError:
        return []
    whole = "\0".join(words)
    return [whole, whole.removesuffix("\0*")]
