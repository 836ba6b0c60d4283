"""What an agent's commands may do: its `sandbox` keys, under those of its callers and of policy."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

from msgspec import Struct
from msgspec.structs import replace

from mmd.config.values import SandboxSettings
from mmd.errors import ConfigError
from mmd.paths import is_within
from mmd.policy.rule import Rule
from mmd.policy.secrets import is_secret_name
from mmd.sandbox.git.repository import Repository
from mmd.sandbox.project import Project
from mmd.sandbox.safe_files import exists, is_within_any, resolve_all


class Bounds(Struct, frozen=True, dict=True):
    """Every path is absolute, with links resolved."""

    project: Project | None
    home: str
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    read_only: bool = False
    network: tuple[str, ...] = ()
    publish: tuple[int, ...] = ()
    outside: tuple[Rule, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """The links that lead to `write` and `read`. A box has them too, so those paths work there."""
    policies: tuple[SandboxSettings, ...] = ()
    callers: tuple[SandboxSettings, ...] = ()
    own: SandboxSettings | None = None

    @property
    def ceilings(self) -> tuple[SandboxSettings, ...]:
        return (*self.policies, *self.callers)

    @property
    def root(self) -> str | None:
        return self.project.root if self.project else None

    @property
    def repository(self) -> Repository | None:
        return self.project.repository if self.project else None

    @cached_property
    def project_folders(self) -> tuple[str, ...]:
        return self.project.folders if self.project else ()

    @property
    def writable(self) -> tuple[str, ...]:
        return self.write if self.read_only else (*self.project_folders, *self.write)

    @cached_property
    def untrusted(self) -> tuple[str, ...]:
        """The folders that some agent's commands can change, even if this one's can't."""
        return (*self.project_folders, *self.write)


def absolute(path: str, cwd: str, home: str) -> str:
    return os.path.join(cwd, home + path[1:] if path == "~" or path[:2] == "~/" else path)


def under_policy(
    project: Project | None, home: str, cwd: str, policies: Sequence[SandboxSettings]
) -> Bounds:
    """Return the bounds of a top agent that has no `sandbox` key."""
    if not policies:
        return _default(project, home)
    bounds = Bounds(project, home, read_only=any(policy.read_only for policy in policies))
    resolved = (_with_real_paths(policy, bounds, cwd, lambda _: None)[0] for policy in policies)
    return replace(bounds, policies=tuple(resolved))


@lru_cache
def _default(project: Project | None, home: str) -> Bounds:
    """Sessions share these, and so what their properties have worked out."""
    return Bounds(project, home)


def narrow(
    above: Bounds, settings: SandboxSettings, cwd: str, notify: Callable[[str], None]
) -> Bounds:
    """Return an agent's bounds. A key that it does not set keeps the value from `above`."""
    _require_paths(settings, above, cwd)
    own, links = _with_real_paths(settings, above, cwd, notify)
    bounds = replace(
        above,
        write=above.write if own.write is None else own.write,
        read=above.read if own.read is None else own.read,
        read_only=above.read_only or bool(own.read_only),
        network=above.network if own.network is None else own.network,
        publish=above.publish if own.publish is None else own.publish,
        outside=above.outside if own.outside is None else own.outside,
        links=(*above.links, *links.items()),
        callers=(*above.callers, above.own) if above.own else above.callers,
        own=own,
    )
    if own.read_only and own.write is None:
        bounds = replace(bounds, write=_outside_project(bounds))
    if own.read_only and own.outside is None:
        bounds = replace(bounds, outside=())
    for ceiling in bounds.ceilings:
        bounds = _within(bounds, ceiling)
    for key in ("write", "read", "publish"):
        for entry in set(getattr(own, key) or ()) - set(getattr(bounds, key)):
            notify(f"`sandbox.{key}` names {entry}, which is more than a caller or policy allows")
    return bounds


def _within(bounds: Bounds, ceiling: SandboxSettings) -> Bounds:
    if ceiling.write is not None:
        bounds = replace(bounds, write=tuple(_overlap(bounds.write, ceiling.write)))
    elif ceiling.read_only:
        bounds = replace(bounds, write=_outside_project(bounds))
    if ceiling.read is not None:
        allowed = (*ceiling.read, *(ceiling.write or ()))
        read = _overlap(bounds.read, allowed)
        # A folder in the ceiling does not uncover the secret files in it.
        kept = (path for path in read if path in ceiling.read or not is_secret_name(path))
        bounds = replace(bounds, read=tuple(kept))
    if ceiling.publish is not None:
        ports = (port for port in bounds.publish if port in ceiling.publish)
        bounds = replace(bounds, publish=tuple(ports))
    return bounds


def _outside_project(bounds: Bounds) -> tuple[str, ...]:
    return tuple(path for path in bounds.write if not is_within_any(bounds.project_folders, path))


def _overlap(paths: Sequence[str], ceiling: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if is_within_any(ceiling, path):
            yield path
        else:
            yield from (limit for limit in ceiling if is_within(path, limit))


def _require_paths(settings: SandboxSettings, bounds: Bounds, cwd: str) -> None:
    """Raise `ConfigError` for a missing path. A project file in `read` may be created later."""
    for key, paths in (("write", settings.write), ("read", settings.read)):
        for written in paths or ():
            path = os.path.normpath(absolute(written, cwd, bounds.home))
            may_be_missing = key == "read" and is_within_any(bounds.project_folders, path)
            if not exists(path) and not may_be_missing:
                origin = settings.origins.get(key, settings.origin)
                raise ConfigError(f"{origin}: `sandbox.{key}` names {path}, which does not exist")


def _with_real_paths(
    settings: SandboxSettings, bounds: Bounds, cwd: str, notify: Callable[[str], None]
) -> tuple[SandboxSettings, dict[str, str]]:
    """Resolve `write` and `read`, less the paths through a link that a command could have made."""
    written = (absolute(path, cwd, bounds.home) for path in settings.write or ())
    untrusted = (*bounds.untrusted, *(resolved.path for resolved in resolve_all(written)))
    links: dict[str, str] = {}

    def trusted(key: str, paths: Sequence[str]) -> Iterator[str]:
        for path, followed in resolve_all(absolute(each, cwd, bounds.home) for each in paths):
            suspect = [link for link in followed if is_within_any(untrusted, link)]
            if suspect:
                notify(
                    f"`sandbox.{key}` grants nothing through the link {suspect[0]}, "
                    f"since a command could have made it; name {path} instead"
                )
            else:
                links.update(followed)
                yield path

    write = settings.write and tuple(trusted("write", settings.write))
    read = settings.read and tuple(trusted("read", settings.read))
    protect = settings.protect and tuple(
        os.path.realpath(absolute(path, cwd, bounds.home)) for path in settings.protect
    )
    return replace(settings, write=write, read=read, protect=protect), links
