"""The table that decides a call, row by row."""

import pytest

from mmd.config.rules import parse_options
from mmd.policy.call import Call
from mmd.policy.decision import Ask, HookSay, Permissions, Refuse, Run, decide
from mmd.policy.rule_set import Folders, RuleSet

FOLDERS = Folders("/nowhere/repo", "/nowhere/home", "/nowhere/repo")


def file(tool, path, reach, **facts):
    absolute = path if path.startswith("/") else f"{FOLDERS.cwd}/{path}"
    return Call(tool, path, absolute, reach=reach, in_project=absolute != path, **facts)


COMMAND = Call("bash", "make test", reach="inside")
LEAVING = Call("bash", "gh pr view 1", reach="outside")
LISTED = Call("bash", "gh pr view 1", reach="outside", listed_outside=True)
UNCONFINED = Call("bash", "make test", reach="unconfined")
NO_SANDBOX = Call("bash", "make test", reach="unconfined", sandbox_missing=True)
READ = file("read", "a.py", "inside", harmless=True)
EDIT = file("edit", "a.lock", "inside")
FAR = file("edit", "/nowhere/home/notes/a", "outside")
PROTECTED = file("edit", "agent.yaml", "outside", protected=True)
SECRET = file("read", ".env", "outside", secret=True)
READ_ONLY = file("edit", "a.py", "outside")
OFF_FAR = file("edit", "/nowhere/home/.bashrc", "unconfined")
OFF_PROTECTED = file("edit", ".git/config", "unconfined", protected=True)
OFF_EDIT = file("edit", "a.py", "unconfined")
RELAY = Call("ask_agent", "expert")
MCP = Call("tracker__delete_issue")


def decision_for(call, allow=(), ask=(), deny=(), hook="pass", **others):
    def bound(texts):
        return RuleSet(parse_options(texts, "deny"), FOLDERS)

    permissions = Permissions(bound(allow), [bound(ask)], [bound(deny)], **others)
    return decide(call, permissions, HookSay(hook, "the hook's reason"))


def outcome(call, **given):
    match decision_for(call, **given):
        case Run(approved_by):
            return approved_by
        case Refuse():
            return "refused"
        case Ask(reason=reason):
            return "demanded" if reason else "asked"


EVERY_YES = {"yolo": True, "hook": "allow", "allow": ["*"]}
ROWS = [
    (COMMAND, {"yolo": True, "hook": "deny"}, "refused"),
    (COMMAND, EVERY_YES | {"deny": ["bash(make)"], "ask": ["bash"]}, "refused"),
    (COMMAND, {"hook": "ask", "deny": ["bash"]}, "refused"),
    (READ, {"deny": ["read(*.py)"]}, "refused"),
    (EDIT, {"deny": ["write(*.lock)"]}, "refused"),
    (EDIT, {"deny": ["read(*.lock)"]}, "refused"),
    (MCP, EVERY_YES | {"deny": ["tracker__delete_*"]}, "refused"),
    (RELAY, EVERY_YES | {"deny": ["ask_agent(ex*)"]}, "refused"),
    (COMMAND, {"yolo": True, "hook": "ask"}, "demanded"),
    (COMMAND, EVERY_YES | {"ask": ["bash(make test)"]}, "demanded"),
    (Call("bash", "make $A"), EVERY_YES | {"deny": ["bash(make -B)"]}, "demanded"),
    (LEAVING, EVERY_YES | {"allow": ["bash(gh *)"]}, "demanded"),
    (LISTED, {"yolo": True}, "yolo"),
    (LISTED, {"allow": ["bash(gh pr *)"]}, "rule"),
    (LISTED, {"allow": ["bash"], "hook": "allow"}, "demanded"),
    (FAR, EVERY_YES, "demanded"),
    (FAR, {"allow": ["edit(*)"]}, "demanded"),
    (FAR, {"allow": ["edit(~/notes/*)"]}, "rule"),
    (PROTECTED, EVERY_YES | {"allow": ["edit", "edit(*.yaml)", "edit(./)"]}, "demanded"),
    (PROTECTED, {"allow": ["edit(agent.yaml)"]}, "rule"),
    (SECRET, EVERY_YES | {"allow": ["read(.env*)"]}, "demanded"),
    (SECRET, {"allow": ["read(.env)"]}, "rule"),
    (READ_ONLY, EVERY_YES | {"allow": ["edit(a.py)"]}, "demanded"),
    (NO_SANDBOX, EVERY_YES, "asked"),
    (COMMAND, {"yolo": True}, "yolo"),
    (COMMAND, {"allow": ["bash"]}, "rule"),
    (COMMAND, {"hook": "allow"}, "hook"),
    (READ, {}, "default"),
    (READ, {"top": False}, "asked"),
    (COMMAND, {"hook": "rewrite"}, "asked"),
    (OFF_EDIT, {"allow": ["edit"]}, "rule"),
    (OFF_FAR, {"allow": ["edit"]}, "asked"),
    (OFF_FAR, {"yolo": True}, "yolo"),
    (OFF_PROTECTED, {"allow": ["edit", "edit(*)"]}, "asked"),
]


@pytest.mark.parametrize(("call", "given", "expected"), ROWS)
def test_the_first_row_that_fits_wins(call, given, expected):
    assert outcome(call, **given) == expected


CALLS = list(dict.fromkeys(call for call, _, _ in ROWS))


@pytest.mark.parametrize(
    ("approved", "covered"),
    [
        (COMMAND, [COMMAND, EDIT]),
        (UNCONFINED, [NO_SANDBOX]),
        (OFF_EDIT, [OFF_EDIT]),
        (OFF_FAR, [OFF_FAR]),
        (RELAY, [RELAY]),
    ],
)
def test_what_a_yes_for_the_session_covers(approved, covered):
    grants = {decision_for(approved).grant}
    assert [call for call in CALLS if outcome(call, grants=grants) == "session"] == covered


def test_no_yes_for_the_session_is_offered_where_each_call_needs_one():
    for call in (LEAVING, LISTED, FAR, PROTECTED, SECRET, OFF_PROTECTED):
        assert decision_for(call).grant is None
    assert decision_for(COMMAND, ask=["bash"]).grant is None


@pytest.mark.parametrize(
    "call", [*CALLS, Call("bash", "echo $A > b"), Call("bash", "ls 'a b' '[c]' | wc")], ids=str
)
def test_advice_works(call):
    advice = decision_for(call, top=False).advice
    if advice.startswith("list `"):
        assert outcome(call, allow=advice.split("`")[1:-2:2], top=False) == "rule"
    if "--yolo" in advice:
        assert outcome(call, yolo=True, top=False) == "yolo"
    assert advice
