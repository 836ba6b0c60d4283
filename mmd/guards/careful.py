"""The hook of `mm:careful`: ask before the commands that rules cannot tell from harmless ones.

A rule has no "unless", and takes words in any order. `git clean -n` and `git commit -m clean`
must pass, so git's options are read here as git reads them.
"""

# ruff: noqa: SIM905

import re
from fnmatch import fnmatchcase
from typing import Any

CHANGES = "discards uncommitted changes"
COMMITS = "can drop commits"
RECOVERY = "removes the means to recover lost commits"
REMOTE = "overwrites or deletes commits on the remote"

# Subcommand: (options that make it discard work, what it then does).
BY_OPTION = {
    "reset": ("--hard --merge", CHANGES),
    "checkout": ("-f --force -p --patch --ours --theirs --pathspec-from-file", CHANGES),
    "switch": ("-f --force --discard-changes", CHANGES),
    "checkout-index": ("-f --force", CHANGES),
    "read-tree": ("--reset -u", CHANGES),
    "apply": ("-R --reverse", CHANGES),
    "rm": ("-f --force", CHANGES),
    "mv": ("-f --force", "can overwrite a file"),
    "merge": ("--abort", CHANGES),
    "rebase": ("--abort --skip", CHANGES),
    "cherry-pick": ("--abort --skip", CHANGES),
    "revert": ("--abort --skip", CHANGES),
    "am": ("--abort --skip", CHANGES),
    "branch": ("-D -M -C -f --force", COMMITS),
    "tag": ("-d --delete -f --force", "deletes or moves a tag"),
    "update-ref": ("-d --stdin", COMMITS),
    "push": ("-f --force --force-with-lease -d --delete --mirror --prune", REMOTE),
    "send-pack": ("-f --force --mirror", REMOTE),
    "worktree add": ("-B", COMMITS),
    "worktree remove": ("-f --force", CHANGES),
    "submodule deinit": ("-f --force", CHANGES),
    "submodule update": ("-f --force", CHANGES),
}
ALWAYS = {
    "clean": "deletes untracked files",
    "sparse-checkout clean": "deletes untracked files",
    "filter-branch": "rewrites history",
    "filter-repo": "rewrites history",
    "stash drop": "deletes stashed work",
    "stash clear": "deletes stashed work",
    "notes remove": "deletes notes",
    "prune": RECOVERY,
    "lfs prune": RECOVERY,
    "reflog expire": RECOVERY,
    "reflog delete": RECOVERY,
    "reflog drop": RECOVERY,
}
HARMLESS_WITH = {
    "apply": "--check --stat --cached",
    "rm": "-n --dry-run --cached",
    "clean": "-n --dry-run",
    "filter-repo": "--analyze --dry-run",
    "lfs": "--dry-run",
    "mv": "-n --dry-run",
    "prune": "-n --dry-run",
    "push": "-n --dry-run",
    "read-tree": "-n --dry-run",
    "reflog": "-n --dry-run",
}
GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
TAKE_A_VALUE = {
    "checkout": "-b -B -U --orphan --conflict --unified --inter-hunk-context",
    "switch": "-c -C --create --force-create --orphan --conflict",
    "restore": "-s --source",
    "clean": "-e --exclude",
    "branch": "-u --set-upstream-to --format --sort --points-at",
    "tag": "-m -F -u --message --file --format --sort",
    "push": "-o --push-option --repo",
    "stash": "-m --message",
    "merge": "-m -F -s -X",
    "rebase": "-x -s -X --exec --onto",
}
MODES = {"--track": ("direct", "inherit"), "--recurse-submodules": ("checkout", "on-demand")}
"""Values that belong after `=`. Written after a space, they are still no branch."""
CHOSEN_BY_FIRST_WORD = ("branch", "stash", "reflog")
PUBLISHERS = "npm pnpm bun cargo uv poetry deno".split()
PUBLISHERS_VALUED = "-C -F -w --filter --prefix --workspace --registry --dir --directory --project"
CONTAINER_TOOLS = ("docker", "podman")
REMOVERS = "rm rmdir unlink shred trash trash-put mv".split()
EVERYTHING = ["", ".", "..", "~", "$HOME", "${HOME}", "$PWD", "${PWD}", "$(pwd)"]
NEVER_IN_A_BRANCH = ("*", "?", "/.", "{}", " ")
BRANCH_FOLDERS = "feature feat fix bugfix hotfix chore release dependabot renovate origin".split()
SOURCE_FOLDERS = "src lib app pkg cmd internal packages tests".split()
SHELLS = "sh bash zsh dash ksh eval source".split()
RUN_ELSEWHERE = "ssh docker podman kubectl pwsh powershell nix nix-shell tmux screen".split()
RUN_NOTHING = """
    echo printf cat head tail less more wc sort ls grep egrep rg ag sed man tldr help which type
    git gh install mkdir
""".split()
INTERPRETERS = ("python", "node", "bun", "deno", "awk")
BACKQUOTE_INTERPRETERS = ("ruby", "perl", "php")
STARTS_A_PROCESS = ("system", "subprocess", "exec", "spawn", "popen")


class Arguments:
    """Options and operands, as git tells them apart. The `valued` options take a value."""

    def __init__(self, words: list[str], valued: str = "", stop_at_operand: bool = False) -> None:
        self.options: dict[str, str] = {}
        self.operands: list[str] = []
        self.paths: list[str] = []
        rest = list(words)
        while rest:
            word = rest.pop(0)
            if word == "--":
                self.paths = rest
                break
            if word.startswith("-") and word != "-":
                self.read_option(word, rest, valued.split())
            elif stop_at_operand:
                self.operands = [word, *rest]
                break
            else:
                self.operands.append(word)

    def read_option(self, word: str, rest: list[str], valued: list[str]) -> None:
        if word.startswith("--"):
            name, _, value = word.partition("=")
            choices = [(name.lower(), value)]
            if rest and rest[0] in MODES.get(word, ()):
                rest.pop(0)
        else:
            choices = [("-" + word[at], word[at + 1 :]) for at in range(1, len(word))]
        for name, value in choices:
            if name.startswith("--no-"):
                self.options.pop("--" + name[5:], None)
            self.options[name] = rest.pop(0) if name in valued and rest and not value else value
            if name in valued:
                break

    def has(self, names: str) -> bool:
        """Return whether one of these options is given. A long one may be cut short."""
        return any(
            name == given or (len(given) > 3 and name.startswith(given))
            for name in names.split()
            for given in self.options
        )


def hook(event: dict[str, Any]) -> dict[str, str] | None:
    line = event["tool"]["input"].get("command", "")
    commands, certain = event.get("commands", []), event.get("certain", True)
    if not certain and "git" in line:
        commands = commands + with_variables_filled_in(commands, line)
    for argv in commands + hidden_commands(commands, certain, line):
        if effect := effect_of(argv, event, line):
            return ask(argv, effect)
    for argv in [] if certain else commands:
        if effect := run_time_effect(argv, line):
            return ask(argv, effect)
    return None


def ask(argv: list[str], effect: str) -> dict[str, str]:
    return {"action": "ask", "reason": f"`{' '.join(argv)[:80]}` {effect}"}


def effect_of(argv: list[str], event: dict[str, Any], line: str) -> str | None:
    """Return what a command would discard or publish, as a phrase for the prompt."""
    program = argv[0]
    if is_git(program):
        return git_effect(argv[1:], line)
    if program.startswith("git-"):
        return git_effect([program[4:], *argv[1:]], line)
    if "--dry-run" in argv or "--help" in argv:
        return None
    if program in PUBLISHERS or program in CONTAINER_TOOLS:
        return "publishes a release" if publishes(argv) else None
    if program == "patch" and Arguments(argv[1:], "-i -d -o").has("-R --reverse"):
        return CHANGES
    if program in REMOVERS or (program == "find" and ("-delete" in argv or "rm" in argv)):
        return removal_effect(argv, event)
    return None


def publishes(argv: list[str]) -> bool:
    given = Arguments(argv[1:], PUBLISHERS_VALUED + " -f -H --context")
    # `cargo +nightly publish` and `docker image push` have a word before the verb.
    verbs = [word for word in given.operands if word[:1] != "+"]
    if argv[0] in PUBLISHERS:
        return verbs[:1] == ["publish"]
    verbs = [word for word in verbs if word not in ("image", "manifest", "compose", "buildx")]
    return verbs[:1] == ["push"] or ("--push" in argv and verbs[:1] != ["run"])


def subcommand_of(words: list[str]) -> list[str]:
    """Return git's arguments from the subcommand on."""
    top = Arguments(words, GIT_VALUED, stop_at_operand=True)
    return [] if top.has("--help --version") else top.operands + top.paths


def git_effect(words: list[str], line: str) -> str | None:
    words = subcommand_of(words)
    if not words:
        return None
    name, rest = words[0].lower(), words[1:]
    if f"alias.{name}" in line and (effect := alias_effect(name, rest, line)):
        return effect
    given = Arguments(rest, TAKE_A_VALUE.get(name, ""))
    if given.has("-h --help " + HARMLESS_WITH.get(name, "")):
        return None
    for key in (name, " ".join([name, *given.operands[:1]])):
        if key in ALWAYS:
            return ALWAYS[key]
        if key in BY_OPTION and given.has(BY_OPTION[key][0]):
            return BY_OPTION[key][1]
    return operand_effect(name, given, line)


def alias_effect(name: str, rest: list[str], line: str) -> str | None:
    """Judge an alias that the line itself defines. Any value in the line may be its text."""
    for quoted, bare in re.findall(r"""["']([^"']+)["']|(?:=|alias\.[^ =]+ )([^ "']+)""", line):
        text = (quoted + bare).removeprefix(f"alias.{name}=")
        if text.startswith("!"):
            return "runs a shell command through an alias"
        if effect := git_effect(text.split() + rest, ""):
            return effect
    return None


def operand_effect(name: str, given: Arguments, line: str) -> str | None:
    """Judge the subcommands for which the options alone do not tell."""
    operands = given.operands + given.paths
    if name == "push" and any(word[:1] in "+:" and len(word) > 1 for word in operands):
        return REMOTE
    if name in ("checkout", "switch") and given.has("-B -C --force-create") and operands:
        return COMMITS
    if name == "update-ref" and given.operands[1:] and operands[0].startswith(("refs/h", "HEAD")):
        return COMMITS
    if name == "lfs" and operands[:2] in (["migrate", "import"], ["migrate", "export"]):
        return "rewrites history"
    if name in ("fetch", "pull"):
        local = [word for word in operands[1:] if ":" in word and ":refs/remotes/" not in word]
        if any(given.has("-f --force") or word.startswith("+") for word in local):
            return COMMITS
    from_pipe = "xargs" in line and not operands
    if name == "checkout" and not given.has("-b -B --orphan"):
        has_path = from_pipe or given.paths or len(operands) > 1 or any(map(is_path, operands))
        return CHANGES if has_path else None
    if name == "restore" and (given.has("-W --worktree") or not given.has("-S --staged")):
        has_path = from_pipe or operands or given.has("-p --patch --pathspec-from-file")
        return CHANGES if has_path else None
    if name == "repack" and given.has("-a") and given.has("-d") and not given.has("-k --cruft"):
        return RECOVERY
    if name == "gc":
        prunes_early = given.options.get("--prune", "") not in ("", "never")
        return RECOVERY if prunes_early or "expire=now" in line.lower() else None
    if name in ("show", "cat-file"):
        targets = [part.split()[0] for part in line.split(">")[1:] if part.strip()]
        targets = [target.strip("\"'").removeprefix("./") for target in targets]
        if any(word.partition(":")[2].removeprefix("./") in targets for word in operands):
            return CHANGES
    return None


def is_path(word: str) -> bool:
    """Tell a file from a branch or a tag by its look, since the hook sees no repository."""
    if word.startswith(("$", "`")):
        return any(hint in word.lower() for hint in ("file", "path", "name-only", "find "))
    if word.startswith((".", "/", ":")) or word.endswith("/"):
        return True
    if any(mark in word for mark in NEVER_IN_A_BRANCH):
        return True
    folder = word.partition("/")[0]
    if folder in BRANCH_FOLDERS or folder in SOURCE_FOLDERS:
        return folder in SOURCE_FOLDERS
    if word.rpartition("/")[2] in ("Makefile", "Dockerfile", "Gemfile", "LICENSE", "README"):
        return True
    stem, _, extension = word.rpartition(".")
    is_version = stem[-1:].isdigit() and extension.startswith(("x", "rc", "dev", "beta", "alpha"))
    return bool(stem) and extension.isalnum() and extension[0].isalpha() and not is_version


def removal_effect(argv: list[str], event: dict[str, Any]) -> str | None:
    given = Arguments(argv[1:])
    paths = [path.rstrip("/") for path in given.operands + given.paths]
    if argv[0] == "find" and any(word in argv for word in ("-prune", "-not", "!", "-name")):
        paths = [".git"] if "-name .git -" in " ".join(argv) and "-prune" not in argv else []
    for path in paths[:-1] if argv[0] == "mv" else paths:
        names = path.split("/")
        is_git_data = ".git" in names or names[-1] in (".git*", ".*") or "--git-dir" in path
        if is_git_data and not path.endswith((".lock", "_MSG", "EDITMSG")):
            return "removes git's own data"
    if argv[0] == "rm" and given.has("-r -R --recursive"):
        moved = any(other[0] == "cd" for other in event["commands"])
        for path in paths:
            folder = "." if path == "*" else path.removesuffix("/*")
            is_above = folder.startswith("/") and f"{event['cwd']}/".startswith(f"{folder}/")
            is_above = is_above or folder.endswith("--show-toplevel)")
            if is_above or (folder in EVERYTHING and not (moved and folder == ".")):
                return "removes the whole project"
    return None


def run_time_effect(argv: list[str], line: str) -> str | None:
    """Ask when a value that the line does not show would choose what git does."""
    words = subcommand_of(argv[1:])
    if not words or not is_git(argv[0]):
        return None
    choosers = [words[0]]
    if words[0] in CHOSEN_BY_FIRST_WORD:
        choosers += [word for word in words[1:2] if word[:1] in "$`" and f'"{word}"' not in line]
    if words[0] in BY_OPTION:
        choosers += [word.partition("=")[0] for word in words if word.startswith(("--", "-$"))]
    for word in choosers:
        variable = word.strip("-${}")
        is_set_here = f"{variable}=" in line and f"{variable}=$" not in line
        if ("$" in word or "`" in word) and not is_set_here:
            return "may discard work, through a value known only at run time"
    return None


def is_git(program: str) -> bool:
    """Return whether a program is git, or may be, as `$GIT`, `$(which git)` and `gi?` may."""
    name = program.lower().removesuffix(".exe")
    if name.startswith(("$", "`")) and "git" in re.split("[^a-z]", name):
        return True
    if "$" in name or "`" in name:
        name = re.sub(r"[$`].*[)}`]|\$.*", "*", name)
    return name == "hub" or (name != "*" and fnmatchcase("git", name))


def hidden_commands(commands: list[list[str]], certain: bool, line: str) -> list[list[str]]:
    """Guess at git commands that another program runs."""
    if "git" not in line:
        return []
    found = behind_unknown_wrappers(commands)
    if not certain and any(argv[0] in SHELLS and "-c" not in argv for argv in commands):
        found += git_commands_in(line)
    for argv in commands:
        if argv[0] in RUN_ELSEWHERE:
            found += git_commands_in(" ".join(argv))
        elif argv[0].startswith(INTERPRETERS + BACKQUOTE_INTERPRETERS):
            has_backquotes = argv[0].startswith(BACKQUOTE_INTERPRETERS) and "`" in line
            if has_backquotes or any(word in line for word in STARTS_A_PROCESS):
                return found + git_commands_in(line)
    return found


def behind_unknown_wrappers(commands: list[list[str]]) -> list[list[str]]:
    """Take the word `git` among a program's arguments for a command, as in `op run -- git …`."""
    known = {" ".join(argv[:2]) for argv in commands}
    found = []
    for argv in commands:
        if "git" in argv:
            at = argv.index("git")
            is_known = " ".join(argv[at : at + 2]) in known
            if not is_known and not any(word in RUN_NOTHING for word in argv[:at]):
                found.append(argv[at:])
    return found


def with_variables_filled_in(commands: list[list[str]], line: str) -> list[list[str]]:
    values = re.findall(r"""([A-Za-z_]+)=(?:"([^"]*)"|'([^']*)'|([^ ;&|\n]*))""", line)
    found = []
    for argv in commands:
        text = " ".join(argv)
        for name, double, single, bare in values:
            value = double + single + bare
            text = text.replace("${" + name + "}", value).replace("$" + name, value)
        if text != " ".join(argv) and (argv[0] == "git" or argv[0].startswith("$")):
            found += git_commands_in(text)
    return found


def git_commands_in(text: str) -> list[list[str]]:
    found = []
    for part in re.split(r"[;&|)\]\n]", text):
        words = re.findall(r"""[^ \t"'`,(\[\\]+""", part)
        if "git" in words:
            found.append(words[words.index("git") :])
    return found
