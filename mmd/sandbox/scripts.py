"""The scripts that the command of a hook, an MCP server or a callee names."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from mmd.policy.syntax import parse

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-[^{}]*)?\})")
_SCRIPT_NAME = re.compile(r"[^\s$]*\.(?:pyz?|[cm]?[jt]s|(?:ba|z)?sh|rb|pl|php|lua|jar|awk|jq)")
_INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|(?:ba|da|z)?sh|ruby|perl|php|lua")
_MAX_NESTING = 3


def expand(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text)


def scripts_named(
    command: str | Sequence[str],
    cwd: str,
    variables: Mapping[str, str],
    *,
    operands: bool = True,
    depth: int = _MAX_NESTING,
) -> Iterator[str]:
    """Yield the absolute paths of the scripts in a shell line or a list of words.

    Without `operands`, only what is run directly counts, and no file that a program works on.
    """
    if isinstance(command, str):
        argvs = [[word.text for word in each.words] for each in parse(command).commands]
    else:
        argvs = [list(command)]
    for written in filter(None, argvs):
        argv = [expand(word, variables) for word in written]
        paths = [_absolute(word, cwd, variables) for word in argv]
        if argv[0] == "cd" and len(argv) > 1:
            cwd = paths[-1]
            continue
        if "/" in argv[0] and "$" not in argv[0]:
            yield paths[0]
        is_run_next = False
        for before, word, path in zip(argv, argv[1:], paths[1:], strict=False):
            is_run_next |= bool(_INTERPRETER.fullmatch(os.path.basename(before)))
            if re.fullmatch(r"-\w*c", before) and " " in word and depth:
                yield from scripts_named(word, cwd, variables, operands=operands, depth=depth - 1)
            elif before == "-m" and is_run_next:
                yield from _module_files(word, cwd) if operands else ()
            elif (operands or is_run_next) and _is_script(word, path, is_run_next):
                yield path
            is_run_next &= word.startswith("-")


def _absolute(word: str, cwd: str, variables: Mapping[str, str]) -> str:
    if word.startswith("~/"):
        word = variables.get("HOME", "") + word[1:]
    if word.startswith("--"):
        word = word.partition("=")[2] or word
    return os.path.join(cwd, word.replace("\0", ""))


def _is_script(word: str, path: str, follows_interpreter: bool) -> bool:
    if os.path.isfile(path):
        is_runnable = follows_interpreter or os.access(path, os.X_OK)
        return is_runnable or bool(_SCRIPT_NAME.fullmatch(os.path.basename(path)))
    return follows_interpreter and bool(_SCRIPT_NAME.fullmatch(word))  # a command could make it


def _module_files(name: str, cwd: str) -> list[str]:
    base = os.path.join(cwd, name.replace(".", "/"))
    return [path for path in (f"{base}.py", f"{base}/__main__.py") if os.path.isfile(path)]
