"""The one function that decides whether a call runs, is put to a person, or is refused."""

import os
import shlex
from collections.abc import Container, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from mmd.policy.call import FILE_TOOLS, RELAY_TOOL, Call
from mmd.policy.path_patterns import has_wildcard
from mmd.policy.rule import Rule
from mmd.policy.rule_set import Folders, Match, RuleSet
from mmd.policy.shell import read_line

ApprovedBy = Literal["user", "session", "rule", "hook", "yolo", "default"]

NO_RULES = RuleSet((), Folders("/", "/"))
_ONLY_A_PERSON = "only a person can approve it"
_NO_SANDBOX = "this machine has no sandbox; `mmctl sandbox` says why, or use --no-sandbox"
_MAX_ADVISED_CHARACTERS = 200


class Grant(Struct, frozen=True):
    """What a yes for the session covers."""

    covers: str
    """A phrase for the prompt."""
    key: tuple[str | None, ...] = ()
    """Equal for the calls that one yes covers."""


INSIDE_SANDBOX = Grant("every command and file change inside the sandbox")


class Permissions(Struct, frozen=True):
    """What decides one agent's calls, apart from its hooks."""

    allow: RuleSet = NO_RULES
    ask: Sequence[RuleSet] = ()
    deny: Sequence[RuleSet] = ()
    """`ask` and `deny` hold the agent's own rules, its callers' and the policy's."""
    yolo: bool = False
    top: bool = True
    """Whether it is a top agent. A callee asks even for a harmless `read`."""
    grants: Container[Grant] = ()
    """The yeses for the session, shared by the whole tree."""
    agent: str | None = None
    """The agent's file. A yes for an unconfined call holds for this agent alone."""


class HookSay(Struct, frozen=True):
    """The outcome of the `preToolCall` hooks. Only `deny`, `ask` and `allow` count."""

    outcome: str = "pass"
    reason: str = ""


class Run(Struct, frozen=True):
    approved_by: ApprovedBy


class Ask(Struct, frozen=True):
    reason: str | None = None
    """Why a person must decide, even under `yolo`. None for a call that merely lacks a rule."""
    grant: Grant | None = None
    """What a yes for the session would cover. None if each such call needs its own yes."""
    advice: str = ""
    """How to let the call run with nobody there."""
    rule: Rule | None = None
    """The `ask` rule that matched, or the `deny` rule that may."""


class Refuse(Struct, frozen=True):
    reason: str
    rule: Rule | None = None
    """None if a hook refused."""


Decision = Run | Ask | Refuse

_SILENT = HookSay()


def decide(call: Call, permissions: Permissions, hooks: HookSay = _SILENT) -> Decision:
    """Decide a call that its `preToolCall` hooks have seen. The first check that applies wins."""
    if hooks.outcome == "deny":
        return Refuse(hooks.reason)
    denied = _first_match(permissions.deny, call, denies=True) or _edits_hidden(call, permissions)
    if denied and denied.certain:
        return Refuse(f"the deny rule {_describe(denied.rule)} matches it", denied.rule)

    if hooks.outcome == "ask":
        return Ask(hooks.reason or "a hook asks for approval", advice=_ONLY_A_PERSON)
    if denied:
        return _ask_for_rule("deny", denied, call)
    if asked := _first_match(permissions.ask, call, denies=False):
        return _ask_for_rule("ask", asked, call)
    if call.reach == "outside":
        return _decide_leaving(call, permissions)
    if call.sandbox_missing:
        grant = _grant(call, permissions)
        return Run("session") if grant in permissions.grants else Ask(None, grant, _NO_SANDBOX)

    if approved_by := _approver(call, permissions, hooks):
        return Run(approved_by)
    return Ask(grant=_grant(call, permissions), advice=f"{_rule_advice(call)}, or use --yolo")


def _first_match(rule_sets: Iterable[RuleSet], call: Call, *, denies: bool) -> Match | None:
    matches = (rules.catches(call, denies=denies) for rules in rule_sets)
    return max(filter(None, matches), key=lambda match: match.certain, default=None)


def _edits_hidden(call: Call, permissions: Permissions) -> Match | None:
    """An `edit` tells what a file holds, so a `deny` on reading that path binds it too."""
    if call.tool != "edit":
        return None
    paths = filter(None, (call.path, call.written_path))
    found = (rules.hides(path) for path in paths for rules in permissions.deny)
    return next((Match(rule) for rule in found if rule), None)


def _describe(rule: Rule) -> str:
    return f"{rule} ({rule.origin})" if rule.origin else str(rule)


def _ask_for_rule(kind: str, match: Match, call: Call) -> Ask:
    rule = f"the {kind} rule {_describe(match.rule)}"
    if match.certain:
        return Ask(f"{rule} matches it", advice=_ONLY_A_PERSON, rule=match.rule)
    if read_line(call.subject).readable:
        reason = f"{rule} may match it, through a value known only at run time"
        advice = "with its values written out, the rule can tell"
    else:
        reason = f"the line cannot be read, so {rule} may match it"
        advice = "check its quotes and brackets, or split it up"
    return Ask(reason, advice=advice, rule=match.rule)


def _decide_leaving(call: Call, permissions: Permissions) -> Decision:
    if call.tool in FILE_TOOLS:
        # An ordinary file of the project leaves only a read-only sandbox, which no rule lifts.
        if not _is_ordinary(call) and _rule_covers(call, permissions.allow):
            return Run("rule")
        advice = _ONLY_A_PERSON if _is_ordinary(call) else _rule_advice(call)
        return Ask(f"it leaves the sandbox{_why_file_leaves(call)}", advice=advice)
    if not call.listed_outside:
        advice = _ONLY_A_PERSON
        if read_line(call.subject).plain:
            advice = "list the command under `sandbox.outside`, and under `allow` as bash(…)"
        return Ask("it leaves the sandbox", advice=advice)
    if permissions.yolo:
        return Run("yolo")
    if permissions.allow.covers(call, patterned=True):
        return Run("rule")
    return Ask("it leaves the sandbox", advice=f"{_rule_advice(call)}, or use --yolo")


def _is_ordinary(call: Call) -> bool:
    return call.in_project and not (call.protected or call.secret)


def _why_file_leaves(call: Call) -> str:
    if call.protected:
        return ": the file is protected"
    if call.secret:
        return ": the file is a secret"
    return "" if call.in_project else ": the file is outside the project"


def _approver(call: Call, permissions: Permissions, hooks: HookSay) -> ApprovedBy | None:
    if call.harmless and permissions.top:
        return "default"
    if permissions.yolo:
        return "yolo"
    if _rule_covers(call, permissions.allow):
        return "rule"
    if hooks.outcome == "allow":
        return "hook"
    if _grant(call, permissions) in permissions.grants:
        return "session"
    return None


def _rule_covers(call: Call, allow: RuleSet) -> bool:
    """Require a path in the rule outside the project, and no wildcard for a protected file."""
    if call.reach == "inside":
        return allow.covers(call)
    exact = call.protected or (call.secret and call.reach == "outside")
    return allow.covers(call, patterned=not call.in_project, exact=exact)


def _grant(call: Call, permissions: Permissions) -> Grant | None:
    if call.reach == "inside":
        return INSIDE_SANDBOX
    scope = (permissions.agent, call.tool)
    if call.tool == "bash":
        return Grant("this exact command", (*scope, call.subject))
    if call.tool == RELAY_TOOL:
        return Grant(f"questions to {call.subject}", (*scope, call.subject))
    if not call.path:
        return Grant(f"every call of {call.tool}", scope)
    if call.protected:
        return None
    if call.secret or not call.in_project:
        return Grant(f"{call.tool} on this file", (*scope, call.path))
    return Grant(f"{call.tool} on files in the project", scope)


def _rule_advice(call: Call) -> str:
    """Name an `allow` rule that would cover the call."""
    rules = [call.tool]
    if call.tool == RELAY_TOOL:
        rules = [f"{call.tool}({call.subject})"]
    elif call.path and call.reach != "inside" and not _is_ordinary(call):
        if has_wildcard(call.path) or "\\" in call.path:
            return "only a person can approve it, since no rule can name this path"
        rules = [f"{call.tool}({call.path if os.path.isabs(call.subject) else call.subject})"]
    elif call.tool == "bash" and (argvs := read_line(call.subject).plain):
        exact = list(dict.fromkeys(f"bash({shlex.join(argv)})" for argv in argvs))
        if call.listed_outside or sum(map(len, exact)) <= _MAX_ADVISED_CHARACTERS:
            rules = exact
    return f"list {' and '.join(f'`{rule}`' for rule in rules)} under `allow`"
