"""A Claude Code hook's `if`: one permission rule.

In doubt the hook runs, so that no guard is dodged, but its `allow` does not count.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from fnmatch import fnmatchcase

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from mmd.config.claude_names import tool_names
from mmd.config.values import FILE_TOOLS, RELAY_TOOL, AllowRule
from mmd.messages import Json

MAX_LINE_CHARACTERS = 100_000
_MAX_WRAPPER_WORDS = 32
_BASH = Language(tree_sitter_bash.language())
_WRAPPERS = {
    "command",
    "env",
    "exec",
    "nice",
    "nohup",
    "stdbuf",
    "sudo",
    "time",
    "timeout",
    "xargs",
}
_ONE_PLAIN_COMMAND = re.compile(r"[^;&|<>$`()\\\0-\x1f]*")


class Fit(Enum):
    NO = auto()
    MAYBE = auto()
    YES = auto()


def fit(rule: AllowRule, tool: str, their_input: Json, roots: Mapping[str, str]) -> Fit:
    """`roots` gives the folder that each prefix of a path pattern stands for."""
    names = tool_names(tool)
    named = any(fnmatchcase(name, rule.tool) or name.startswith(f"{rule.tool}__") for name in names)
    if not (named or (tool, rule.tool) == ("write", "Edit")):  # Edit rules cover every change
        return Fit.NO
    if rule.pattern is None:
        found = Fit.YES
    elif tool == "bash":
        found = _line_fit(rule.pattern, str(their_input.get("command", "")))
    elif tool == RELAY_TOOL:
        found = Fit.YES if _fits(str(their_input.get("subagent_type")), rule.pattern) else Fit.NO
    elif tool in FILE_TOOLS:
        found = _path_fit(rule.pattern, str(their_input.get("file_path", "")), roots)
    else:
        found = Fit.MAYBE
    return found if named or found is Fit.NO else Fit.MAYBE


def _fits(text: str, pattern: str) -> bool:
    """Only `*` is special. `git *` and the older `git:*` both fit a bare `git`."""
    wild = "*".join(map(glob.escape, re.sub(r":\*$", " *", pattern).split("*")))
    return fnmatchcase(text, wild) or fnmatchcase(text, wild.removesuffix(" *"))


def _line_fit(pattern: str, line: str) -> Fit:
    if _fits(line.strip(), pattern):
        return Fit.YES if _ONE_PLAIN_COMMAND.fullmatch(line) else Fit.MAYBE
    if len(line) > MAX_LINE_CHARACTERS:
        return Fit.MAYBE
    root = Parser(_BASH).parse(line.encode()).root_node
    if root.has_error:
        return Fit.MAYBE
    return Fit.MAYBE if any(_may_fit(node, pattern) for node in _descendants(root)) else Fit.NO


def _descendants(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children


def _may_fit(node: Node, pattern: str) -> bool:
    if node.type == "file_redirect":  # the grammar takes the `push` of `git >log push` for a file
        return len(node.children_by_field_name("destination")) > 1
    if node.type in ("declaration_command", "unset_command", "test_command"):
        return _fits(_text(node), pattern)
    if node.type != "command":
        return False
    parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    written = [_text(part) for part in parts]
    words = list(map(_unquoted, written))
    literal_start = pattern.partition("*")[0].rstrip(":").split() or [""]
    for word, wanted in zip(words, literal_start, strict=False):
        if "$" in word or "`" in word:  # it may expand to the word that the pattern wants
            return True
        if word != wanted:
            break
    starts = range(_MAX_WRAPPER_WORDS if words and words[0] in _WRAPPERS else 1)
    return any(_fits(" ".join(form[at:]), pattern) for form in (written, words) for at in starts)


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _path_fit(pattern: str, path: str, roots: Mapping[str, str]) -> Fit:
    prefix = next((prefix for prefix in roots if pattern.startswith(prefix)), "./")
    globs = pattern.removeprefix(prefix).strip("/").split("/")
    anywhere = ["**"] if "/" not in pattern.rstrip("/") else []
    if _leads_to([*_parts(glob.escape(roots[prefix])), *anywhere, *globs], _parts(path)):
        return Fit.YES
    return Fit.MAYBE if anywhere and _leads_to(["**", *globs], _parts(path)) else Fit.NO


def _parts(path: str) -> list[str]:
    return list(filter(None, path.split(os.sep)))


def _leads_to(globs: list[str], parts: list[str]) -> bool:
    """Whether the globs fit the path or one of its folders, as in a .gitignore."""
    reached = {0}
    for one in globs:
        if one == "**" and reached:
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], one)}
    return bool(reached)
