"""Reads the `hooks` of one file."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator

import msgspec

from mmd.config import nodes, scalars
from mmd.config.files import Files
from mmd.config.hook_events import EVENTS, HookEvent
from mmd.config.matcher import Matcher
from mmd.config.nodes import Node
from mmd.config.shape import HookEntry, HooksEntry
from mmd.config.suggest import quoted
from mmd.config.values import Hook, PythonSource

MAX_HOOKS_PER_EVENT = 500
_ISOLATED_KEYS = ("read", "write", "memory")
_KINDS = {"command": ("sandbox",), "python": _ISOLATED_KEYS, "wasm": _ISOLATED_KEYS}
_MAX_NAME = 60
_NAMING_CHARACTERS = 1000
_SCRIPT = re.compile(r"[^\n;()]*\.([cm]?[jt]s|py|sh|bash|zsh|rb|pl|php|lua|jq|awk|go)")


def read_hooks(section: HooksEntry, files: Files) -> Iterator[Hook]:
    for event in EVENTS.values():
        entries = getattr(section, event.name)
        check_count(len(entries), section.node.at(event.name))
        for entry in entries:
            yield _hook(entry, event, files)


def check_count(hooks: int, node: Node) -> None:
    if hooks > MAX_HOOKS_PER_EVENT:
        raise node.error(f"a file can have {MAX_HOOKS_PER_EVENT} hooks on one event, and no more")


def script_name(command: str) -> str:
    """Return a label for a shell line: the script that it runs, or else its program."""
    start = command[:_NAMING_CHARACTERS]
    try:
        words = shlex.split(start, comments=True)
    except ValueError:
        words = start.split()
    words = [word.rstrip(";") for word in words if not re.match(r"\w+=", word)]
    scripts = [word for word in words if _SCRIPT.fullmatch(word)]
    beside_file = [word for word in words if re.match(r"\$\{?(MM_CONFIG|CLAUDE)_\w+\}?/", word)]
    return os.path.basename([*scripts, *beside_file, *words, ""][0])[:_MAX_NAME] or "command"


def digest(hooks: Iterable[Hook]) -> str:
    """Hash what the hooks do. Moving one to another line changes nothing."""
    facts = [
        {
            **msgspec.structs.asdict(hook),
            "origin": os.path.dirname(hook.origin.file),
            "matcher": hook.matcher and hook.matcher.source,
            "matcher_line": None,
            "module": hook.module and hook.module.digest,
            "python": hook.python and hook.python.source,
        }
        for hook in hooks
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest() if facts else ""


def _hook(entry: HookEntry, event: HookEvent, files: Files) -> Hook:
    node = entry.node
    scalars.one_of(entry, "a hook", _KINDS)
    for key in ("matcher", "inherit"):
        if not event.subject and getattr(entry, key) is not None:
            cause = f"{key} is for tool and relay events, and {event.name} is neither"
            raise node.at(key).error(cause)
    with node.at("matcher").blamed():
        matcher = Matcher(entry.matcher) if entry.matcher else None
    module = files.module(entry.wasm, node.at("wasm")) if entry.wasm else None
    python = _python(entry.python, node.at("python"), files) if entry.python else None
    write = _folders(entry.write, node.at("write"))
    hook = Hook(
        event=event.name,
        name=entry.name or _default_name(entry),
        origin=node.origin,
        matcher=matcher,
        matcher_line=node.at("matcher").origin.line,
        command=entry.command,
        module=module,
        python=python,
        sandbox=entry.sandbox,
        read=tuple(name for name in _folders(entry.read, node.at("read")) if name not in write),
        write=write,
        config=entry.config,
        timeout=scalars.seconds(entry.timeout, node.at("timeout")),
        skip_on_error=entry.on_error == "continue" if entry.on_error else not event.guards,
        inherit=event.subject == "tool" if entry.inherit is None else entry.inherit,
    )
    if entry.memory is None:
        return hook
    memory = scalars.memory_size(entry.memory, node.at("memory"))
    return msgspec.structs.replace(hook, memory=memory)


def _default_name(entry: HookEntry) -> str:
    if entry.command:
        return script_name(entry.command)
    if entry.python and not _is_path(entry.python):
        return "python"
    return os.path.basename(entry.wasm or entry.python or "")


def _is_path(python: str) -> bool:
    return "\n" not in python.strip() and not python.lstrip().startswith("def ")


def _python(written: str, node: Node, files: Files) -> PythonSource:
    if not _is_path(written):
        return PythonSource(written, node.origin.file, node.text_line)
    source = files.named(written.strip(), node)
    return PythonSource(nodes.decode(source).replace("\r\n", "\n"), source.path)


def _folders(written: list[str], node: Node) -> tuple[str, ...]:
    folders = []
    for index, folder in enumerate(written):
        if (path := scalars.inner_path(folder)) is None:
            raise node.at(index).error(
                f"{quoted(folder)} is not a folder strictly inside the working directory;"
                " name one such as logs, or use a command hook"
            )
        folders.append(path)
    return tuple(dict.fromkeys(folders))
