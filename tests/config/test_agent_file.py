"""Agent files as people write and save them, through the commands."""

import json
import os
import re

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support.client import RpcError
from tests.support.replies import call
from tests.support.user import ROOT

REFERENCE = (ROOT / "docs/reference/agent-file.md").read_text()
CLEAN = """\
name: café
tools: [bash]
yolo: false
hooks:
  preToolCall:
    - matcher: ^bash$
      command: node "$MM_CONFIG_DIR/hooks/é.js"
"""


def hook(keys, event="preToolCall"):
    return f"hooks:\n  {event}:\n    - command: x\n      {keys}\n"


def module(keys):
    return f"hooks:\n  preToolCall:\n    - wasm: agent.yaml\n      {keys}\n"


def case(keys):
    return f"hookTests:\n  - event: preToolCall\n    input: {{tool: {{name: bash}}}}\n    {keys}\n"


GITHUB = "mcpServers: {github: {command: x}}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MISTAKES = [
    ("name: a\nhoks: {}", 2, "did you mean hooks?"),
    ("system_prompt: a", 1, "did you mean systemPrompt?"),
    ("hooks:\n  preToolcall: []", 2, "did you mean preToolCall?"),
    ("hooks: {}\nname: a\nhooks: {}", 3, "duplicate key 'hooks', first on line 1"),
    ("tools:\n  - read\n  - bsh", 3, "did you mean bash?"),
    ("tools:\nname: a", 1, "write [] for none"),
    ("tools: ~", 1, "write [] for none"),
    ("yolo: maybe", 1, "true or false"),
    ("name: [a]", 1, "must be one value"),
    ("- name: a", 1, "keys and values"),
    ("hooks:\n\tpreAsk: []", 2, "no tab"),
    ("name: a\nsystemPrompt: Rule: be brief", 2, "quote text"),
    ("name:\xa0a\nyolo: no", 2, "line 1 holds a no-break space"),
    ("hooks:\n  preAsk: [" + "{command: x}, " * 501 + "]", 2, "500 hooks"),
    ("name: a\n---\nname: b", 3, "second YAML document"),
    ("name: !env NAME", 1, "tag"),
    ('name: a\nsystemPrompt: "\\ud800"', 2, "surrogate"),
    ('include: "a\\0"', 1, "NUL"),
    ("name: a\nsystemPrompt: \x1b", 2, "control character"),
    ("name: a\nsystemPrompt: café".encode("latin-1"), 2, "not UTF-8"),
    ("name: &a [*a]", 1, "no anchor"),
    (BOMB, 6, "aliases expanded"),
    ("name: " + "[" * 5000, 1, "nested more than 64"),
    ("model: olama/qwen3", 1, "did you mean ollama?"),
    ("model: gpt-5", 1, "PROVIDER/NAME"),
    ("model: openai", 1, "needs a name"),
    ("model:\n  provider: openai\n  name: a\n  baseUrl:", 4, "baseUrl is empty"),
    ("model:\n  baseUrl: localhost:8080", 2, "http://"),
    ("model:\n  name: openai/a\n  apiKeyEnv: sk-abc", 3, "variable's name"),
    ("limits: {steps: 0}", 1, "1 or more"),
    ("limits: {seconds: soon}", 1, "not a duration"),
    ("allow:\n  - edit\n  - Bash(ls)", 3, "did you mean bash?"),
    ("allow: [bash(ls]", 1, "not a rule"),
    ("mmConfigs: {expert: {command: x}}\nallow: ask_agent(exprt)", 2, "did you mean expert?"),
    ("mmConfigs:\n  expert:", 2, "needs path or command"),
    ("mmConfigs:\n  an expert: {path: a}", 2, "cannot name a callee"),
    ("mcpServers:\n  a: {command: x, url: 'http://a.invalid'}", 2, "not both"),
    ("mcpServers:\n  a__b: {command: x}", 2, "cannot name an MCP server"),
    ("outputSchema:\n  type: object\n  required: 3", 3, "not a JSON Schema"),
    ("outputSchema: {$ref: 'https://a.invalid/s.json'}", 1, "not inside the schema"),
    ("outputSchema: {items: {$ref: '#/$defs/gone'}}", 1, "not inside the schema"),
    ("outputSchema: gone.json", 1, "No such file"),
    ("hooks:\n  preToolCall:\n    - wasm: gone.wasm", 3, "gone.wasm: No such file"),
    (hook("wasm: a.wasm"), 3, "not both"),
    (hook("matcher: ^Bash$"), 4, "did you mean bash?"),
    (hook("matcher:"), 4, "matcher is empty"),
    (hook("matcher: (bash"), 4, "not a regular expression"),
    (hook("matcher: bash | read"), 4, "white space"),
    (hook("matcher: __|(a|a)+$"), 4, "backtracks"),
    (hook("matcher: ((a{999}){999}){999}"), 4, "repeats too much"),
    (hook(f"matcher: {'(' * 40}a{')+' * 40}"), 4, "repeats too much"),
    (hook("matcher: a", "preGeneration"), 4, "tool and relay events"),
    (hook("inherit: true", "sessionStart"), 4, "tool and relay events"),
    (hook("matcher: exprt", "preAsk") + "mmConfigs: {expert: {command: x}}", 4, "mean expert?"),
    (hook("onError: ignore"), 4, "continue, fail"),
    (hook("timeout: 0"), 4, "not a duration"),
    (hook("write: [logs]"), 4, "write goes with python or wasm"),
    (module("read: [.]"), 4, "strictly inside"),
    (module("read: a/../.."), 4, "strictly inside"),
    (module("write: /tmp"), 4, "strictly inside"),
    (module("memory: 64"), 4, "with its unit"),
    (case("name: a"), 2, "needs a value for expect"),
    (case("expect: {}"), 4, "could never fail"),
    (case("expect: {outcome: denied}"), 4, "did you mean deny?"),
    (case("expect: {answer: a}"), 4, "no part of what preToolCall can change"),
    (case("expect: {outcome: ask}\n    files: [../rules]"), 5, "not a relative path inside"),
    (hook("python: a.py"), 3, "needs command or python, not both"),
    ("hooks:\n  preAsk:\n    - python: gone.py", 3, "gone.py: No such file"),
    (module("sandbox: true"), 4, "sandbox goes with command"),
    ("include:\n  - mm:carefull", 2, "did you mean mm:careful?"),
    (hook("matcher: ^(Bash|write)$"), 4, "the part '^Bash$' of the matcher"),
    (hook("matcher: read|(?:wr|ed)ite"), 4, "did you mean edit?"),
    (hook("matcher: Bash|github__") + GITHUB, 4, "did you mean bash?"),
    (hook("matcher: ^mcp__github__"), 4, "without mcp__"),
    (hook("matcher: ^gihub__") + GITHUB, 4, "did you mean github__?"),
    (hook("matcher: a|exprt", "postAsk") + "mmConfigs: {a: {command: x}}", 4, "the part 'exprt'"),
    (GITHUB + "deny:\n  - gihub__delete_*", 3, "did you mean github__?"),
    ("deny: mcp__github__*", 1, "without mcp__"),
    ("deny: Bash*", 1, "did you mean bash?"),
    ("deny: github__find(a)", 1, "takes no pattern"),
    ("mmConfigs: {expert: {command: x}}\ndeny: ask_agent(exprt)", 2, "did you mean expert?"),
    ("deny:\n  - bash(ls)\n  - bash(curl * | sh)", 3, "one rule for each"),
    ("ask: bash(echo > a)", 1, "no redirection"),
    ("ask: bash(A=1 make)", 1, "not with an assignment"),
    ("deny: bash(echo 'a)", 1, "quote is not closed"),
    ("deny: bash( )", 1, "pattern is empty"),
    ("allow: bash(echo $A)", 1, "expands a variable"),
    ("allow: write($HOME/a)", 1, "start it with ~/"),
    ("deny: read(src\\a)", 1, "no backslash"),
    ("deny: read(*/../a)", 1, "after a wildcard"),
    ("deny: read(" + "{a,b}" * 30 + ")", 1, "more than 256 patterns"),
    ("sandbox: maybe", 1, "true or false"),
    ("sandbox:\n  readonly: true", 2, "did you mean readOnly?"),
    ("sandbox:\n  network:", 2, "write [] for none"),
    ("sandbox:\n  network:\n    - a.example\n    - https://b.example", 4, "scheme or a path"),
    ("sandbox:\n  publish: [70000]", 2, "from 1 to 65535"),
    ("sandbox:\n  read: ['data/*']", 2, "has a wildcard"),
    ("sandbox:\n  write: [$HOME/a]", 2, "not expanded"),
    ("sandbox:\n  outside: [gh pr view | cat]", 2, "one rule for each"),
    ("limits: {cost: '2,50'}", 1, "not an amount of dollars"),
    ("limits: {cost: 0}", 1, "above zero"),
    ("model:\n  name: openai/a\n  price: {input: 1}", 3, "needs a value for output"),
    ("model:\n  name: openai/a\n  apiKeyEnv: A\n  apiKeyCommand: b", 4, "not both"),
    ("model:\n  name: anthropic/a\n  api: responses", 3, "goes with provider openai"),
    ("model:\n  name: openai/a\n  headers: {X Team: a}", 3, "cannot name an HTTP header"),
    ("mcpServers:\n  a:\n    command: x\n    type: http", 4, "needs url"),
    ("hookTests: {event: preAsk, expect: {outcome: pass}}", 1, "needs input.ask"),
]


def test_each_mistake_is_named_with_its_file_and_line(mm):
    client = mm.connect()
    for text, line, cause in MISTAKES:
        path = mm.write("agent.yaml", text if isinstance(text, bytes) else text.encode())
        with pytest.raises(RpcError, match=re.escape(cause)) as refusal:
            client.call("_mm/check", file=str(path))
        assert f"{path}:{line}: " in str(refusal.value), text


def test_a_bad_file_stops_mm_with_one_line(mm, model):
    path = mm.write("agent.yaml", "name: a\nhoks: {}\n")
    done = mm.run(path, "-p", "hi", status=2)
    assert f"{path}:2: unknown key 'hoks' in the agent file; did you mean hooks?" in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not model.requests


def test_what_is_not_a_small_regular_file_is_refused(mm):
    os.mkfifo(mm.cwd / "pipe.yaml")
    mm.write("large.yaml", b"#" * (1024 * 1024 + 1))
    mm.write("module.yaml", "hooks: {preAsk: {wasm: large.wasm}}")
    os.truncate(mm.write("large.wasm", b""), 64 * 1024 * 1024 + 1)
    causes = {"pipe": "not a regular file", "large": "1 MiB", "module": "64 MiB", "no": "No such"}
    for name, cause in causes.items():
        assert cause in mm.run(f"{name}.yaml", "-p", "hi", status=2).stderr


def test_every_way_of_saving_a_file_gives_the_same_agent(mm):
    client = mm.connect()

    def load(content):
        return client.call("_mm/check", file=str(mm.write("agent.yaml", content)))

    clean = load(CLEAN.encode())
    assert [hook["name"] for hook in clean["agents"][0]["hooks"]] == ["é.js"]
    for content in (
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("false", "no").encode(),
        CLEAN.replace("[bash]", "bash").encode(),
        CLEAN.replace("matcher: ^bash$", "<<: {matcher: ^bash$, command: other}").encode(),
        f"{CLEAN}allow:\nlimits: ~\nmmConfigs:\n---\n".encode(),
    ):
        assert load(content) == clean, content


def test_an_empty_file_is_an_agent(mm, model):
    mm.write("agent.yaml", "# nothing yet\n")
    model.say("Hello.")
    assert mm.run("agent.yaml", "--model", "openai/agent", "-p", "hi").stdout == "Hello.\n"
    assert list(model.requests[0].tools) == ["bash", "read", "write", "edit"]


def test_a_scalar_is_read_as_the_type_of_its_key(mm, model):
    spy = json.dumps(mm.hook("spy")["command"])
    mm.write(
        "agent.yaml",
        f"""
        name: 007
        model: openai/agent
        yolo: no
        hooks:
          preGeneration:
            command: {spy}
            config: [no, true, 2, 0.5, "2", 007, ~, .inf, 2027-01-02, "\\ud83d\\ude00"]
        """,
    )
    model.say(call("bash", command="touch made"), "Done.")
    mm.run("agent.yaml", "-p", "hi", status=4)
    [event] = mm.hook_inputs("spy")
    assert event["agent"] == "007"
    assert event["config"] == ["no", True, 2, 0.5, "2", "007", None, ".inf", "2027-01-02", "😀"]


def test_hooks_get_their_names_and_defaults(mm):
    mm.write(
        "agent.yaml",
        """
        hooks:
          sessionStart: {command: 'A=1 /usr/bin/python3 -u "$MM_CONFIG_DIR/my hooks/start.py" -v'}
          preAsk: {command: $MM_CONFIG_DIR/guard --strict}
          postAsk: {command: "tee -a logs/relays.jsonl", onError: continue}
        """,
    )
    hooks = mm.connect().call("_mm/check", file=str(mm.cwd / "agent.yaml"))["agents"][0]["hooks"]
    assert [(hook["name"], hook["onError"]) for hook in hooks] == [
        ("start.py", "continue"),
        ("guard", "fail"),
        ("tee", "continue"),
    ]


def test_an_edit_is_seen_at_once_even_with_the_same_size_and_date(mm):
    client = mm.connect()
    for number in range(100, 140):
        path = mm.write("agent.yaml", f"name: a{number}")
        os.utime(path, (0, 0))
        assert client.call("_mm/check", file=str(path))["agents"][0]["chain"] == [f"a{number}"]


def test_a_broken_callee_fails_when_asked_and_works_once_it_appears(mm, model):
    agent = mm.agent(mmConfigs={"expert": {"path": "expert.yaml"}})
    model.say("Fine.")
    mm.run(agent, "-p", "hi", status=0)
    assert "expert.yaml: No such file" in mm.run(agent, "--ask", "expert", "hi").stderr
    mm.agent("expert", mmConfigs={"back": {"path": "agent.yaml"}})
    model.say("Here.", to="expert")
    assert mm.run(agent, "--ask", "expert", "hi", status=0).stdout == "Here.\n"


def test_an_inherited_relay_matcher_may_name_a_callee_further_down(mm):
    mm.agent("middle", mmConfigs={"leaf": {"command": "x"}})
    for inherit, status in ((True, 0), (False, 2)):
        guard = {"command": "x", "matcher": "^leaf$", "inherit": inherit}
        agent = mm.agent(mmConfigs={"middle": {"path": "middle.yaml"}}, hooks={"preAsk": [guard]})
        mm.ctl("check", agent, status=status)


@pytest.mark.parametrize("rest", ["", "hoks: {}\n", "tools: [bash\n"])
def test_the_users_model_serves_other_agents_whatever_else_its_file_holds(mm, model, rest):
    mm.write(mm.home / "config/agent.yaml", f"model:\n  provider: openai\n  name: mine\n{rest}")
    model.say("Hello.", to="mine")
    assert mm.run(mm.agent(model=None), "-p", "hi", status=0).stdout == "Hello.\n"


def test_the_schema_fits_the_demos_and_the_reference_names_its_keys(mm):
    schema = json.loads(mm.ctl("schema", status=0).stdout)
    validator = jsonschema.Draft202012Validator(schema)
    for path in ROOT.glob("demos/*/agent*.yaml"):
        validator.validate(YAML(typ="safe").load(path))
    assert not validator.is_valid({"hooks": {"preToolcall": []}})
    for section in (schema, *schema["$defs"].values()):
        assert all(key["description"] for key in section["properties"].values())
    for name in ("Model", "Price", "Limits", "Sandbox", "Mcp", "Callee", "Hook", "Case"):
        for key in (*schema["properties"], *schema["$defs"][f"{name}Entry"]["properties"]):
            assert f"`{key}`" in REFERENCE
