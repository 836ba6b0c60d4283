"""preToolCall hook for bash: refuse force-pushes, sweeping deletions and forbidden commands."""

import json
import sys

FORCE_PUSH = "Force-pushing is not allowed. Push a new commit or a new branch."
SWEEPING_RM = "This would delete a system, home or project folder. Name what is to go."
FORBIDDEN = "This command is forbidden here: "
UNCERTAIN = "What this line pushes or deletes is only known once it runs."
ALWAYS_PROTECTED = ["", ".", "..", "~", "$HOME", "${HOME}", "/etc", "/home", "/usr", "/var"]


def has_flag(args, letter, long):
    """Return whether there is a short flag, alone or bundled, or its long form."""
    short = [arg for arg in args if arg.startswith("-") and not arg.startswith("--")]
    return any(letter in arg for arg in short) or any(arg.startswith(long) for arg in args)


def is_push(program, args):
    return program == "git" and "push" in args


def is_recursive_rm(program, args):
    return program == "rm" and (has_flag(args, "r", "--recursive") or has_flag(args, "R", "-R"))


def objection(program, args, forbidden=(), protected=()):
    """Return why one command must not run, or None."""
    if is_push(program, args):
        by_name = any(arg.startswith(("+", "--mirror")) for arg in args)
        if by_name or has_flag(args, "f", "--force"):
            return FORCE_PUSH
    if is_recursive_rm(program, args):
        folders = [arg.removeprefix("./").rstrip("/*") for arg in args]
        if any(folder in (*ALWAYS_PROTECTED, *protected) for folder in folders):
            return SWEEPING_RM
    for rule in forbidden:
        name, *words = rule.split()
        if program == name and all(word in args for word in words):
            return FORBIDDEN + rule
    return None


def decide(event):
    # mm has parsed the line: `commands` has the words of every command in it.
    commands = [(program, args) for program, *args in event["commands"]]
    for program, args in commands:
        if reason := objection(program, args, **event.get("config", {})):
            return {"action": "deny", "reason": reason}
    if not event["certain"] and any(is_push(*c) or is_recursive_rm(*c) for c in commands):
        return {"action": "ask", "reason": UNCERTAIN}
    return None


if reply := decide(json.load(sys.stdin.buffer)):
    print(json.dumps(reply))
