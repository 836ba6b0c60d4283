"""What the shell parser finds in a line."""

import pytest

from mmd.policy.shell import MAX_CHARACTERS, read_line

CERTAIN = {
    "a 1 && b 2 || c | d; e &\nf |& g": "a 1, b 2, c, d, e, f, g",
    "A=1 B=2 /usr/bin/git push": "git push",
    "git >log push 2>&1 -f <in": "git push -f",
    "g\\it 'pu'\"sh\" \\-f $'\\x2dq'": "git push -f -q",
    "git {push,-f} x{a,b{c,d}}": "git push -f xa xbc xbd",
    "(a; { b; }); ! c; if d; then e; else f; fi": "a, b, c, d, e, f",
    "for x in a b; do c; done; while d; do :; done": "c, d, :",
    "case a in (b|c) d;; *) e;& f) ;; esac; g": "d, e, g",
    "f() { a; }; function g { b; }; time { c; }; ((d); e)": "a, b, c, d, e",
    "[[ a =~ (b|c) && d < e ]] || f # g": "f",
    "cat <<'E' 2>&1 | tail; a\n$(b)\n E\nE\nc": "cat, tail, a, c",
    "sudo -u ci env -i A=1 nice -n5 a -b": "sudo -u ci env -i A=1 nice -n5 a -b, "
    "env -i A=1 nice -n5 a -b, nice -n5 a -b, a -b",
    "timeout -s KILL 5 a": "timeout -s KILL 5 a, a",
    "uv -q run --with b python -m a c": "uv -q run --with b python -m a c, python -m a c, a c",
    "uv add a; command -v b; bash c.sh": "uv add a, command -v b, bash c.sh",
    "bash -euo pipefail -c a\\;b": "bash -euo pipefail -c a;b, a, b",
    "sh <<E\na\nE": "sh, a",
    "eval a b; trap c EXIT": "eval a b, a b, trap c EXIT, c",
    "ls *.py": "ls *.py",
}
UNCERTAIN = {
    "a $B": "a $B",
    "a > $FILE": "a",
    "a `b` `c` <(d)": "a `b` `c` <(d), b, c, d",
    'A="${B:-$(c)}" D=($(e)) F=$((1 + $(g)))': "c, e, g",
    "cat <<E\n  $(a) `b`\nE": "cat, a, b",
    "$VENV/bin/pip list": "pip list",
    "a | xargs -n 1 b c": "a, xargs -n 1 b c, b c",
    "find . -exec a {} +": "find . -exec a {} +, a {}",
    "g\\\nit push": "git push",
    "a | sh": "a, sh",
    "a; b 'c": "a, b",
}


def commands(line):
    return ", ".join(" ".join(argv) for argv in read_line(line).argvs)


@pytest.mark.parametrize("line", [*CERTAIN, *UNCERTAIN])
def test_every_command_is_found(line):
    assert commands(line) == (CERTAIN | UNCERTAIN)[line]
    assert read_line(line).certain == (line in CERTAIN)


@pytest.mark.parametrize(
    "line",
    [
        *("a 'b", 'a "b', "a `b", "a $(b", "a ${b", "(a", "a )", "a >", "[[ a", "case a in b"),
        *("$(" * 5000, "((" * 5000, '"${a:-' * 5000, "a=(" * 5000, "env " * 5000 + "a"),
        *("eval " * 50_000, "a" * (MAX_CHARACTERS + 1)),
    ],
    ids=lambda line: line[:12],
)
def test_a_broken_or_endless_line_is_unreadable(line):
    read = read_line(line)
    assert (read.readable, read.certain) == (False, False)


def test_a_brace_bomb_is_one_unknown_word():
    read = read_line("a " + "{b,c}" * 40)
    assert (len(read.argvs[0]), read.certain, read.plain) == (2, False, None)
