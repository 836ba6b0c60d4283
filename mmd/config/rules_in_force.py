"""The rules that bind one agent: its own, its callers', the options' and the policy's."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from mmd.config.rules import parse_options
from mmd.config.values import Agent, Policy
from mmd.policy.call import Call
from mmd.policy.decision import NO_RULES, Permissions, Refuse, decide
from mmd.policy.rule import Rule
from mmd.policy.rule_set import Folders, RuleSet


class RulesInForce(Struct, frozen=True):
    allow: RuleSet = NO_RULES
    ask: tuple[RuleSet, ...] = ()
    deny: tuple[RuleSet, ...] = ()
    """`ask` and `deny` hold a set for each agent of the chain, bound to that agent's directory."""

    def hides(self, path: str) -> Rule | None:
        """Return the `deny` rule on `read` that matches an absolute path. Reads no file."""
        return next(filter(None, (rules.hides(path) for rules in self.deny)), None)

    def refusal_to_read(self, path: str) -> str | None:
        """Return why a `deny` rule forbids reading the file at an absolute path, if one does."""
        call = Call("read", path, os.path.realpath(path), os.path.normpath(path))
        decision = decide(call, Permissions(deny=self.deny))
        return decision.reason if isinstance(decision, Refuse) else None


NONE_IN_FORCE = RulesInForce()


def rules_in_force(
    agent: Agent,
    policy: Policy,
    cwd: str,
    env: Mapping[str, str],
    above: RulesInForce = NONE_IN_FORCE,
    *,
    allow: Sequence[str] = (),
    deny: Sequence[str] = (),
) -> RulesInForce:
    """Bind the rules to `cwd`. `allow` and `deny` are the options, and may raise `ConfigError`."""
    allowed = (*agent.allow, *parse_options(allow, "allow"))
    asked = _not_yet_bound((*policy.ask, *agent.ask), above.ask, cwd)
    denied = _not_yet_bound(
        (*policy.deny, *agent.deny, *parse_options(deny, "deny")), above.deny, cwd
    )
    if not (allowed or asked or denied):
        return RulesInForce(NO_RULES, above.ask, above.deny)
    folders = folders_for(agent, cwd, env)
    return RulesInForce(
        allow=RuleSet(allowed, folders),
        ask=(*above.ask, RuleSet(asked, folders)) if asked else above.ask,
        deny=(*above.deny, RuleSet(denied, folders)) if denied else above.deny,
    )


def _not_yet_bound(rules: Sequence[Rule], above: Sequence[RuleSet], cwd: str) -> list[Rule]:
    bound = {rule for rule_set in above if rule_set.folders.cwd == cwd for rule in rule_set.rules}
    return [rule for rule in rules if rule not in bound] if bound else list(rules)


def folders_for(agent: Agent | None, cwd: str, env: Mapping[str, str]) -> Folders:
    """Return what the paths in an agent's rules are relative to."""
    home = env.get("HOME") or os.path.expanduser("~")
    written = (agent.sandbox.write if agent and agent.sandbox else None) or ()
    paths = (home + path[1:] if path.startswith("~") else path for path in written)
    writable = tuple(os.path.realpath(os.path.join(cwd, path)) for path in paths)
    return Folders(cwd, home, _work_tree(cwd, home), writable)


def _work_tree(folder: str, home: str) -> str | None:
    while folder not in ("/", home):
        if os.path.lexists(os.path.join(folder, ".git")):
            return folder
        folder = os.path.dirname(folder)
    return None
