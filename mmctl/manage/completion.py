"""`mmctl completion`: scripts for `mm` and `mmctl`, made from the tables that their parsers use."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from mmctl.manage.commands import COMMANDS, Command
from mmctl.manage.output import show
from mmctl.options import OPTIONS

_HELP = {"--help": "print this help and exit"}


class _Context(NamedTuple):
    """What may follow the words of `path`, such as `mmctl hook test`."""

    path: str
    words: dict[str, str]
    """Commands, operands and options, with their help."""
    values: dict[str, tuple[str, ...]]
    """The options that take a value, with its choices if there are any."""
    files: bool


def _contexts() -> Iterator[_Context]:
    """Yield the longest paths first, since the first match wins."""
    for command in sorted(COMMANDS, key=lambda command: not command.group):
        yield _context_of(command)
    yield _Context("mmctl", _members("") | _HELP | {"--version": "print the version"}, {}, False)
    flags = {flag: option for option in OPTIONS for flag in option.flags}
    values: dict[str, tuple[str, ...]] = {flag: () for flag in flags if flags[flag].value}
    yield _Context("mm", {flag: option.help for flag, option in flags.items()}, values, True)


def _members(group: str) -> dict[str, str]:
    return {command.word: command.help for command in COMMANDS if command.group == group}


def _context_of(command: Command) -> _Context:
    words = _members(command.name) | _HELP
    values = {}
    for argument in command.arguments:
        choices = argument.settings.get("choices", ())
        if not argument.name.startswith("-"):
            words |= dict.fromkeys(choices, "")
            continue
        words[argument.name] = argument.help
        if "action" not in argument.settings:
            values[argument.name] = choices
    files = any(argument.settings.get("metavar") == "FILE" for argument in command.arguments)
    return _Context(f"mmctl {command.name}", words, values, files)


def _cases() -> Iterator[str]:
    """Yield shell code that sets `offers` and `files` from `typed`, in bash and zsh alike."""
    yield '  case "$typed " in'
    for path, words, values, files in _contexts():
        for flag, choices in values.items():
            yield f'    "{path}"*" {flag} ") offers=({" ".join(choices)}) ;;'
        yield f'    "{path} "*) offers=({" ".join(words)}){" files=1" * files} ;;'
    yield "  esac"


def _bash() -> Iterator[str]:
    yield "_mm() {"
    yield '  local typed="${1##*/} ${COMP_WORDS[*]:1:COMP_CWORD-1}" offers=() files='
    yield "  typed=${typed% }"
    yield from _cases()
    yield "  if [[ $files && $2 != -* ]]; then"
    yield "    compopt -o default 2>/dev/null; COMPREPLY=()"
    yield "  else"
    yield '    mapfile -t COMPREPLY < <(compgen -W "${offers[*]}" -- "$2")'
    yield "  fi"
    yield "}"
    yield "complete -F _mm mm mmctl"


def _zsh() -> Iterator[str]:
    yield "_mm() {"
    yield '  local typed="${words[1]:t} ${words[2,CURRENT-1]}" files= offers=()'
    yield "  typed=${typed% }"
    yield from _cases()
    yield "  if [[ -n $files && $PREFIX != -* ]]; then _files; else compadd -a offers; fi"
    yield "}"
    yield "compdef _mm mm mmctl"


def _fish() -> Iterator[str]:
    yield "function __mm_after"
    yield "    string join ' ' -- (commandline -opc) | string match -qr '^[^ ]+'$argv[1]'$'"
    yield "end"
    for path, words, values, files in _contexts():
        program, _, rest = path.partition(" ")
        is_group = program == "mmctl" and bool(_members(rest))
        pattern = f"{' ' * bool(rest)}{rest}{'' if is_group else '( .*)?'}"
        start = f"complete -c {program} -n {quote(f'__mm_after {quote(pattern)}')}"
        if not files:
            yield f"{start} -f"
        for word, help in words.items():
            kind = "-l" if word.startswith("--") else "-s" if word.startswith("-") else "-a"
            value = f" -x -a {quote(' '.join(values[word]))}" if word in values else ""
            yield f"{start} {kind} {word.lstrip('-')}{value} -d {quote(help)}"


def completion(shell: str) -> None:
    show(*{"bash": _bash, "zsh": _zsh, "fish": _fish}[shell]())
