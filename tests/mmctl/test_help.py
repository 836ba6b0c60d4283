"""The help in the manual, and completion in real shells."""

import shlex
import shutil

import pexpect
import pytest

from mmctl.manage.commands import COMMANDS
from tests.support.docs import commands, examples

_TRANSCRIPTS = dict(commands("".join(examples("reference/commands.md", "console"))))
_SHELLS = {
    "bash": ("bash --norc", 'eval "$(mmctl completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -u; eval "$(mmctl completion zsh)"'),
}
_COMPLETIONS = {
    "mmctl sess": "mmctl sessions",
    "mmctl hook rep": "mmctl hook replay",
    "mmctl rm --old": "mmctl rm --older-than",
    "mmctl completion f": "mmctl completion fish",
    "mmctl hook new x --lang j": "mmctl hook new x --lang js",
    "mmctl hook test fro": "mmctl hook test front.yaml",
    "mm fro": "mm front.yaml",
    "mm front.yaml --yo": "mm front.yaml --yolo",
    "mm --model fro": "mm --model fro",
    "mmctl trace fro": "mmctl trace fro",
}


@pytest.mark.parametrize(
    "command", ["mm", "mmd", "mmctl", *(f"mmctl {c.name}" for c in COMMANDS if c.handler)]
)
def test_the_manual_has_the_real_help(mm, command):
    printed = mm.command(*command.split(), "--help", status=0).stdout
    assert printed == _TRANSCRIPTS[f"{command} --help"]


@pytest.mark.parametrize("shell", _SHELLS)
def test_completion_at_the_prompt(mm, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    mm.write("front.yaml", "")
    start, load = _SHELLS[shell]
    with pexpect.spawn(start, env=mm.environment({"TERM": "xterm"}), cwd=mm.cwd) as terminal:
        terminal.sendline(f"{load}; bindkey -e")
        for typed in _COMPLETIONS:
            terminal.sendline(f"{typed}\t\x01echo >> completed ")  # ^A goes to the line's start
        terminal.sendline("exit")
        terminal.expect(pexpect.EOF)
    assert mm.read("completed").splitlines() == list(_COMPLETIONS.values())


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
def test_completion_in_fish(mm):
    mm.write("front.yaml", "")
    for typed, completed in _COMPLETIONS.items():
        script = f"mmctl completion fish | source; complete -C {shlex.quote(typed)}"
        offers = mm.command("fish", "--no-config", "-c", script, status=0).stdout.splitlines()
        expected = [] if typed == completed else completed.split()[-1:]
        assert [offer.partition("\t")[0] for offer in offers][:1] == expected, typed
