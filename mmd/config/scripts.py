"""The programs that an agent's files name, and the mistakes that would run the wrong one."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from mmd.config.values import Agent, Hook, Origin, Policy
from mmd.errors import ConfigError
from mmd.policy.shell import read_line

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "source", ".")
_SHELL_SHEBANG = re.compile(rb"#![^\n]*\b(?:ba|da|z|k)?sh\b")
_CHANGES_DIRECTORY = re.compile(r"cd|pushd|-C|--(?:chdir|directory|cwd|prefix)(?:=.*)?")
_DEFINES_HOOK = re.compile(rb"^def hook\(", re.MULTILINE)
_USES_HOOK = re.compile(rb"(?<!def )\bhook[(),]|__main__|stdin|^@", re.MULTILINE)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_INSPECTED_BYTES = 64 << 10


class Program(Struct, frozen=True):
    """The shell line of a hook, an MCP server, a callee or an `apiKeyCommand`."""

    line: str
    origin: Origin
    cwd: str
    variables: Mapping[str, str]
    """Those whose values are known now."""
    label: str = ""
    sandboxed: bool = False
    is_hook: bool = False
    beside_file: bool = True
    """Whether its author may have taken paths to be relative to the file."""

    def commands(self) -> Iterator[list[str]]:
        """Yield each command as written, with the known variables and `~` expanded."""
        line = read_line(self.line)
        for program, words in zip(line.programs, line.commands, strict=True):
            yield [self._expand(text) for text in (program, *(word.text for word in words[1:]))]

    def _expand(self, word: str) -> str:
        word = re.sub(r"^~(?=/)", "$HOME", word)
        return _VARIABLE.sub(lambda found: self.variables.get(found[1] or found[2], found[0]), word)


def check_scripts(guards: Agent | Policy, cwd: str, home: str | None) -> None:
    """Raise `ConfigError` for a script that would not be the one meant, or could not work."""
    for program in programs(guards, cwd, {"HOME": home} if home else {}):
        commands = list(program.commands())
        moves = any(_CHANGES_DIRECTORY.fullmatch(word) for argv in commands for word in argv)
        folders = [program.cwd, os.path.dirname(program.origin.file)] if moves else [program.cwd]
        for argv in commands:
            if program.beside_file and not moves:
                _check_relative_paths(argv, program)
            for folder in folders:
                _check_line_ends(argv, folder, program.origin)
                if program.is_hook:
                    _check_reads_its_event(argv, folder, program.origin)


def programs(guards: Agent | Policy, cwd: str, env: Mapping[str, str]) -> Iterator[Program]:
    """Yield every program that mm itself would start for an agent, or for the policy."""

    def program(line: str, origin: Origin, label: str, sandboxed: bool = False) -> Program:
        variables = {**env, "MM_CONFIG_DIR": os.path.dirname(origin.file), "PWD": cwd}
        return Program(line, origin, cwd, variables, label, sandboxed)

    for hook in guards.hooks:
        if hook.command:
            own = program(hook.command, hook.origin, f"the hook {hook.name}", hook.sandbox)
            yield _with_claude_terms(replace(own, is_hook=True), hook)
    if isinstance(guards, Policy):
        return
    for server in guards.mcp_servers:
        if server.command and server.origin:
            line = shlex.join([server.command, *server.args])
            yield program(line, server.origin, f"the MCP server {server.name}", server.sandbox)
    for callee in guards.callees.values():
        if callee.command:
            label = f"the callee {callee.name}"
            own = program(callee.command, callee.origin, label, callee.sandbox)
            yield replace(own, cwd=callee.cwd or cwd)
    if (model := guards.model) and model.api_key_command and model.origin:
        own = program(model.api_key_command, model.origin, "apiKeyCommand")
        yield replace(own, cwd=os.path.dirname(model.origin.file))


def _with_claude_terms(program: Program, hook: Hook) -> Program:
    if not (claude := hook.claude):
        return program
    line = program.line if claude.args is None else shlex.join([program.line, *claude.args])
    variables = {**program.variables, "CLAUDE_PROJECT_DIR": claude.project_dir or program.cwd}
    if claude.plugin_root:
        variables["CLAUDE_PLUGIN_ROOT"] = claude.plugin_root
    return replace(program, line=line, variables=variables, beside_file=False)


def _check_relative_paths(argv: list[str], program: Program) -> None:
    """Refuse a relative path to a file beside the agent's: a clone's file could run instead."""
    folder = os.path.dirname(program.origin.file)
    if folder == program.cwd:
        return
    for path in _possible_paths(argv):
        if not os.path.isabs(path) and os.path.isfile(os.path.join(folder, path)):
            clean = os.path.normpath(path)
            raise ConfigError(
                f"{program.origin}: {path} would be looked up in the working directory,"
                f' {program.cwd}; write "$MM_CONFIG_DIR/{clean}" for the file beside this one'
            )


def _possible_paths(argv: list[str]) -> Iterator[str]:
    if "/" in argv[0]:  # a bare name is looked up on PATH
        yield argv[0]
    for before, word in pairwise(argv):
        yield word.partition("=")[2] if word.startswith("-") else word
        if before == "-m" and "python" in argv[0]:
            yield f"{word.replace('.', '/')}.py"


def _check_line_ends(argv: list[str], cwd: str, origin: Origin) -> None:
    """A shell takes a CR for part of a word, and Linux takes it for part of the `#!` line."""
    by_shell = os.path.basename(argv[0]) in _SHELLS
    if by_shell:
        scripts = [word for word in argv[1:] if not word.startswith("-") and word != "pipefail"]
    else:
        scripts = [argv[0]] if "/" in argv[0] else []
    for written in scripts[:1]:
        path = os.path.normpath(os.path.join(cwd, written))
        start = _start_of_text(path)
        if start.startswith(_BYTE_ORDER_MARK) and not by_shell:
            raise ConfigError(f"{origin}: {path} starts with a byte order mark; save it without")
        is_shell = by_shell or not start.startswith(b"#!") or _SHELL_SHEBANG.match(start)
        if b"\r\n" in (start if is_shell else start[: start.find(b"\n") + 1]):
            raise ConfigError(
                f"{origin}: {path} has Windows (CRLF) line ends, so it cannot work;"
                " save it with LF line ends"
            )


def _check_reads_its_event(argv: list[str], cwd: str, origin: Origin) -> None:
    """Refuse a `python:` hook's file. As a script it prints nothing, so every event would pass."""
    if not os.path.basename(argv[0]).startswith("python"):
        return
    for written in [word for word in argv[1:] if word.endswith(".py")][:1]:
        path = os.path.normpath(os.path.join(cwd, written))
        source = _start_of_text(path)
        is_whole = len(source) < _INSPECTED_BYTES
        if is_whole and _DEFINES_HOOK.search(source) and not _USES_HOOK.search(source):
            raise ConfigError(
                f"{origin}: {path} defines hook(event) and never calls it;"
                " name the file under `python:` instead of `command:`"
            )


def _start_of_text(path: str) -> bytes:
    """Return the start of a regular text file, or nothing. A missing script fails when it runs."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb") as file:
            start = file.read(_INSPECTED_BYTES)
    except (OSError, ValueError):
        return b""
    return b"" if b"\0" in start else start
