"""Random lines, with real bash as the judge of what runs. `zap` is a stub that only logs."""

import os
import random
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from mmd.policy.call import Call
from mmd.policy.rule import Rule
from mmd.policy.rule_set import Folders, RuleSet
from mmd.policy.shell import read_line

DENY = RuleSet([Rule("bash", "zap push -f")], Folders("/", "/"))
REAL_PROGRAMS = ("bash", "sh", "env", "timeout", "nice", "nohup", "xargs", "find", "cat")
STUBS = {
    "zap": 'IFS="\1"; printf "%s\\0" "$*" >>"$LOG"',
    "sudo": '[ "$1" = -u ] && shift 2; exec "$@"',
    "uv": '[ "$1" = run ] || exit; shift; [ "$1" = --with ] && shift 2; exec "$@"',
}

PROGRAMS = ["zap", "zap", "bin/zap", "\\zap", "z'a'p", '"zap"', "za\\\np", "$'z\\x61p'"]
ARGUMENTS = [
    *("push -f", "-f push", "push a -qf", "-C a push '-f'", "{push,-f}", "push >out -f"),
    *("pu\\sh \\\n -f", "push 2>&1 -f", 'push <<<a -""f', "push", "pull -f", "'push -f'"),
]
RUN_TIME = [
    *("F=-f; zap push $F", 'zap push "$(echo -f)"', "Z=zap; $Z push -f", "zap ${U:-push} -f"),
    *("echo zap push -f | sh", 'f() { zap push "$@"; }; f -f', "for s in push; do zap $s -f; done"),
    *('C="zap push -f"; eval "$C"', "echo f | xargs -I@ zap push -@", "echo -f | xargs zap push"),
]
WRAPPERS = [
    *("sudo ", "sudo -u ci ", "env A=1 ", "env -u A -- ", "timeout 9 ", "timeout -k 1 9 "),
    *("nice -n 1 ", "nohup ", "uv run ", "uv run --with a ", "xargs -n 9 "),
]
PREFIXES = ["", "", "A=1 ", "A='b c' B=$C ", "command ", "2>err ", "exec "]
# @ is the line, % is the line as one quoted word, ^ is the line as backquotes need it,
# and # after a name is a number that keeps nested forms apart.
FORMS = [
    *("true && @", "false || @", "true | { @\n}", "true;@", "true\n@", "@\n# a 'b", "( @\n)"),
    *("echo $( @\n)", 'echo "a $( @\n)"', "A=$( @\n)", "cat <( @\n)", 'echo "${U:-$( @\n)}"'),
    *("echo $((1 + 0$( @\n)))", "[[ -n $( @\n) ]]", "A=(b $( @\n))", "cat <<<$( @\n)"),
    *("if true; then @\nfi", "if ! { @\n} then :; fi", "for i in a; do @\ndone", ":; time { @\n}"),
    *("case a in b|a) @\n;; esac", "fn#() { @\n}; fn#", "function fn# { @\n}; fn#"),
    *("sh -c %", "bash -c %", "eval %", "bash <<<%", "( trap % EXIT )", "env bash -xc -- %"),
    *("find . -maxdepth 0 -exec bash -c % \\;", "bash <<'E#'\n@\nE#", 'echo "`^`"'),
    *("cat <<-E#; echo\n\ta'\n\tE#\n@", "echo `true` `^`", "cat <<E# | cat\n $( @\n)\nE#"),
]
INERT_FORMS = ["echo %", "cat <<'E#'\n@\nE#", "A=%", "command -v %"]
NOISE = [*" \n\t;&|()'\"\\`$#{}<>=!", "\\\n", "$(", "<<", "${", "))", "$'"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Return a function that runs a line, and lists the arguments of each `zap` that it ran."""
    folder = tmp_path_factory.mktemp("bash")
    log, programs = folder / "log", folder / "work/bin"
    programs.mkdir(parents=True)
    for name in REAL_PROGRAMS:
        (programs / name).symlink_to(shutil.which("bash" if name == "sh" else name))
    for name, script in STUBS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)

    def run(line):
        log.write_bytes(b"")
        with subprocess.Popen(
            ["bash", "-c", line],
            cwd=programs.parent,
            env={"PATH": str(programs), "LOG": str(log)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # its end shows that background jobs have ended too
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as bash:
            with suppress(subprocess.TimeoutExpired):
                bash.communicate(timeout=5)
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)
        return [record.split("\1") for record in log.read_bytes().decode().split("\0")[:-1]]

    return run


def is_forbidden(ran):
    flags = re.compile(r"-[a-zA-Z]*f")
    return any("push" in words and any(map(flags.match, words)) for words in ran)


def wrap(line, form, number):
    backquoted = re.sub(r"([\\`$])", r"\\\1", line)
    if form.startswith('echo "`'):
        backquoted = backquoted.replace('"', '\\"')
    values = {"@": line, "%": shlex.quote(line), "^": backquoted, "#": str(number)}
    return re.sub(r"[@%^]|(?<=\w)#", lambda found: values[found[0]], form)


def wrapped(dice, line, forms):
    for number in range(dice.randint(0, 3)):
        line = wrap(line, dice.choice(forms), number)
    return line


def literal_command(dice):
    wrappers = "".join(dice.choices(WRAPPERS, k=dice.randint(0, 2)))
    return f"{dice.choice(PREFIXES)}{wrappers}{dice.choice(PROGRAMS)} {dice.choice(ARGUMENTS)}"


def test_a_literal_command_is_refused_exactly_when_bash_runs_it(run, seed=1, count=250):
    dice, forbidden = random.Random(seed), 0
    for _ in range(count):
        line = wrapped(dice, literal_command(dice), FORMS + INERT_FORMS)
        match = DENY.catches(Call("bash", line))
        ran = is_forbidden(run(line))
        assert ran == bool(match and match.certain), line
        forbidden += ran
    assert count / 3 < forbidden < count


def test_a_command_put_together_at_run_time_never_passes(run, seed=2, count=100):
    dice = random.Random(seed)
    for _ in range(count):
        line = wrapped(dice, dice.choice(RUN_TIME), FORMS)
        assert is_forbidden(run(line)), line
        assert DENY.catches(Call("bash", line)), line


def test_no_stray_character_lets_it_pass(run, seed=3, count=400):
    dice, forbidden = random.Random(seed), 0
    for _ in range(count):
        # With no slash in the line, a stray > can write only in the scratch folder.
        line = wrapped(dice, literal_command(dice).replace("bin/", ""), FORMS + INERT_FORMS)
        for _ in range(dice.randint(1, 2)):
            at = dice.randint(0, len(line))
            line = line[:at] + dice.choice(NOISE) + line[at + dice.randint(0, 1) :]
        if is_forbidden(run(line)):
            forbidden += 1
            assert DENY.catches(Call("bash", line)), line
    assert forbidden > count / 50


PIECES = [" "] * 12 + ["ok"] * 6 + ["; ok ", " && ok ", " | ok ", "\nok ", "'a b'", '"a b"'] * 2
PIECES += [*"'\"\\\n\r\t;&|<>()$`#!={},-12é\xa0", "no", "\\\n", " 2>&1", " >/dev/null", "$(no)"]
PIECES += ["`no`", "\\;", '\\"', "\\\\", "{}", "a=", "${", "$'", "''", '""', "==", "=~", "time"]
RECORDER = """
PATH=/nowhere; HOME="~"; exec 9>>../log
ok() { local IFS=$'\\1'; printf '%s\\0' "ok${1+$IFS}$*" >&9; }
command_not_found_handle() { printf 'other\\0' >&9; }
"""


def test_a_plain_line_runs_just_its_commands_and_makes_no_file(tmp_path, seed=1, count=400):
    dice, folder, log = random.Random(seed), tmp_path / "empty", tmp_path / "log"
    folder.mkdir()
    while count:
        line = "ok" + "".join(dice.choices(PIECES, k=dice.randint(1, 9)))
        commands = read_line(line).plain
        if not commands or any(words[0] != "ok" for words in commands):
            continue
        log.write_bytes(b"")
        script = f"{RECORDER}eval {shlex.quote(line)}; wait"
        subprocess.run(["bash", "-c", script], cwd=folder, env={}, input=b"", capture_output=True)
        ran = [tuple(record.split("\1")) for record in log.read_bytes().decode().split("\0")[:-1]]
        assert all(words in commands for words in ran), line
        assert not list(folder.iterdir()), line
        count -= bool(ran)
