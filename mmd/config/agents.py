"""One agent, from its file and the files that it includes."""

from collections.abc import Iterator, MutableMapping
from pathlib import PurePath
from typing import Any

from msgspec import Struct

from mmd.config import agent_entries, claude_settings, hook_entries, nodes, reader
from mmd.config.hook_cases import read_case
from mmd.config.model_choice import read_model
from mmd.config.nodes import MAX_FILE_BYTES, Node
from mmd.config.scalars import file_path
from mmd.config.shape import AgentFile, ClaudeEntry
from mmd.config.sources import Source, Sources
from mmd.config.values import BUILTIN_TOOLS, RELAY_TOOL, Agent, Hook, HookTest, Module

MAX_MODULE_BYTES = 64 << 20
MAX_INCLUDE_DEPTH = 32

_SHARED_KEYS = ("name", "include", "hooks", "claudeHooks", "hookTests")
_RESTRICTING_KEYS = ("tools", "limits", "outputSchema")


class _File(Struct, frozen=True):
    path: str
    written: AgentFile
    hooks: tuple[Hook, ...]
    cases: tuple[HookTest, ...]
    claude_hooks: tuple[Hook, ...]
    notices: tuple[str, ...]


class AgentReader:
    """Reads each file once, however many agents use it."""

    def __init__(self, sources: Sources, modules: MutableMapping[str, Module]) -> None:
        self._sources = sources
        self._modules_by_digest = modules
        self._modules: dict[str, Module] = {}
        self._texts: dict[str, Source] = {}
        self._files: dict[str, _File] = {}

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
            allow=tuple(
                agent_entries.read_rule(rule, node.at("allow", index), written)
                for index, rule in enumerate(written.allow)
            ),
            display_hooks=written.display_hooks,
            pass_env=tuple(written.pass_env),
            limits=agent_entries.read_limits(written.limits),
            project_context=written.project_context,
            skills=tuple(file_path(folder, node) for folder in written.skills),
            mcp_servers=tuple(
                agent_entries.read_server(*named) for named in written.mcp_servers.items()
            ),
            callees={
                name: agent_entries.read_callee(name, entry)
                for name, entry in written.mm_configs.items()
            },
            hooks=tuple(hooks),
            hook_tests=tuple(case for file in files for case in file.cases),
            notices=tuple(dict.fromkeys(notices)),
            hooks_digest=hook_entries.digest(hooks),
        )

    def text(self, path: str) -> Source:
        if path not in self._texts:
            self._texts[path] = self._sources.read(path, MAX_FILE_BYTES)
        return self._texts[path]

    def _named(self, written: str, node: Node) -> Source:
        with node.blamed():
            return self.text(file_path(written, node))

    def _file(self, source: Source) -> _File:
        if source.path not in self._files:
            root = nodes.parse_yaml(nodes.decode(source), source.path)
            written = reader.read(root, AgentFile, "the agent file")
            hooks = hook_entries.read_hooks(written.hooks, self._module) if written.hooks else ()
            cases = map(read_case, written.hook_tests)
            settings = [
                self._claude_settings(entry, root.at("claudeHooks", index))
                for index, entry in enumerate(written.claude_hooks)
            ]
            self._files[source.path] = _File(
                source.path,
                written,
                tuple(hooks),
                tuple(cases),
                claude_hooks=tuple(hook for theirs, _ in settings for hook in theirs),
                notices=tuple(notice for _, notices in settings for notice in notices),
            )
        return self._files[source.path]

    def _claude_settings(
        self, entry: str | ClaudeEntry, node: Node
    ) -> tuple[list[Hook], list[str]]:
        path, on_error = (entry, "fail") if isinstance(entry, str) else (entry.path, entry.on_error)
        return claude_settings.read_settings(
            self._named(path, node), file_path(path, node), lenient=on_error == "continue"
        )

    def _with_included(self, file: _File, seen: set[str], depth: int) -> Iterator[_File]:
        """Each file comes once, after those that it includes."""
        for index, path in enumerate(file.written.include):
            node = file.written.node.at("include", index)
            source = self._named(path, node)
            if source.path not in seen:
                if depth == MAX_INCLUDE_DEPTH:
                    raise node.error(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
                seen.add(source.path)
                yield from self._with_included(self._file(source), seen, depth + 1)
        yield file

    def _module(self, path: str) -> Module:
        if path not in self._modules:
            source = self._sources.read(path, MAX_MODULE_BYTES)
            module = Module(source.path, source.digest, source.content)
            self._modules[path] = self._modules_by_digest.setdefault(source.digest, module)
        return self._modules[path]

    def _output_schema(self, written: AgentFile) -> dict[str, Any] | None:
        if written.output_schema is None:
            return None
        from mmd.config.output_schema import read_output_schema  # jsonschema is slow to import

        node = written.node.at("outputSchema")
        if isinstance(written.output_schema, str):
            source = self._named(written.output_schema, node)
            parse = nodes.parse_json if source.path.endswith(".json") else nodes.parse_yaml
            node = parse(nodes.decode(source), source.path)
        return read_output_schema(node)


def _left_out(included: _File, own: _File) -> Iterator[str]:
    """Say what an include does not bring, and refuse to lose a restriction that way."""
    keys = [key for key in included.written.node.keys if key not in _SHARED_KEYS]
    for key in keys:
        if key in _RESTRICTING_KEYS and key not in own.written.node.keys:
            raise included.written.node.at(key).error(
                f"an included file gives only its hooks and tests, so {key} would not hold;"
                f" set {key} in {own.path}"
            )
    if keys:
        yield f"{included.path} is included for its hooks and tests; not used: {', '.join(keys)}"
