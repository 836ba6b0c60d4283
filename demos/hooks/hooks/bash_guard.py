"""preToolCall hook for bash: refuse force-pushes, sweeping deletions and forbidden commands."""

from __future__ import annotations

import json
import posixpath
import re
import sys
from collections.abc import Sequence

from shell import HOME, UNKNOWN, UnreadableError, commands_of, deeper

FORCE_PUSH = "Force-pushing is not allowed. Push a new commit or a new branch."
SWEEPING_RM = "This would delete a system, home or project folder. Name what is to go."
FORBIDDEN = "This command is forbidden here: "
UNREADABLE = "The guard cannot read this line. Close its quotes and brackets, or simplify it."
UNCERTAIN = "What this line does is only known once it runs."

# Programs that run their arguments, each with its options that take a value.
WRAPPERS = {
    "builtin": "",
    "busybox": "",
    "command": "",
    "coproc": "",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "exec": "-a",
    "flock": "-w -E --timeout",
    "ionice": "-c -n --class --classdata",
    "nice": "-n --adjustment",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g -p -C -D -R -T -U -r -t --user --group --prompt --chdir",
    "time": "-f -o --format --output",
    "timeout": "-k -s --kill-after --signal",
    "watch": "-n --interval",
    "xargs": "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs",
}
SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh", "source", "."}
SYSTEM = "/bin /boot /dev /etc /home /lib /lib64 /opt /root /sbin /srv /usr /var /Users"
PROTECTED_PARENTS = {"/home", "/Users", "/usr"}
MAX_PATH = 4096
CONFIG_KEYS = ("forbidden", "protected")
ASSIGNMENT = re.compile(r"[A-Za-z_][^/=]*=")


class DeniedError(Exception):
    """The line must not run; the message is the reason."""


def split_options(args: list[str], valued: str) -> tuple[list[str], list[str]]:
    """Split leading options from the rest. `-ab` gives `-a` and `-b`; values are dropped."""
    takes_value = valued.split()
    options = []
    at = 0
    while at < len(args) and args[at].startswith("-"):
        arg = args[at]
        at += 1
        if arg == "--":
            break
        names = [arg] if arg.startswith("--") else ["-" + letter for letter in arg[1:]]
        for position, name in enumerate(names, 1):
            options.append(name)
            if name in takes_value:
                at += position == len(names)
                break
    return options, args[at:]


def has_option(args: list[str], letters: str, long: str) -> bool:
    """Tell whether any word is one of the short options, or the long one, even abbreviated."""
    for arg in args:
        if arg == "--":
            break
        if arg.startswith("--"):
            if long.startswith(arg.partition("=")[0]):
                return True
        # What follows the o of `git push -o` is a value.
        elif arg.startswith("-") and set(letters) & set(arg.partition("o")[0]):
            return True
    return False


def resolve(folder: str, path: str) -> str:
    """Make a path absolute by its text alone. The root is ""."""
    return posixpath.normpath("/" + posixpath.join(folder + "/", path).lstrip("/")).rstrip("/")


class Guard:
    """Judges the commands of one line, in order."""

    def __init__(self, cwd: str, forbidden: Sequence[str] = (), protected: Sequence[str] = ()):
        self.start = self.folder = cwd
        self.forbidden = forbidden
        self.protected = [resolve(cwd, path) for path in (".", *SYSTEM.split(), *protected)]
        self.uncertain = False

    def check_line(self, line: str, depth: int = 0) -> None:
        """Raise DeniedError or UnreadableError, or set `uncertain`, unless all is well."""
        for command in commands_of(line, depth):
            self._command(command.words, command.stdin, depth)

    def _command(self, words: list[str], stdin: str, depth: int) -> None:
        depth = deeper(depth)
        start = next((at for at, word in enumerate(words) if not ASSIGNMENT.match(word)), None)
        if start is None:
            return
        program, args = words[start].rpartition("/")[2], words[start + 1 :]
        for rule in self.forbidden:
            name, *required = rule.split()
            if name == program and all(word in args for word in required):
                raise DeniedError(FORBIDDEN + rule)
        if any(char in program for char in UNKNOWN + "*?]{"):
            self.uncertain = True
        elif program in WRAPPERS:
            self._wrapper(program, args, stdin, depth)
        elif program in SHELLS:
            self._shell(args, stdin, depth)
        elif program == "eval":
            self.check_line(" ".join(split_options(args, "")[1]), depth)
        elif program == "trap":
            self.check_line("".join(split_options(args, "")[1][:1]), depth)
        elif program == "su":
            self._su(args, depth)
        elif program == "find":
            self._find(args, depth)
        elif program in ("cd", "pushd", "popd"):
            self._cd(program, args)
        elif program == "git":
            self._git(args)
        elif program == "rm":
            self._rm(args)

    def _wrapper(self, program: str, args: list[str], stdin: str, depth: int) -> None:
        options, rest = split_options(args, WRAPPERS[program])
        if program in ("timeout", "flock"):
            rest = rest[1:]  # The duration, or the lock file.
        if program == "command" and "-v" in options:
            return
        if program == "env" and has_option(options, "S", "--split-string"):
            self.uncertain = True
        elif program == "watch":
            self.check_line(" ".join(rest), depth)
        elif program == "flock" and rest[:1] == ["-c"]:
            self._shell(rest, stdin, depth)
        else:
            self._command(rest, stdin, depth)

    def _shell(self, args: list[str], stdin: str, depth: int) -> None:
        args = ["-" + arg[1:] if arg.startswith("+") else arg for arg in args]
        options, rest = split_options(args, "-o -O --rcfile --init-file")
        if "-c" in options:
            self.check_line("".join(rest[:1]), depth)
        elif rest and rest[0].startswith("/dev/"):
            self.uncertain = True
        elif "-s" in options or not (rest or "--version" in options):
            self.check_line(stdin, depth)

    def _su(self, args: list[str], depth: int) -> None:
        for at, arg in enumerate(args[:-1]):
            if arg in ("-c", "-lc", "--command"):
                self.check_line(args[at + 1], depth)
                return
        self.uncertain = True

    def _find(self, args: list[str], depth: int) -> None:
        start = None
        for at, arg in enumerate(args):
            if start is None and arg in ("-exec", "-execdir", "-ok", "-okdir"):
                start = at + 1
            elif start is not None and arg in (";", "+"):
                self._command(args[start:at], UNKNOWN, depth)
                start = None

    def _cd(self, program: str, args: list[str]) -> None:
        if program == "popd" or args == ["-"]:
            self.folder = self.start
            return
        self.folder = resolve(self.folder, [*split_options(args, "")[1], HOME][0])
        if len(self.folder) > MAX_PATH:
            raise UnreadableError

    def _git(self, args: list[str]) -> None:
        _, rest = split_options(args, "-C -c --git-dir --work-tree --namespace --config-env")
        # A setting can rename a push, or make it a forced one.
        if any(arg.startswith(("alias.", "remote.")) for arg in args[: len(args) - len(rest)]):
            self.uncertain = True
        if rest and UNKNOWN in rest[0]:
            self.uncertain = True
        if rest[:1] != ["push"]:
            return
        if has_option(rest, "f", "--mirror"):
            raise DeniedError(FORCE_PUSH)
        for arg in rest:
            if arg.startswith(("+", "--force")) and arg != "--force-if-includes":
                raise DeniedError(FORCE_PUSH)
            if arg.lstrip("-").startswith(UNKNOWN):
                self.uncertain = True

    def _rm(self, args: list[str]) -> None:
        if not has_option(args, "rR", "--recursive"):
            return
        for arg in args:
            if arg and self._is_protected(arg):
                raise DeniedError(SWEEPING_RM)
            if_empty = arg.replace(UNKNOWN, "")  # "$dir"/* is /* when dir is not set.
            if if_empty.startswith("/") and self._is_protected(if_empty):
                self.uncertain = True

    def _is_protected(self, path: str) -> bool:
        target = resolve(self.folder, path)
        parent, _, name = target.rpartition("/")
        if name in ("*", "**", ".*"):
            target = parent
        return target.rpartition("/")[0] in PROTECTED_PARENTS or any(
            (kept + "/").startswith(target + "/") for kept in self.protected
        )


def main() -> None:
    """Answer one event."""
    event = json.load(sys.stdin.buffer)
    config = event.get("config", {})
    if not all(key in CONFIG_KEYS and isinstance(value, list) for key, value in config.items()):
        sys.exit("config takes two lists: forbidden and protected")
    guard = Guard(event["cwd"], **config)
    try:
        guard.check_line(event["tool"]["input"]["command"])
    except DeniedError as denial:
        print(json.dumps({"action": "deny", "reason": str(denial)}))
    except UnreadableError:
        print(json.dumps({"action": "deny", "reason": UNREADABLE}))
    else:
        if guard.uncertain:
            print(json.dumps({"action": "ask", "reason": UNCERTAIN}))


if __name__ == "__main__":
    main()
