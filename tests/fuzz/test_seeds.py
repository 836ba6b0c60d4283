"""The fuzz targets on their seeds, on inputs that once broke them, and on reshaped JSON.

Changing bytes seldom leaves valid JSON, so the last changes values. For a long run:
`MM_TEST_EXAMPLES=5000 pytest tests/fuzz`.
"""

import json
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS
from tests.support.tool_user import ToolUser

FINDINGS = [
    ("skill", rb'description: "\UFFFFFFFF"'.join([b"---\n", b"\n---\n"])),
    ("skill", b"---\n%YAML 1.9\n--- a\n---\n"),
    ("claude-reply", b'{"hookSpecificOutput": {"updatedInput": {"timeout": %d}}}' % 10**400),
]
SEEDS = [(name, seed) for name, (_, seeds) in TARGETS.items() for seed in seeds]
DOCUMENT = re.compile(rb"[\[{].*[\]}]")
OF_JSON = ["openai", "anthropic", "ollama", "hook-reply", "claude-reply", "jsonrpc"]
WORDS = sorted(
    {w for n, seed in SEEDS if n in OF_JSON for w in re.findall(r'"([\w.]+)"', str(seed))}
)

words = st.sampled_from([*WORDS, "", "\ud83e", "\0"])
scalars = st.sampled_from([None, True, False, 0, 1, -1, 0.5, 2**64, 10**400]) | words
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=4
)


def reshaped(draw, value):
    """`value`, with one thing in it replaced or added."""
    if not (value and isinstance(value, dict | list) and draw(st.integers(0, 7))):
        return value | {draw(words): draw(values)} if isinstance(value, dict) else draw(values)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = reshaped(draw, value[key]) if draw(st.integers(0, 3)) else draw(values)
    return value


def test_seeds_and_findings_keep_the_rules():
    for name, data in SEEDS + FINDINGS:
        assert TARGETS[name][0](data) is None


@pytest.mark.parametrize("name", OF_JSON)
@settings(max_examples=int(os.environ.get("MM_TEST_EXAMPLES", 60)))
@given(data=st.data())
def test_json_of_any_shape_keeps_the_rules(name, data):
    target, seeds = TARGETS[name]

    def change(found):
        if found[0] == b"[DONE]" or data.draw(st.booleans()):
            return found[0]
        return json.dumps(reshaped(data.draw, json.loads(found[0]))).encode()

    assert target(DOCUMENT.sub(change, data.draw(st.sampled_from(seeds)))) is None


def test_a_skill_pasted_from_a_web_page_is_read(mm, model):
    mm.write(".agents/skills/a/SKILL.md", "---\nname:\xa0a\ndescription:\xa0Does\xa0it.\n---\n")
    assert "SKILL.md): Does it." in ToolUser(mm, model, mm.agent()).request().system


def test_a_guide_that_is_not_unicode_is_read_with_a_notice(mm, model):
    mm.write("AGENTS.md", "Spend £5 at the café.".encode("latin-1"))
    use = ToolUser(mm, model, mm.agent())
    assert "Spend £5 at the café." in use.request().system
    assert "AGENTS.md is not UTF-8" in use.notices
