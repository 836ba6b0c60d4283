"""Reads the Markdown files that instruct a model: AGENTS.md, CLAUDE.md and SKILL.md."""

import os
from collections.abc import Callable

from mmd.config.rules_in_force import RulesInForce
from mmd.errors import ToolError
from mmd.paths import is_within
from mmd.tools import disk
from mmd.tools.text import LEGACY_ENCODING, decode, with_newlines

MAX_INSTRUCTION_CHARACTERS = 100_000
GUIDE_NAMES = ("AGENTS.md", "CLAUDE.md")
"""In each folder, the first of these that exists is read."""
SKILL_FILE = "SKILL.md"

Warn = Callable[[str], object]


def printable(text: str) -> str:
    """Return `text` with a mark in place of each byte of a file's name that is not UTF-8."""
    return text.encode(errors="replace").decode()


def resolve_markdown(path: str, project_root: str, rules: RulesInForce) -> str:
    """Return where `path` leads. Raises `ToolError` if that file must not go to a model.

    A repository, or a command that ran in it, can leave a link to any of the user's files.
    """
    target = os.path.realpath(path)
    if not target.lower().endswith(".md"):
        raise ToolError("it is a link to a file that is not Markdown")
    if printable(path + target) != path + target:
        raise ToolError("its path is not UTF-8")
    leaves_project = is_within(project_root, path) and not is_within(project_root, target)
    if leaves_project and os.path.basename(target) not in (*GUIDE_NAMES, SKILL_FILE):
        raise ToolError("it is a link to a file of another name outside the project")
    if target != path and rules.refusal_to_read(target):
        raise ToolError("it is a link to a file that a `deny` rule forbids reading")
    return target


def read_markdown(target: str, warn: Warn) -> str:
    """Return the text at a path that `resolve_markdown` gave. Raises `ToolError`."""
    if (data := disk.load(target)) is None:
        raise ToolError("it is a link to nothing")
    text, encoding = decode(data)
    if encoding.name == LEGACY_ENCODING:
        warn(f"{target} is not UTF-8, so it is read as Latin-1; save it as UTF-8")
    return with_newlines(text)


def check_length(instructions: str) -> None:
    if len(instructions) > MAX_INSTRUCTION_CHARACTERS:
        raise ToolError(f"it is over the limit of {MAX_INSTRUCTION_CHARACTERS:,} characters")
