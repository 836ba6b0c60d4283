"""Builds one agent from its file and the files that it includes."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from msgspec import Struct

from mmd.config import agent_entries, claude_settings, hook_entries, nodes, reader
from mmd.config.files import Files
from mmd.config.hook_cases import read_case
from mmd.config.model_choice import read_model
from mmd.config.nodes import Node
from mmd.config.rules import read_rules
from mmd.config.scalars import file_path
from mmd.config.shape import AgentFile, ClaudeEntry
from mmd.config.sources import Source
from mmd.config.values import BUILTIN_TOOLS, RELAY_TOOL, Agent, Hook, HookTest
from mmd.policy.rule import Rule

MAX_INCLUDE_DEPTH = 32

SHARED_KEYS = ("name", "include", "hooks", "claudeHooks", "hookTests", "deny", "ask")
_RESTRICTING_KEYS = ("tools", "limits", "outputSchema", "sandbox")


class _File(Struct, frozen=True):
    """What one file gives to every agent that includes it."""

    path: str
    written: AgentFile
    hooks: tuple[Hook, ...]
    cases: tuple[HookTest, ...]
    claude_hooks: tuple[Hook, ...]
    ask: tuple[Rule, ...]
    deny: tuple[Rule, ...]
    notices: tuple[str, ...]
    sources: tuple[str, ...]


class AgentReader:
    """Parses each file once, however many agents use it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._parsed: dict[str, _File] = {}

    def written_keys(self, source: Source) -> Node:
        return self._file(source).written.node

    def agent(self, source: Source) -> Agent:
        own = self._file(source)
        written, node = own.written, own.written.node
        files = list(self._with_included(own, {own.path}, 0))
        hooks = [hook for file in files for hook in file.hooks]
        hooks += claude_settings.without_repeats(h for file in files for h in file.claude_hooks)
        notices = [notice for file in files[:-1] for notice in _left_out(file, own)]
        notices += [notice for file in files for notice in file.notices]
        tools = BUILTIN_TOOLS if written.tools is None else written.tools
        return Agent(
            name=written.name or PurePath(own.path).stem,
            file=own.path,
            model=read_model(written.model, node.at("model")),
            system_prompt=written.system_prompt,
            output_schema=self._output_schema(written),
            tools=tuple(dict.fromkeys(tool for tool in tools if tool != RELAY_TOOL)),
            yolo=written.yolo,
            allow=read_rules(written.allow, "allow", node.at("allow")),
            ask=tuple(dict.fromkeys(rule for file in files for rule in file.ask)),
            deny=tuple(dict.fromkeys(rule for file in files for rule in file.deny)),
            sandbox=agent_entries.read_sandbox(written.sandbox, node.at("sandbox")),
            display_hooks=written.display_hooks,
            pass_env=tuple(written.pass_env),
            limits=agent_entries.read_limits(written.limits),
            project_context=written.project_context,
            skills=tuple(file_path(folder, node) for folder in written.skills),
            mcp_servers=tuple(
                agent_entries.read_server(name, entry)
                for name, entry in written.mcp_servers.items()
                if not entry.disabled
            ),
            callees={
                name: agent_entries.read_callee(name, entry)
                for name, entry in written.mm_configs.items()
            },
            hooks=tuple(hooks),
            hook_tests=tuple(case for file in files for case in file.cases),
            notices=tuple(dict.fromkeys(notices)),
            hooks_digest=hook_entries.digest(hooks),
            sources=tuple(dict.fromkeys(path for file in files for path in file.sources)),
        )

    def _file(self, source: Source) -> _File:
        if source.path not in self._parsed:
            self._parsed[source.path] = self._parse(source)
        return self._parsed[source.path]

    def _parse(self, source: Source) -> _File:
        root = nodes.parse_yaml(nodes.decode(source), source.path)
        written = reader.read(root, AgentFile, "the agent file")
        with self._files.recording() as paths:
            hooks = tuple(
                hook_entries.read_hooks(written.hooks, self._files) if written.hooks else ()
            )
            settings = [
                self._claude_settings(entry, root.at("claudeHooks", index))
                for index, entry in enumerate(written.claude_hooks)
            ]
            for index, path in enumerate(written.include):
                self._files.included(path, root.at("include", index))
        ask = read_rules(written.ask, "ask", root.at("ask"))
        deny = read_rules(written.deny, "deny", root.at("deny"))
        return _File(
            source.path,
            written,
            hooks,
            cases=tuple(map(read_case, written.hook_tests)),
            claude_hooks=tuple(hook for theirs in settings for hook in theirs.hooks),
            ask=(*ask, *(rule for theirs in settings for rule in theirs.ask)),
            deny=(*deny, *(rule for theirs in settings for rule in theirs.deny)),
            notices=tuple(notice for theirs in settings for notice in theirs.notices),
            sources=(source.path, *paths),
        )

    def _claude_settings(self, entry: str | ClaudeEntry, node: Node) -> claude_settings.Settings:
        if isinstance(entry, str):
            entry = reader.read(Node({"path": node}, node.origin), ClaudeEntry, "claudeHooks")
        source = self._files.named(entry.path, node)
        return claude_settings.read_settings(source, file_path(entry.path, node), entry)

    def _with_included(self, file: _File, seen: set[str], depth: int) -> Iterator[_File]:
        """Yield each file once, after the files that it includes."""
        for index, path in enumerate(file.written.include):
            node = file.written.node.at("include", index)
            source = self._files.included(path, node)
            if source.path not in seen:
                if depth == MAX_INCLUDE_DEPTH:
                    raise node.error(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
                seen.add(source.path)
                yield from self._with_included(self._file(source), seen, depth + 1)
        yield file

    def _output_schema(self, written: AgentFile) -> dict[str, Any] | None:
        if written.output_schema is None:
            return None
        from mmd.config.output_schema import read_output_schema  # jsonschema is slow to import

        node = written.node.at("outputSchema")
        if isinstance(written.output_schema, str):
            source = self._files.named(written.output_schema, node)
            parse = nodes.parse_json if source.path.endswith(".json") else nodes.parse_yaml
            node = parse(nodes.decode(source), source.path)
        return read_output_schema(node)


def _left_out(included: _File, own: _File) -> Iterator[str]:
    """Name the keys that an include does not bring. Losing a restriction that way is an error."""
    keys = [key for key in included.written.node.keys if key not in SHARED_KEYS]
    for key in keys:
        if key == "sandbox" and included.written.sandbox is False:
            continue
        if key in _RESTRICTING_KEYS and key not in own.written.node.keys:
            raise included.written.node.at(key).error(
                f"an included file gives only its hooks, rules and tests, so {key} would not hold;"
                f" set {key} in {own.path}"
            )
    if keys:
        unused = ", ".join(keys)
        yield f"{included.path} is included for its hooks, rules and tests; not used: {unused}"
