"""Reads the machine's and the user's `policy.yaml`."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce

from mmclient import contract
from mmd.config import hook_entries
from mmd.config.agents import SHARED_KEYS, AgentReader
from mmd.config.files import Files
from mmd.config.reachability import check_tool_names
from mmd.config.sources import Source
from mmd.config.values import Agent, Limits, Policy
from mmd.errors import ConfigError

MACHINE_POLICY = "/etc/mm/policy.yaml"

_KEYS = (*SHARED_KEYS, "sandbox", "limits")


def policy_paths(env: Mapping[str, str]) -> tuple[str, ...]:
    """Return where policy files may be. The machine's comes last, so that its hooks run last.

    The default config folder always counts, so that a variable that moves it lifts no policy.
    """
    return _paths_for(env.get("HOME", ""), env.get("XDG_CONFIG_HOME", ""), env.get("MM_HOME", ""))


@lru_cache  # every new session asks
def _paths_for(home: str, config_home: str, mm_home: str) -> tuple[str, ...]:
    moved = {"HOME": home, "XDG_CONFIG_HOME": config_home, "MM_HOME": mm_home}
    users = (
        os.path.join(contract.config_dir(env), "policy.yaml") for env in ({"HOME": home}, moved)
    )
    return (*dict.fromkeys(users), MACHINE_POLICY)


def read_policy(paths: Sequence[str], files: Files) -> Policy:
    reader = AgentReader(files)
    present = [path for path in paths if not files.sources.is_missing(path)]
    try:
        parts = [_read_one(files.text(path), reader) for path in present]
    except ConfigError as error:
        raise ConfigError(f"{error} (no session starts while a policy is broken)") from None
    # A hook that both files include runs once, at its last position.
    last_first = {hook.declaration: hook for part in parts[::-1] for hook in part.hooks[::-1]}
    hooks = tuple(reversed(last_first.values()))
    cases = {case.origin: case for part in parts for case in part.hook_tests}
    return Policy(
        files=tuple(present),
        hooks=hooks,
        hook_tests=tuple(cases.values()),
        ask=tuple(dict.fromkeys(rule for part in parts for rule in part.ask)),
        deny=tuple(dict.fromkeys(rule for part in parts for rule in part.deny)),
        sandboxes=tuple(part.sandbox for part in parts if part.sandbox),
        limits=reduce(Limits.within, (part.limits for part in parts), Limits()),
        notices=tuple(dict.fromkeys(notice for part in parts for notice in part.notices)),
        hooks_digest=hook_entries.digest(hooks),
        sources=files.sources.paths,
    )


def _read_one(source: Source, reader: AgentReader) -> Agent:
    root = reader.written_keys(source)
    for key in root.keys:
        if key not in _KEYS:
            raise root.at(key).error(f"a policy cannot set {key}; it takes {', '.join(_KEYS[1:])}")
    part = reader.agent(source)
    if part.sandbox is False:
        raise root.at("sandbox").error("a policy cannot turn the sandbox off; remove the key")
    check_tool_names(part, (), None)
    return part
