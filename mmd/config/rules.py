"""Reads rules, and refuses those that could never match."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase

from mmd.config.nodes import Node
from mmd.config.suggest import nearest, quoted
from mmd.errors import ConfigError
from mmd.policy.call import BUILTIN_TOOLS, FILE_TOOLS, MCP_SEPARATOR, RELAY_TOOL
from mmd.policy.command_patterns import split_pattern
from mmd.policy.path_patterns import MAX_VARIANTS, is_too_varied
from mmd.policy.rule import Rule, RuleKind

KNOWN_TOOLS = (*BUILTIN_TOOLS, RELAY_TOOL)
MAX_RULES = 5000
MAX_RULE_CHARACTERS = 2000

_RULE = re.compile(r"([^\s(),]+) ?(?:\((.+)\))?", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
_TYPESET = re.compile(r"[\xa0\u2000-\u200b\u202f\u3000\u201c\u201d]|(?<= )[\u2010-\u2015\u2018]")
"""The spaces, dashes and quotes that a web page or a word processor puts in a command."""


def read_rules(texts: list[str], kind: RuleKind, node: Node) -> tuple[Rule, ...]:
    """Read the list that `node` holds."""
    if len(texts) > MAX_RULES:
        raise node.error(f"{kind} can hold {MAX_RULES} rules, and no more")
    rules = []
    for index, text in enumerate(texts):
        with node.at(index).blamed():
            rules.append(parse_rule(text, kind, str(node.at(index).origin)))
    return tuple(rules)


def parse_options(texts: Iterable[str], kind: RuleKind) -> tuple[Rule, ...]:
    """Read the values of `--allow` or `--deny`. Raises `ConfigError`."""
    try:
        return tuple(parse_rule(text, kind, f"--{kind}") for text in texts)
    except ConfigError as error:
        raise ConfigError(f"--{kind}: {error}") from None


def parse_rule(text: str, kind: RuleKind, origin: str) -> Rule:
    """Read `TOOL` or `TOOL(PATTERN)`. Raises `ConfigError`."""
    if len(text) > MAX_RULE_CHARACTERS:
        raise ConfigError(f"a rule can have {MAX_RULE_CHARACTERS} characters, and no more")
    if not (found := _RULE.fullmatch(text.strip())):
        wanted = 'TOOL or "TOOL(PATTERN)", in quotes if it holds a comma'
        raise ConfigError(f"{quoted(text)} is not a rule: write {wanted}")
    tool, pattern = found.groups()
    is_built_in = any(fnmatchcase(name, tool) for name in KNOWN_TOOLS)
    if not (is_built_in or MCP_SEPARATOR in tool or "*" in tool):
        raise ConfigError(f"unknown tool {quoted(tool)} in {kind}{nearest(tool, KNOWN_TOOLS)}")
    if pattern is None:
        return Rule(tool, None, origin)
    if not is_built_in:
        raise ConfigError(f"a rule for an MCP tool takes no pattern; write {tool} alone")
    pattern = pattern.strip()
    if flaw := _flaw(tool, pattern, kind):
        raise ConfigError(f"the rule {quoted(text)} can never match: {flaw}")
    return Rule(tool, pattern, origin)


def _flaw(tool: str, pattern: str, kind: RuleKind) -> str | None:
    if not pattern:
        return f"its pattern is empty; write {tool} alone"
    if fnmatchcase("bash", tool):
        return command_flaw(pattern, kind)
    return _path_flaw(pattern) if any(fnmatchcase(name, tool) for name in FILE_TOOLS) else None


def command_flaw(pattern: str, kind: RuleKind) -> str | None:
    """Return why a `bash(…)` pattern could match no command, if that is so."""
    try:
        words = split_pattern(pattern)
    except ValueError:
        return "a quote is not closed"
    if not words or not words[0]:
        return "it names no program"
    unquoted = _QUOTED.sub("", pattern)
    if re.search(r"[;&|\n]|\w, ", re.sub(r">&|&>", ">", unquoted)):
        return "a rule describes one command; write one rule for each"
    if re.search(r"[<>()`]", unquoted):
        return "a rule holds a program and its arguments, with no redirection or substitution"
    if pasted := _TYPESET.search(unquoted):
        return f"it holds a {unicodedata.name(pasted[0]).lower()}; type the plain character"
    if re.match(r"\w+=", words[0]):
        return "a rule starts with a program, not with an assignment"
    if kind == "allow" and "$" in unquoted:
        return "allow covers no line that expands a variable"
    return None


def _path_flaw(pattern: str) -> str | None:
    if re.match(r"\$\{?\w+\}?(/|$)", pattern):
        return "variables are not expanded; start it with ~/ for your home folder"
    if re.match(r"~[^/]*/", pattern) and not pattern.startswith("~/"):
        return "only ~/ is expanded; write the absolute path"
    if "\\" in pattern:
        return "it is a glob, with / between folders and no backslash"
    if re.search(r"[*?].*/\.\.(/|$)", pattern):
        return "it has .. after a wildcard"
    if pattern[0] in "'\"" and pattern[0] == pattern[-1]:
        return "a path takes no quotes, even if it holds a space"
    if re.search(r"\||, ", pattern):
        return "a rule describes one pattern; write one rule for each, or {a,b} with no space"
    if is_too_varied(pattern):
        return f"its braces and ** stand for more than {MAX_VARIANTS} patterns"
    if pattern.startswith("!"):
        return "a pattern cannot be negated; list the exceptions under ask or deny"
    return None
