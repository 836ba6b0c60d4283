"""Tells from a command's output what the sandbox stopped, so that nothing fails in silence."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmd.errors import ToolError
from mmd.network.gate import Attempt
from mmd.paths import is_within, relative_to
from mmd.policy.secrets import is_secret_name
from mmd.sandbox import machine
from mmd.sandbox.files import Locator
from mmd.sandbox.git import config
from mmd.sandbox.planner import Planner
from mmd.sandbox.safe_files import exists, is_within_any, parents, shown
from mmd.sandbox.view import View

MAX_PATH_NOTES = 3
_KEPT_BYTES = 8192
_MAX_CANDIDATES = 40
HOW_TO_LEAVE = "To ask the user, call bash with outside: true."
_ANY_COMMAND = "outside: [COMMAND]"

_UNWRITABLE = r"[Rr]ead-only file system|[Rr]esource busy|EROFS|EBUSY"
_DENIED = r"[Pp]ermission denied|EACCES"
_ABSENT = r"[Nn]o such file|ENOENT|not exist|[Cc]annot find"
_FILE_ERROR = re.compile(f"(?P<write>{_UNWRITABLE})|(?P<denied>{_DENIED})|(?P<absent>{_ABSENT})")
_PATH = re.compile(r"""['"‘`]([^'"’`]+)['"’`]|([^\s'"‘’`:,()]*[/.][^\s'"‘’`:,()]+)|: ([\w-]+):""")
_GIT_CONFIG = re.compile(r"could not (?:write|lock) config file|update of config-file failed")
_GIT_CHECKOUT = re.compile(r"unable to unlink|unable to create file|failed to remove")
_GIT_SIGNING = re.compile(r"failed to sign|cannot run gpg|[Cc]ouldn't (?:load public key|sign)")
_UNSIGNED = re.compile(r"--no-gpg-sign|gpgsign[= ]+['\"]?(?:false|0|no|off)", re.IGNORECASE)
_SIGNS = {
    "only programs that use the proxy variables can reach the network": re.compile(
        r"Temporary failure in name resolution|[Nn]etwork is unreachable|Could not resolve host"
        r"|EAI_AGAIN|ENETUNREACH|UnknownHostException"
    ),
    "commands don't get the user's stored credentials": re.compile(
        r"could not read Username for|run: +gh auth login|Unable to locate credentials|ENEEDAUTH"
    ),
    "commands can't use sudo or Docker": re.compile(
        r"^sudo: .*(?:no new privileges|owned by uid)|connect to the [Dd]ocker", re.MULTILINE
    ),
    "secret files can't be copied": re.compile(r"cannot create special file"),
}
"""What the sandbox stops, with the messages of common programs that run into it."""
_REFUSED = re.compile(
    r"refused|(?:failed to|could ?n.?t|can.?t|cannot|unable to) connect", re.IGNORECASE
)
_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1|port)\W{1,4}(?:port\W)?(\d{2,5})\b")


class Note(NamedTuple):
    """Something that the sandbox did or stopped, which both the model and the user are told."""

    fact: str
    key: str = ""
    """What the user would add under `sandbox` to allow it."""
    advice: str = HOW_TO_LEAVE

    @property
    def for_model(self) -> str:
        return f"[sandbox: {self.fact}. {self.advice}".rstrip() + "]"

    @property
    def for_user(self) -> str:
        remedy = f"; `sandbox: {{{self.key}}}` allows it" if self.key else ""
        return f"sandbox: {self.fact}{remedy}"


class Sample:
    """A sink that keeps the start and the end of an output, where errors are."""

    def __init__(self) -> None:
        self._start = self._end = b""

    def __call__(self, chunk: bytes) -> None:
        room = _KEPT_BYTES - len(self._start)
        self._start += chunk[:room]
        self._end = (self._end + chunk[room:])[-_KEPT_BYTES:]

    def __str__(self) -> str:
        return (self._start + self._end).decode(errors="replace")


def about_hosts(attempts: Iterable[Attempt]) -> Iterator[Note]:
    for attempt in attempts:
        if not attempt.allowed:
            key = f'network: ["{attempt.remedy}"]' if attempt.remedy else ""
            advice = "Only the user can allow it."
            yield Note(f"a connection was refused: {attempt}", key, advice)


class Diagnosis:
    """Explains one command's output. It reports only what the bounds really stop."""

    def __init__(self, planner: Planner, locator: Locator, view: View, cwd: str) -> None:
        self._planner = planner
        self._bounds = planner.bounds
        self._locator = locator
        self._view = view
        self._cwd = cwd

    def notes(self, line: str, output: str, failed: bool) -> Iterator[Note]:
        if "git" in line or "config file" in output:
            yield from self._about_git(line, output)
        if _FILE_ERROR.search(output):
            yield from list(dict.fromkeys(self._about_paths(output)))[:MAX_PATH_NOTES]
        if _REFUSED.search(output) or (failed and not output.strip()):  # as `curl -s` fails
            yield from self._about_ports(f"{line}\n{output}")
        yield from (Note(fact, _ANY_COMMAND) for fact in _SIGNS if _SIGNS[fact].search(output))

    def _about_git(self, line: str, output: str) -> Iterator[Note]:
        if _GIT_CONFIG.search(output):
            fact = "git's configuration is protected, so that part was not done"
            yield Note(fact, _ANY_COMMAND)
        if _GIT_CHECKOUT.search(output) and re.search(_UNWRITABLE, output):
            fact = "git could not replace a protected file, so its work may be half done"
            yield Note(fact, advice=f"Check git status. {HOW_TO_LEAVE}")
        if _GIT_SIGNING.search(output):
            fact = "git could not sign, since signing keys are outside the sandbox"
            yield Note(
                fact, 'outside: ["git commit *"]', f"Do not turn signing off. {HOW_TO_LEAVE}"
            )
        elif _UNSIGNED.search(line) and self._signs_commits():
            yield Note("the user signs commits, and this command turned signing off")

    def _signs_commits(self) -> bool:
        entries = list(self._planner.settings.git_entries)
        if repository := self._bounds.repository:
            entries += (each for _, some in repository.settings(self._bounds.home) for each in some)
        value = config.last_value(entries, "commit.gpgsign") or ""
        return value.lower() in ("true", "yes", "on", "1")

    def _about_ports(self, text: str) -> Iterator[Note]:
        ports = {int(port) for port in _PORT.findall(text)} - {*self._bounds.publish}
        ports = {port for port in ports if f"localhost:{port}" not in self._bounds.network}
        for port in sorted(ports and ports & machine.listening_ports())[:MAX_PATH_NOTES]:
            fact = f"localhost is the sandbox's own, so this machine's port {port} is out of reach"
            yield Note(fact, f'network: ["localhost:{port}"]')

    def _about_paths(self, output: str) -> Iterator[Note]:
        candidates: dict[tuple[str, str | None], None] = {}
        for text in output.splitlines():
            if (error := _FILE_ERROR.search(text)) and not _GIT_CONFIG.search(text):
                words = ("".join(groups) for groups in _PATH.findall(text[:1000]))
                candidates |= dict.fromkeys((word, error.lastgroup) for word in words)
        explained = False
        for word, kind in list(candidates)[:_MAX_CANDIDATES]:
            with suppress(ToolError, OSError):
                note = self._about_write(word) if kind == "write" else self._about_read(word)
                if note := note or (self._about_owner(word) if kind == "denied" else None):
                    explained = True
                    yield note
        if not explained and any(kind == "write" for _, kind in candidates):
            yield Note("something that it tried to change is protected, or outside the project")

    def _about_owner(self, word: str) -> Note | None:
        path = self._real(word)
        nearest = next(filter(exists, (path, *parents(path))))
        owner = os.stat(nearest).st_uid
        if os.geteuid() != 0 or owner == 0 or self._view.at(path)[1].kind != "write":
            return None
        return Note(
            f"some files here belong to user {owner}, and root has no special rights in the "
            "sandbox; run mm as that user, or give them to root with chown"
        )

    def _real(self, word: str) -> str:
        return self._locator.locate(word, self._cwd, change=False).path

    def _about_write(self, word: str) -> Note | None:
        path = self._real(word)
        folder, mount = self._view.at(path)
        name = self._short(path)
        if mount.kind == "masked":
            return self._about_read(word)
        if mount.kind in ("write", "private"):
            held = next((each for each in sorted(self._view) if is_within(path, each)), None)
            if held and held != folder and exists(path):
                return Note(f"{name} holds a protected or secret file, so it stays")
            return None
        if os.access(path, os.X_OK) and os.path.isfile(path) and not self._is_in_project(path):
            return None  # the program that complains
        if self._is_in_project(path) and not self._bounds.read_only:
            return Note(f"{self._short(folder)} is protected")
        if self._is_in_project(path):
            return Note(f"{name} can't be changed, since the project is read-only")
        nearest = next(each for each in (path, *parents(path)) if os.path.isdir(each))
        return Note(f"{name} is outside what commands can change", f'write: ["{shown(nearest)}"]')

    def _about_read(self, word: str) -> Note | None:
        path = self._real(word)
        folder, mount = self._view.at(path)
        name = self._short(path)
        if mount.kind != "write" and Path(path).is_socket():
            return Note(f"{name} is a socket of this machine, out of reach", _ANY_COMMAND)
        if mount.kind in ("masked", "hidden"):
            if is_secret_name(folder):
                return Note(f"{name} is a secret file", f'read: ["{name}"]')
            return Note(f"{name} is hidden from commands")
        if mount.is_real or path.startswith(("/proc/", "/dev/")) or path in ("/", "/proc", "/dev"):
            return None
        if self._view.leads_to_mount(path):
            return None
        is_private = mount.kind == "private" and exists(mount.source + path.removeprefix(folder))
        parent = os.path.dirname(path)
        has_parent = exists(parent) and not self._view.leads_to_mount(parent)
        if not is_private and (exists(path) or (has_parent and mount.kind != "private")):
            return Note(f"{name} is outside what commands can see", f'read: ["{name}"]')
        return None

    def _is_in_project(self, path: str) -> bool:
        return is_within_any(self._bounds.untrusted, path)

    def _short(self, path: str) -> str:
        return shown(relative_to(self._cwd, path) or path)[:300]
