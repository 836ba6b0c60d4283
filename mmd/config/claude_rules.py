"""Converts Claude Code's permission rules, in `permissions` and in a hook's `if`, to mm's."""

import glob
import re
from fnmatch import fnmatchcase

from mmd.config.claude_names import MCP_PREFIX, TOOLS
from mmd.config.rules import MAX_RULE_CHARACTERS, command_flaw
from mmd.config.suggest import quoted
from mmd.errors import ConfigError
from mmd.policy.call import FILE_TOOLS, MCP_SEPARATOR
from mmd.policy.path_patterns import is_too_varied
from mmd.policy.rule import Rule

_RULE = re.compile(r"([^\s()]+)(?:\((.*)\))?", re.DOTALL)
_ALSO_COVERS = {"Edit": ("write",), "MultiEdit": ("edit",)}


def convert(text: str, origin: str, project_dir: str | None) -> tuple[Rule, ...]:
    """Return mm's rules for one of Claude Code's: none if mm lacks the tool. May raise."""
    text = text.strip()
    found = _RULE.fullmatch(text) if len(text) <= MAX_RULE_CHARACTERS else None
    if not found or is_too_varied(text):
        raise ConfigError(f"{quoted(text)} is not a permission rule, such as Bash(git *)")
    name, pattern = found[1], (found[2] or "").strip()
    rules = []
    for tool in _tools(name):
        if pattern in ("", "*", ":*") or MCP_SEPARATOR in tool:
            rules.append(Rule(tool, None, origin, text))
        elif tool == "bash":
            rules += _command_rules(pattern, origin, text)
        else:
            ours = _path_pattern(pattern, project_dir) if tool in FILE_TOOLS else pattern
            rules.append(Rule(tool, ours, origin, text))
    return tuple(rules)


def _tools(name: str) -> list[str]:
    if name.startswith(MCP_PREFIX):
        tool = name.removeprefix(MCP_PREFIX)
        return [tool if MCP_SEPARATOR in tool else f"{tool}{MCP_SEPARATOR}*"]
    if name == "*":
        return [*TOOLS, f"*{MCP_SEPARATOR}*"]
    named = [tool for tool, names in TOOLS.items() if any(fnmatchcase(n, name) for n in names)]
    return [*named, *_ALSO_COVERS.get(name, ())]


def _command_rules(pattern: str, origin: str, text: str) -> list[Rule]:
    """Convert a pattern, in which only `*` is special. One such as `* | sh` is matched as text."""
    ours = "*".join(map(glob.escape, pattern.split("*")))
    by_words = Rule("bash", ours, origin, text)
    by_text = Rule("bash", re.sub(r":\*$", "*", ours), origin, text, as_text=True)
    if command_flaw(ours, "deny"):
        return [by_text]
    return [by_words, by_text] if pattern.startswith("*") else [by_words]


def _path_pattern(pattern: str, project_dir: str | None) -> str:
    """Convert a path: `//` is the root, `/` the project, and a bare name is at any depth."""
    if pattern.startswith("//"):
        pattern = pattern[1:]
    elif pattern.startswith("/"):
        pattern = (glob.escape(project_dir) if project_dir else ".") + pattern
    elif "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in (".", "..", "~"):
        pattern = f"**/{pattern}"
    return pattern
