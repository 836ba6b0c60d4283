"""Reads a Claude Code settings or plugin file: its hooks, its rules, and what mm leaves out."""

import os
import shlex
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any, Literal

from msgspec import Struct, field, structs

from mmd.config import claude_names, claude_rules, nodes, reader, scalars
from mmd.config.claude_names import MCP_PREFIX, ClaudeMatcher
from mmd.config.hook_entries import check_count, script_name
from mmd.config.hook_events import EVENTS
from mmd.config.nodes import Node
from mmd.config.shape import ClaudeEntry, Text
from mmd.config.sources import Source
from mmd.config.suggest import quoted
from mmd.config.values import ClaudeHandler, Hook
from mmd.policy.rule import Rule

_DEFAULT_SECONDS = "600"
_PROMPT_SECONDS = "30"
_TYPO = 0.85  # how alike two names are; Claude Code's other events are further off
_MAX_RULES_NAMED = 50
_MATCHES_NOTHING = "matches nothing in mm"
_REMARKS = ("$schema", "description", "statusMessage")
_TOOL_NAMES = [name for names in claude_names.TOOLS.values() for name in names]


class _Handler(reader.Section, forbid_unknown_fields=False):
    type: Text
    command: Text | None = None
    args: list[str] | None = None
    timeout: str | None = None
    condition: Text | None = field(default=None, name="if")
    on_failure: Literal["block", "continue"] | None = None
    shell: Text = "sh"
    background: bool = field(default=False, name="async")
    async_rewake: bool = False


class _Group(reader.Section, forbid_unknown_fields=False):
    hooks: list[_Handler]
    matcher: str = ""


class _SettingsFile(reader.Section, forbid_unknown_fields=False):
    hooks: dict[str, Any] = field(default_factory=dict)
    permissions: dict[str, Any] = field(default_factory=dict)
    disable_all_hooks: bool = False


class Settings(Struct, frozen=True):
    hooks: list[Hook]
    ask: list[Rule]
    deny: list[Rule]
    notices: list[str]


class _Collector(Struct):
    """Collects one file's hooks and rules, and the names of what is left out."""

    path: str
    entry: ClaudeEntry
    hooks: list[Hook] = []
    left_out: list[str] = []

    def add(self, event: str, node: Node) -> None:
        if event not in claude_names.EVENTS:
            if meant := get_close_matches(event, claude_names.EVENTS, 1, _TYPO):
                raise node.error(f"unknown event {quoted(event)}; did you mean {meant[0]}?")
            self.left_out.append(f"{event} hooks")
            return
        items = node.value if isinstance(node.value, list) else [node]
        groups = [reader.read(item, _Group, f"an entry of {event}") for item in items]
        check_count(sum(len(group.hooks) or 1 for group in groups), node)
        for group in groups:
            self.left_out += [f"{key} in {event}" for key in _unknown_keys(group)]
            matcher = self._matcher(event, group)
            for handler in group.hooks:
                self.left_out += self._add_handler(event, matcher, handler)

    def rules(self, kind: str, node: Node) -> list[Rule]:
        """Read `permissions.deny` or `permissions.ask`."""
        if kind not in node.keys:
            return []
        entries = node.at(kind)
        rules: list[Rule] = []
        for entry in entries.value if isinstance(entries.value, list) else [entries]:
            if not (converted := self._convert(entry)):
                self.left_out.append(f"permissions.{kind} {entry.value} ({_MATCHES_NOTHING})")
            rules += converted
        return rules

    def _convert(self, node: Node) -> tuple[Rule, ...]:
        if not isinstance(node.value, str):
            raise node.error("a permission rule is text, such as Bash(git *)")
        with node.blamed():
            return claude_rules.convert(node.value, str(node.origin), _project_dir(self.path))

    def _matcher(self, event: str, group: _Group) -> ClaudeMatcher | None:
        if group.matcher in ("", "*") or event in ("UserPromptSubmit", "Stop"):
            return None
        with group.node.at("matcher").blamed():
            matcher = ClaudeMatcher(group.matcher)
            known = claude_names.SOURCES.values() if event == "SessionStart" else _TOOL_NAMES
            if (names := claude_names.exact_names(group.matcher)) is not None:
                unmatched = [n for n in names if n not in known and not n.startswith(MCP_PREFIX)]
            else:
                fits = "mcp" in group.matcher or any(map(matcher.fits, known))
                unmatched = [] if fits else [group.matcher]
        self.left_out += [f"{event} for {name} ({_MATCHES_NOTHING})" for name in unmatched]
        return matcher

    def _add_handler(
        self, event: str, matcher: ClaudeMatcher | None, handler: _Handler
    ) -> Iterator[str]:
        """Add one hook, and yield the names of what is left out of it."""
        node, ours = handler.node, EVENTS[claude_names.EVENTS[event]]
        where = f"of {event} on line {node.origin.line}"
        if handler.type == "command" and not handler.command:
            raise node.error("a command hook needs a value for command")
        if kind := _unsupported(handler, on_tools=bool(ours.subject)):
            yield f"the {kind} hook {where}"
            return
        yield from (f"{key} in the hook {where}" for key in _unknown_keys(handler))
        rules = self._convert(node.at("if")) if handler.condition else None
        if rules == ():
            yield f"{event} for {handler.condition} ({_MATCHES_NOTHING})"
        sources = claude_names.SOURCES.items() if event == "SessionStart" else ()
        claude = ClaudeHandler(
            event=event,
            project_dir=_project_dir(self.path),
            plugin_root=_plugin_root(self.path),
            args=None if handler.args is None else tuple(handler.args),
            # With no origin, so that a handler that two files repeat is still one.
            rules=rules and tuple(structs.replace(rule, origin="") for rule in rules),
            shell=handler.shell,
            sources=tuple(name for name, theirs in sources if not matcher or matcher.fits(theirs)),
            must_succeed=handler.on_failure == "block",
        )
        if sources and not claude.sources:
            return
        line = handler.command or ""
        default = _PROMPT_SECONDS if event == "UserPromptSubmit" else _DEFAULT_SECONDS
        lenient = self.entry.on_error == "continue" or not ours.guards
        hook = Hook(
            event=ours.name,
            name=script_name(line if claude.args is None else shlex.join([line, *claude.args])),
            origin=node.origin,
            matcher=matcher if ours.subject else None,
            command=line,
            timeout=scalars.seconds(handler.timeout or default, node.at("timeout")),
            skip_on_error=lenient and not claude.must_succeed,
            inherit=bool(ours.subject),
            claude=claude,
            sandbox=self.entry.sandbox,
        )
        self.hooks.append(hook)


def read_settings(source: Source, path: str, entry: ClaudeEntry) -> Settings:
    """`path` is the file as it was named, with its links unresolved."""
    root = nodes.parse_json(nodes.decode(source), source.path)
    settings = reader.read(root, _SettingsFile, "a Claude Code settings file")
    found = _Collector(path, entry)
    ask = found.rules("ask", root.at("permissions")) if settings.permissions else []
    deny = found.rules("deny", root.at("permissions")) if settings.permissions else []
    if settings.disable_all_hooks:
        found.left_out.append("any hook, since disableAllHooks is set")
    elif not (settings.hooks or ask or deny):
        found.left_out.append('any hook, since it has none under "hooks"')
    else:
        for event in settings.hooks:
            found.add(event, root.at("hooks", event))
    rules = _permission_names(settings.permissions)
    names = dict.fromkeys([*found.left_out, *rules, *_unknown_keys(settings)])
    notices = [f"Not enforced from {path}: {'; '.join(names)}"] if names else []
    return Settings(found.hooks, ask, deny, notices)


def without_repeats(hooks: Iterable[Hook]) -> list[Hook]:
    """Keep one of each handler that files repeat. It is lenient only if every copy is."""
    kept: dict[object, Hook] = {}
    for hook in hooks:
        assert hook.claude
        uses_project = "CLAUDE_PROJECT_DIR" in f"{hook.command} {hook.claude.args}"
        handler = hook.claude if uses_project else structs.replace(hook.claude, project_dir=None)
        key = (hook.matcher and hook.matcher.source, hook.command, hook.sandbox, handler)
        if key not in kept or kept[key].skip_on_error > hook.skip_on_error:
            kept[key] = hook
    return list(kept.values())


def _permission_names(permissions: dict[str, Any]) -> Iterator[str]:
    for key, rules in permissions.items():
        if key in ("ask", "deny"):
            continue
        if not isinstance(rules, list):
            yield f"permissions.{key}"
        elif rules:
            more = ", …" if len(rules) > _MAX_RULES_NAMED else ""
            yield f"permissions.{key} [{', '.join(map(str, rules[:_MAX_RULES_NAMED]))}{more}]"


def _unsupported(handler: _Handler, *, on_tools: bool) -> str | None:
    if handler.type != "command":
        return handler.type
    if handler.background or handler.async_rewake:
        return "async"
    if handler.shell not in ("sh", "bash"):
        return handler.shell
    return "conditional" if handler.condition and not on_tools else None


def _unknown_keys(section: reader.Section) -> list[str]:
    known = (*section.__struct_encode_fields__, *_REMARKS)
    return [key for key in section.node.keys if key not in known]


def _project_dir(path: str) -> str | None:
    """Return the project of a `.claude` folder. The one in the user's home has none."""
    folder = PurePath(path).parent
    is_home = os.path.realpath(folder.parent) == os.path.realpath(os.path.expanduser("~"))
    return str(folder.parent) if folder.name == ".claude" and not is_home else None


def _plugin_root(path: str) -> str | None:
    file = PurePath(path)
    if file.parent.name in ("hooks", ".claude-plugin"):
        return str(file.parent.parent)
    return str(file.parent) if file.name == "hooks.json" else None
