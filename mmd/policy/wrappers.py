"""Programs that run other commands: `sudo`, `xargs`, `find -exec`, `sh -c` and their like."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile

from msgspec import Struct

from mmd.policy.syntax import Command
from mmd.policy.words import ANYTHING, MAX_PATTERN_CHARACTERS, Word

Inner = Command | Word
"""A command to run, or a word that holds shell source."""


class _Syntax(Struct, frozen=True):
    """Where a wrapper's own arguments end."""

    valued: str = ""
    """Its options that take a value, with spaces between them."""
    operands: int = 0
    """How many other arguments come before the command."""
    source: str = ""
    """Its options whose value is shell source."""
    subcommands: tuple[str, ...] = ()
    """If there are any, it runs a command only after one of them."""


_UV = (
    "-p -w -i -f -P -C --python --with --with-editable --with-requirements --from --project"
    " --directory --package --extra --no-extra --group --no-group --only-group --env-file --index"
    " --default-index --index-url --extra-index-url --find-links --cache-dir --config-file --color"
    " --exclude-newer --resolution --prerelease --link-mode --python-platform --upgrade-package"
    " --reinstall-package --refresh-package --config-setting --index-strategy"
)
_NPM = "-p -w -C -F --package --workspace --prefix --dir --filter --cwd --registry"
_WRAPPERS = {
    "sudo": _Syntax(
        "-C -D -g -h -p -R -r -T -t -U -u --close-from --chdir --group --host --prompt --chroot"
        " --role --command-timeout --type --other-user --user"
    ),
    "doas": _Syntax("-C -u"),
    "runuser": _Syntax("-u -g -G -s --user --group --shell", source="-c --command"),
    "env": _Syntax("-a -C -u --argv0 --chdir --unset", source="-S --split-string"),
    "timeout": _Syntax("-k -s --kill-after --signal", operands=1),
    "time": _Syntax("-f -o --format --output"),
    "nice": _Syntax("-n --adjustment"),
    "ionice": _Syntax("-c -n --class --classdata"),
    "stdbuf": _Syntax("-i -o -e --input --output --error"),
    "exec": _Syntax("-a"),
    "flock": _Syntax("-w -E --wait --timeout --conflict-exit-code", 1, "-c --command"),
    "strace": _Syntax("-a -b -e -E -I -o -O -p -P -s -S -u -X"),
    "ltrace": _Syntax("-a -e -l -n -o -p -s -u"),
    "xvfb-run": _Syntax("-e -f -n -p -s -w --server-args --server-num"),
    **dict.fromkeys(("chroot", "chrt", "taskset"), _Syntax(operands=1)),
    **dict.fromkeys(("builtin", "nohup", "setsid", "busybox", "unbuffer", "chronic"), _Syntax()),
    **dict.fromkeys(("fakeroot", "unshare", "setpriv", "prlimit", "caffeinate"), _Syntax()),
    "uv": _Syntax(_UV, subcommands=("run", "tool")),
    "uvx": _Syntax(_UV),
    **dict.fromkeys(("npx", "bunx", "pnpx"), _Syntax(_NPM, source="-c --call")),
    **dict.fromkeys(
        ("npm", "pnpm", "yarn", "bun"), _Syntax(_NPM, 0, "-c --call", ("exec", "dlx", "x"))
    ),
    **dict.fromkeys(
        ("poetry", "pipenv", "pdm", "hatch", "rye", "pipx", "pixi", "conda", "mamba", "micromamba"),
        _Syntax("-C -P -e -n -p --directory --name --prefix --cwd --spec", subcommands=("run",)),
    ),
    **dict.fromkeys(("bundle", "pyenv", "rbenv", "asdf"), _Syntax(subcommands=("exec",))),
    "mise": _Syntax("-C --cd", source="-c --command", subcommands=("exec", "x")),
    "direnv": _Syntax(operands=1, subcommands=("exec",)),
}
_XARGS = (
    "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    " --process-slot-var"
)
_GIT = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_MAX_BUNDLE = 32
_ASSIGNMENT = re.compile(r"[^$`]*=")
_PYTHON = re.compile(r"python[0-9.]*")
_STDIN_NAMES = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

_Options = dict[str, Word]


def inner_commands(program: str, command: Command) -> Iterator[Inner]:
    """Yield what `command` runs in its turn, as far as its words show."""
    if program in _WRAPPERS:
        yield from _wrapped(_WRAPPERS[program], command)
    elif program in _SPECIAL:
        yield from _SPECIAL[program](command)
    elif _PYTHON.fullmatch(program):
        yield from _python(command)


def _split_options(
    words: Sequence[Word], valued: str, last: str = ""
) -> tuple[_Options, list[Word]]:
    """Return the leading options with their values, and the rest. `last` ends the options."""
    takes_value = valued.split()
    options: _Options = {}
    index = 0
    while index < len(words) and words[index].text.startswith("-") and last not in options:
        word = words[index]
        index += 1
        if word.text == "--":
            break
        for name, attached in _option_names(word.text):
            options[name] = Word(attached, word.pattern, word.unknown)
            if name in takes_value:
                if not attached and index < len(words):
                    options[name] = words[index]
                    index += 1
                break
    return options, list(words[index:])


def _option_names(text: str) -> Iterator[tuple[str, str]]:
    """Yield each option that a word may hold, with the text after it."""
    if text.startswith("--"):
        name, _, value = text.partition("=")
        yield name, value
    else:
        for index, letter in enumerate(text[1:_MAX_BUNDLE], start=2):
            yield f"-{letter}", text[index:]


def _joined(words: Sequence[Word]) -> Word:
    return Word(" ".join(word.text for word in words), unknown=any(w.unknown for w in words))


def _wrapped(syntax: _Syntax, command: Command) -> Iterator[Inner]:
    valued = f"{syntax.valued} {syntax.source}"
    options, rest = _split_options(command.words[1:], valued)
    if syntax.subcommands and not (rest and rest[0].text in syntax.subcommands):
        return
    while rest and rest[0].text in syntax.subcommands:
        more, rest = _split_options(rest[1:], valued)
        options |= more
    if syntax.operands:
        more, rest = _split_options(rest[syntax.operands :], valued)
        options |= more
    if sources := [options[name] for name in syntax.source.split() if name in options]:
        yield _joined([*sources, *rest])
        return
    if words := list(dropwhile(lambda word: _ASSIGNMENT.match(word.text), rest)):
        yield Command(words, command.stdin)
    elif options.keys() & {"-s", "-i"} and command.stdin:  # sudo starts a shell
        yield command.stdin


def _command(command: Command) -> Iterator[Inner]:
    options, rest = _split_options(command.words[1:], "")
    if not options.keys() & {"-v", "-V"}:
        yield Command(rest, command.stdin)


def _shell(command: Command) -> Iterator[Inner]:
    words = [Word(f"-{w.text[1:]}") if w.text.startswith("+") else w for w in command.words[1:]]
    flags, index = "", 0
    while index < len(words) and (text := words[index].text).startswith("-"):
        is_long = text.startswith("--")
        flags += "" if is_long else text
        values = text in ("--rcfile", "--init-file") if is_long else text.lower().count("o")
        index += 1 + values
    rest = words[index:]
    if "c" in flags:
        yield from rest[:1]
    elif "s" in flags or not rest:
        yield command.stdin or ANYTHING
    else:
        yield from _source(Command([command.words[0], *rest], command.stdin))


def _source(command: Command) -> Iterator[Inner]:
    """Read `source FILE`. What a file holds is out of sight, unless it is standard input."""
    for file in command.words[1:2]:
        if file.text in _STDIN_NAMES:
            yield command.stdin or ANYTHING
        elif file.unknown and not re.search(r"/[\w.-]+$", file.text):
            yield ANYTHING


def _eval(command: Command) -> Iterator[Inner]:
    yield _joined(_split_options(command.words[1:], "")[1])


def _trap(command: Command) -> Iterator[Inner]:
    yield from _split_options(command.words[1:], "")[1][:-1][:1]


def _watch(command: Command) -> Iterator[Inner]:
    options, rest = _split_options(command.words[1:], "-n -q --interval --equexit")
    yield Command(rest) if options.keys() & {"-x", "--exec"} else _joined(rest)


def _option_values(words: Sequence[Word], short: str, long: str) -> Iterator[Word]:
    """Yield the values of one option, wherever it stands among the words."""
    for word, following in zip(words, [*words[1:], Word("")], strict=True):
        if word.text == long or re.fullmatch(rf"-[a-zA-Z]*{short}", word.text):
            yield following
        elif word.text.startswith(f"{long}="):
            yield Word(word.text.partition("=")[2], unknown=word.unknown)


def _su(command: Command) -> Iterator[Inner]:
    yield from _option_values(command.words, "c", "--command")


def _with_placeholder(word: Word, placeholder: str, value: str) -> Word:
    if placeholder not in word.text:
        return word
    pattern = value.join(map(glob.escape, word.text.split(placeholder)))
    return Word(word.text, pattern if len(pattern) <= MAX_PATTERN_CHARACTERS else "*", unknown=True)


def _xargs(command: Command) -> Iterator[Inner]:
    options, rest = _split_options(command.words[1:], _XARGS)
    replaced = [options[name].text or "{}" for name in ("-I", "-i", "--replace") if name in options]
    if replaced:
        yield Command([_with_placeholder(word, replaced[0], "*") for word in rest])
    elif rest:
        yield Command([*rest, ANYTHING])


def _parallel(command: Command) -> Iterator[Inner]:
    _, rest = _split_options(command.words[1:], "-a -j -n -N -I -P --jobs --arg-file --max-args")
    line = _joined(rest).text.partition(":::")[0]
    yield Word(line, unknown=True)


def _find(command: Command) -> Iterator[Inner]:
    inner: list[Word] | None = None
    for word in command.words:
        if inner is None:
            inner = [] if word.text in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif word.text == ";" or (word.text == "+" and inner and inner[-1].text == "{}"):
            yield Command(inner)
            inner = None
        else:
            inner.append(_with_placeholder(word, "{}", "[!-]*"))
    if inner:
        yield Command(inner)


def _python(command: Command) -> Iterator[Inner]:
    options, rest = _split_options(command.words[1:], "-c -m -W -X", last="-m")
    if "-m" in options and "-c" not in options:
        yield Command([options["-m"], *rest], command.stdin)


def _git(command: Command) -> Iterator[Inner]:
    _, rest = _split_options(command.words[1:], _GIT)
    match [word.text for word in rest]:
        case ["submodule", *others] if "foreach" in others:
            inner = _split_options(rest[others.index("foreach") + 2 :], "")[1]
            yield Command(inner) if len(inner) > 1 else _joined(inner)
        case ["bisect", "run", *_]:
            yield Command(rest[2:])
        case ["rebase", *_]:
            yield from _option_values(rest, "x", "--exec")


_SPECIAL: dict[str, Callable[[Command], Iterator[Inner]]] = {
    **dict.fromkeys(
        ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"), _shell
    ),
    **dict.fromkeys(("$SHELL", "${SHELL}", "$BASH"), _shell),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("su", "script"), _su),
    "command": _command,
    "eval": _eval,
    "trap": _trap,
    "watch": _watch,
    "xargs": _xargs,
    "parallel": _parallel,
    "find": _find,
    "git": _git,
}
