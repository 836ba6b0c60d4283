"""A sandbox's network: which hosts it reaches, who is asked about others, and its ports."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from socket import socket
from typing import Literal, Protocol

import msgspec

from mmclient import contract
from mmd.errors import MmError
from mmd.network.gate import Attempt, Gate
from mmd.network.hosts import HostPolicy, Target
from mmd.network.proxy import Proxy
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.box import Box, connect_inside, listen_inside
from mmd.sandbox.safe_files import put_file, read_text

HostAnswer = Literal["session", "always", "no"]


class Attendant(Protocol):
    """A running call, on whose behalf a person can be asked."""

    async def ask_about_host(self, target: Target) -> HostAnswer: ...

    def note_hosts(self, attempts: list[Attempt]) -> None: ...


def always_path(env: Mapping[str, str]) -> str:
    return os.path.join(contract.config_dir(env), "hosts.json")


def load_always(env: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the hosts that the user allowed for good, by project. Raise `MmError`."""
    try:
        text = read_text(always_path(env)).strip()
        return msgspec.json.decode(text or "{}", type=dict[str, list[str]])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise MmError(f"{always_path(env)} is not a list of hosts by project: {error}") from error


class Network:
    """Serves one box after another, and remembers the user's answers between them."""

    def __init__(
        self, bounds: Bounds, env: Mapping[str, str], notify: Callable[[str], None]
    ) -> None:
        self._bounds = bounds
        self._env = env
        self._notify = notify
        self._attendants: list[Attendant] = []
        self._gate: Gate | None = None
        self._proxy: Proxy | None = None

    @contextmanager
    def attended_by(self, attendant: Attendant) -> Iterator[None]:
        self._attendants.append(attendant)
        try:
            yield
        finally:
            self._attendants.remove(attendant)
            if self._gate and not self._attendants:
                self._gate.withdraw_questions()

    def take_attempts(self) -> list[Attempt]:
        attempts = self._gate.take_attempts() if self._gate else []
        if attempts and self._attendants:
            self._attendants[-1].note_hosts(attempts)
        return attempts

    async def connect(self, box: Box, listener: socket, proxy_in_files: str | None) -> None:
        """Serve a new box: its proxy on `listener`, then its forwarded and published ports."""
        if self._gate is None:
            ceilings = [each.network for each in self._bounds.ceilings if each.network is not None]
            self._gate = Gate(HostPolicy(self._bounds.network, ceilings), self._permit)
        fallback = {"ALL_PROXY": proxy_in_files} if proxy_in_files else {}
        proxy = self._proxy = Proxy(self._gate, {**fallback, **self._env})
        proxy.serve(listener)
        for port in self._gate.policy.forwarded_ports():
            for host in ("127.0.0.1", "::1"):
                with suppress(OSError):  # there may be no IPv6
                    proxy.forward(await listen_inside(box, host, port), port)
        for port in self._bounds.publish:
            try:
                proxy.publish(port, partial(connect_inside, box))
            except MmError as error:
                self._notify(str(error))

    def disconnect(self) -> None:
        if self._proxy:
            self._proxy.close()
            self._proxy = None

    def close(self) -> None:
        self.disconnect()
        self._gate = None  # it refers to this object, and would keep it in memory

    async def _permit(self, target: Target) -> bool:
        assert self._bounds.project
        project = self._bounds.project.root
        try:
            if target.rule in load_always(self._env).get(project, ()):
                return True
        except MmError as error:
            self._notify(str(error))
        answer = await self._attendants[-1].ask_about_host(target) if self._attendants else "no"
        if answer == "always":
            try:
                self._save_always(project, target.rule)
            except (MmError, OSError) as error:
                self._notify(f"{target.rule} is allowed for this session only: {error}")
        return answer != "no"

    def _save_always(self, project: str, rule: str) -> None:
        always = load_always(self._env)
        always[project] = sorted({*always.get(project, ()), rule})
        folder, name = os.path.split(os.path.realpath(always_path(self._env)))
        os.makedirs(folder, 0o700, exist_ok=True)
        put_file(folder, name, f"{json.dumps(always, indent=2)}\n".encode())
