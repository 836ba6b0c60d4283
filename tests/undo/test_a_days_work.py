"""Follows the how-to for daily coding in a terminal, and compares the screen with the page."""

import doctest

import pytest

from tests.support import Held, call
from tests.support.docs import examples
from tests.support.window import PROMPT
from tests.undo.projects import GIT_ENV, tree

PAGE = "how-to/code-with-mm.md"
NEW_TEST = """cat > tests/test_discount.py <<'END'
import unittest
from shop.price import total

class Discount(unittest.TestCase):
    def test_a_tenth(self):
        self.assertEqual(total(200, 10), 180)
END"""
SERVER = "python3 -m http.server 8123 & echo $! > /tmp/server"
FETCH = """until python3 -c 'import urllib.request as r
r.build_opener(r.ProxyHandler({})).open("http://localhost:8123/shop/")'; do sleep 0.1; done"""


def bash(command):
    return call("bash", command=command)


@pytest.mark.sandbox
def test_code_with_mm(mm, model, window):
    mm.env |= GIT_ENV | {"OPENAI_API_KEY": "dummy", "PYTHONDONTWRITEBYTECODE": "1"}
    mm.write(
        "shop/price.py", "def total(amount, percent):  # discount\n    return amount - percent\n"
    )
    for name in ("shop/utils.py", "tests/__init__.py", "NOTES.txt"):
        mm.write(name, "# Nothing yet.\n")
    mm.command("sh", "-c", "git init -q && git add -A && git commit -qm start", status=0)
    before = tree(mm.cwd)

    setup = window("init", program="mmctl")
    setup.see("Which one?")
    setup.child.send("openai/agent\r")
    setup.answer("y")
    assert setup.status() == 0

    wrong_turn = Held(call("edit", path="shop/utils.py", old="Nothing", new="Something"))
    long_think = Held(bash("kill $(cat /tmp/server); rm NOTES.txt"))
    fix = call("edit", path="shop/price.py", old="- percent", new="- amount * percent // 100")
    run_tests = bash("python3 -m unittest")
    model.say(bash("grep -rn discount --include=*.py ."), bash(NEW_TEST), run_tests, wrong_turn)
    model.say(fix, bash(SERVER), bash(FETCH), long_think, run_tests, "It is fixed.")

    first = window()
    first.ask("The total is wrong when there is a discount. Fix it.")
    assert wrong_turn.arrived.wait(30)
    first.child.send("don't touch utils.py\r")
    first.see("↳ don't touch")
    wrong_turn.release()
    assert long_think.arrived.wait(30)
    first.child.send("/detach\r")
    assert first.status() == 0
    long_think.release()

    second = window("--attach")
    second.see("It is fixed.")
    assert model.requests[-1].last.endswith("OK\n")
    second.ask("/diff")
    second.see("changed 3 files")
    second.ask("/undo")
    second.see("Undid")
    second.see_last(PROMPT)
    assert tree(mm.cwd) == before

    seen, flags = f"{first.text}\n{second.text}", doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for shown in examples(PAGE, "text"):
        assert doctest.OutputChecker().check_output(f"...{shown}...", seen, flags), shown
