"""A real pseudo-terminal whose screen is emulated."""

import shutil
from contextlib import suppress

import pexpect
import pyte

from tests.support.waiting import wait_until

PROMPT = "› Ask anything, or /help"
STEER = "› Type to steer"
ESC = "\x1b"


class Window:
    def __init__(self, mm, command, columns=80, rows=24, env=None):
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.Stream(self.screen)
        self.received = ""
        env = mm.environment({"TERM": "xterm-256color"} | (env or {}))
        program = shutil.which(command[0], path=env["PATH"])
        self.child = pexpect.spawn(
            program, command[1:], cwd=mm.cwd, env=env, dimensions=(rows, columns), encoding="utf-8"
        )
        self.child.delaybeforesend = None

    @property
    def text(self):
        """All that can be read, by scrolling back too."""
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while data := self.child.read_nonblocking(1 << 16, timeout=0.02):
                self.received += data
                self._stream.feed(data)
        columns = range(self.screen.columns)
        gone = ["".join(row[x].data for x in columns) for row in self.screen.history.top]
        return "\n".join(row.rstrip() for row in gone + self.screen.display).rstrip()

    def see(self, wanted):
        wait_until(lambda: wanted in self.text)

    def see_last(self, wanted):
        wait_until(lambda: self.text.endswith(wanted))

    def ask(self, keys):
        self.see_last(PROMPT)
        self.child.send(f"{keys}\r")

    def answer(self, keys):
        self.see_last("n]")
        self.child.send(f"{keys}\r")

    def press(self, key):
        """Answer an approval with one key, and no Enter."""
        self.see_last("n]")
        answered = self.text.count("n] ")
        self.child.send(key)
        # Until the key is taken, the cursor stays on the question's row.
        wait_until(lambda: self.text.count("n] ") > answered and not self._is_asking())

    def _is_asking(self):
        return self.screen.display[self.screen.cursor.y].rstrip()[:-1].endswith("n] ")

    def resize(self, columns, rows=24):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def status(self):
        wait_until(lambda: (self.text, not self.child.isalive())[1])
        return self.child.exitstatus
