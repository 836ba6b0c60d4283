"""The scripts that the command of a hook, an MCP server or a callee names."""

import os
import re
from collections.abc import Iterator

from mmd.config.scripts import Program

_SCRIPT_NAME = re.compile(r"[^\s$]*\.(?:pyz?|[cm]?[jt]s|(?:ba|z)?sh|rb|pl|php|lua|jar|awk|jq)")
_INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|(?:ba|da|z)?sh|ruby|perl|php|lua")


def scripts_named(program: Program) -> Iterator[str]:
    """Yield their absolute paths. For a program in the sandbox, only what it runs itself counts."""
    cwd = program.cwd
    for argv in program.commands():
        if argv[0] == "cd":
            cwd = _absolute(argv[-1], cwd)
            continue
        if "/" in argv[0] and "$" not in argv[0]:
            yield _absolute(argv[0], cwd)
        if not program.sandboxed:
            yield from module_files(argv, cwd)
        is_run = bool(_INTERPRETER.fullmatch(os.path.basename(argv[0])))
        for word in argv[1:]:
            path = _absolute(word, cwd)
            if (is_run or not program.sandboxed) and _is_script(word, path, is_run):
                yield path
            is_run &= word.startswith("-") and word not in ("-c", "-m", "-e")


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
