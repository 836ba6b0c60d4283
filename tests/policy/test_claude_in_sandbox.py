"""A Claude Code file with `sandbox: true`."""

import json

import pytest

HOOK = r"""
cat "$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/')" > transcript
cat ../private > seen
exit 0
"""


@pytest.mark.sandbox
@pytest.mark.parametrize("inside", [True, False])
def test_its_hooks_are_confined_and_can_read_the_transcript(mm, model, inside):
    mm.write("../private", "sesame")
    stop = [{"hooks": [{"type": "command", "command": HOOK}]}]
    mm.write(".claude/settings.json", json.dumps({"hooks": {"Stop": stop}}))
    model.say("All done.")
    entry = {"path": ".claude/settings.json", "sandbox": inside}
    mm.run(mm.agent(claudeHooks=[entry], sandbox=True), "-p", "go", status=0)
    assert "All done." in mm.read("transcript")
    assert mm.read("seen") == ("" if inside else "sesame")
