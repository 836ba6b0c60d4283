"""The scripts that the command of a hook, an MCP server or a callee names."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from mmd.config.scripts import Program
from mmd.config.values import Origin
from mmd.processes import ProcessEnv

_SCRIPT_NAME = re.compile(r"[^\s$]*\.(?:pyz?|[cm]?[jt]s|(?:ba|z)?sh|rb|pl|php|lua|jar|awk|jq)")
_INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|(?:ba|da|z)?sh|ruby|perl|php|lua")


def scripts_named(program: Program) -> Iterator[str]:
    """Yield their absolute paths. A sandboxed program's arguments count only if it runs them."""
    cwd = program.cwd
    is_guess = False
    for argv in program.commands():
        if argv[0] != "cd":
            scripts = _scripts_in(argv, cwd, program.sandboxed)
            yield from filter(os.path.isfile, scripts) if is_guess else scripts
        elif len(argv) > 1 and not {"$", "`"} & {*argv[-1]}:
            cwd = _absolute(argv[-1], cwd)
        else:  # a folder known only at run time, which is often this one
            is_guess = True


def _scripts_in(argv: list[str], cwd: str, sandboxed: bool) -> Iterator[str]:
    if "/" in argv[0] and "$" not in argv[0]:
        yield _absolute(argv[0], cwd)
    if not sandboxed:
        yield from module_files(argv, cwd)
    is_run = bool(_INTERPRETER.fullmatch(os.path.basename(argv[0])))
    for word in argv[1:]:
        path = _absolute(word, cwd)
        if (is_run or not sandboxed) and _is_script(word, path, is_run):
            yield path
        is_run &= word.startswith("-") and word not in ("-c", "-m", "-e")


def scripts_of(command: str | Sequence[str], env: ProcessEnv) -> Iterator[str]:
    """Yield the scripts of a shell line, or of a list of arguments, that is about to run."""
    line = command if isinstance(command, str) else shlex.join(command)
    return scripts_named(Program(line, Origin("", 0), env.cwd, env.env))


def module_files(argv: list[str], cwd: str) -> list[str]:
    """Return what `python -m NAME` would find in the working directory."""
    if "python" not in os.path.basename(argv[0]) or "-m" not in argv[:-1]:
        return []
    base = _absolute(argv[argv.index("-m") + 1].replace(".", "/"), cwd)
    return [path for path in (f"{base}.py", f"{base}/__main__.py") if os.path.isfile(path)]


def _absolute(word: str, cwd: str) -> str:
    if word.startswith("--"):
        word = word.partition("=")[2] or word
    return os.path.join(cwd, word.replace("\0", ""))


def _is_script(word: str, path: str, is_run: bool) -> bool:
    if os.path.isfile(path):
        is_runnable = is_run or os.access(path, os.X_OK)
        return is_runnable or bool(_SCRIPT_NAME.fullmatch(os.path.basename(path)))
    return is_run and bool(_SCRIPT_NAME.fullmatch(word))  # or a command could make it
