"""Whether this machine can make a sandbox, and what to do if it can't."""

import asyncio
import os
import shutil
import time
from collections.abc import Sequence
from typing import NamedTuple

from mmclient import contract
from mmd.errors import MmError, ProcessError, UsageError
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit
from mmd.sandbox import bubblewrap, seccomp
from mmd.sandbox.box import START_SECONDS
from mmd.sandbox.safe_files import exists, link_target, read_text, shown
from mmd.sandbox.shell import BASH
from mmd.sandbox.toolchains import SYSTEM_FOLDERS
from mmd.sandbox.view import READ, Mount, View

_RETRY_SECONDS = 2
_INSTALLERS = {
    "apt-get": "apt-get install bubblewrap",
    "dnf": "dnf install bubblewrap",
    "zypper": "zypper install bubblewrap",
    "pacman": "pacman -S bubblewrap",
    "apk": "apk add bubblewrap",
}
_APPARMOR_REMEDY = (
    "run `sudo apt-get install apparmor-profiles && sudo install -m 644 "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
)
_TURN_OFF = "pass --no-sandbox or set MM_SANDBOX=off"


class NoSandbox(UsageError):
    """An agent needs a sandbox that this machine can't make. The user may choose to do without."""


class Obstacle(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


class Probe:
    """Tries each bubblewrap once. After a failure it tries again, since the user may mend it."""

    def __init__(self) -> None:
        self._trials: dict[str, asyncio.Task[Obstacle | None]] = {}
        self._failed_at = 0.0

    async def obstacle(self, program: str | None) -> Obstacle | None:
        if program is None:
            return Obstacle("bubblewrap (bwrap) is not installed", f"run `sudo {_installer()}`")
        trial = self._trials.get(program)
        if trial and trial.done() and not trial.result():
            return None
        has_failed = trial and trial.done()
        if not trial or (has_failed and time.monotonic() - self._failed_at > _RETRY_SECONDS):
            trial = self._trials[program] = asyncio.create_task(self._try(program))
        return await asyncio.shield(trial)

    async def _try(self, program: str) -> Obstacle | None:
        if (machine := os.uname().machine) not in seccomp.ARCHITECTURES:
            return Obstacle(f"mm has no sandbox for {machine} processors", _TURN_OFF)
        if (failure := await _run_nothing(program)) is None:
            return None
        self._failed_at = time.monotonic()
        return explain(failure)


async def _run_nothing(program: str) -> str | None:
    """Start a box as sessions do, and return what went wrong."""
    view = View()
    for folder in SYSTEM_FOLDERS:
        if folder.startswith(("/usr", "/lib")) and exists(folder):
            target = link_target(folder)
            view[folder] = Mount("link", target) if target else READ
    shell = os.path.realpath(BASH)
    view["/nix/store" if shell.startswith("/nix/") else os.path.dirname(shell)] = READ
    stderr = Tail()
    try:
        child = bubblewrap.start(
            Scope(), program, view, [shell, "--norc", "-c", ":"], ProcessEnv("/", {}), stderr=stderr
        )
        async with asyncio.timeout(START_SECONDS):
            status = await child.wait()
    except ProcessError as error:
        return f"{program} {error}"
    except TimeoutError:
        child.kill()
        return f"{program} did not answer"
    return (str(stderr) or f"{program} {describe_exit(status)}") if status else None


def explain(failure: str, root: str = "") -> Obstacle:
    """Name the likely cause of bubblewrap's failure, from the system's files under `root`."""

    def setting(name: str) -> str:
        return read_text(f"{root}/proc/sys/{name}").strip()

    said = shown(failure.splitlines()[-1])
    if "Unknown option" in said:
        return Obstacle(f"bubblewrap is too old ({said})", "install version 0.8 or later")
    if exists(f"{root}/.dockerenv") or exists(f"{root}/run/.containerenv"):
        cause = f"this container does not allow user namespaces ({said})"
        return Obstacle(cause, f"if the container is your sandbox, {_TURN_OFF}")
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return Obstacle(f"AppArmor forbids user namespaces ({said})", _APPARMOR_REMEDY)
    for name, value in (
        ("user.max_user_namespaces", 15000),
        ("kernel.unprivileged_userns_clone", 1),
    ):
        if setting(name.replace(".", "/")) == "0":
            remedy = f"run `sudo sysctl {name}={value}`"
            return Obstacle(f"user namespaces are turned off ({said})", remedy)
    remedy = f"allow user namespaces, or in a container {_TURN_OFF}"
    return Obstacle(f"bubblewrap does not work here ({said})", remedy)


def _installer() -> str:
    found = (
        line for name, line in _INSTALLERS.items() if shutil.which(name, path="/usr/bin:/sbin")
    )
    return next(found, _INSTALLERS["apt-get"])


def find_bubblewrap(folders: Sequence[str]) -> str | None:
    found = shutil.which("bwrap", path=os.pathsep.join([*folders, os.defpath]))
    return found and os.path.realpath(found)


def consent_path() -> str:
    """Return the file whose presence lets agents run unconfined while there is no sandbox."""
    return os.path.join(contract.state_dir(), "run-unconfined")


def record_consent() -> None:
    try:
        os.makedirs(contract.state_dir(), 0o700, exist_ok=True)
        with open(consent_path(), "w") as file:
            file.write(
                "While this file exists, mm runs commands unconfined if it has no sandbox.\n"
            )
    except OSError as error:
        raise MmError(f"cannot write {consent_path()}: {error.strerror}") from error
