"""`include` shares guards, and their tests, among agent files."""

from tests.support.replies import call


def guards(mm, file, *include, **keys):
    """Write a file with one hook, which is named after it."""
    hooks = {"preToolCall": [mm.hook(file.rpartition("/")[2])]}
    return mm.agent(file, **{"model": None, "include": include, "hooks": hooks} | keys)


def checked(mm, path):
    return mm.connect().call("_mm/check", file=path)["agents"][0]


def test_included_hooks_come_first_and_once_through_cycles_and_links(mm):
    guards(mm, "team/base", "../top.yaml", "base.yaml")
    guards(mm, "team/left", "base.yaml")
    guards(mm, "right", "link.yaml")
    (mm.cwd / "link.yaml").symlink_to("team/base.yaml")
    hooks = checked(mm, guards(mm, "top", "team/left.yaml", "right.yaml", "right.yaml"))["hooks"]
    assert [hook["name"] for hook in hooks] == ["base", "left", "right", "top"]
    assert hooks[0]["origin"].startswith(f"{mm.cwd}/team/base.yaml:")


def test_an_included_guard_finds_its_script_and_brings_its_tests(mm):
    mm.write("l'équipe 1/no.sh", """echo '{"action":"deny","reason":"no"}'""")
    mm.write(
        "l'équipe 1/guards.yaml",
        """
        hooks:
          preAsk: {matcher: ^expert$, command: sh "$MM_CONFIG_DIR/no.sh"}
        hookTests:
          - name: the expert is off limits
            event: preAsk
            input: {ask: {agent: expert}}
            expect: {outcome: deny, reason: no, hook: no.sh}
        """,
    )
    mm.ctl("hook", "test", mm.agent(include=["l'équipe 1/guards.yaml"]), status=0)


def test_a_guard_that_caller_and_callee_share_runs_once_and_its_twin_runs_too(mm, model):
    guards(mm, "shared")
    mm.agent("expert", include=["shared.yaml"], yolo=True)
    entry = mm.hook("twin", matcher="bash")["command"]
    mm.write(
        "twins.yaml",
        f"hooks: {{preToolCall: [&a {{command: '{entry}'}}, *a, {{<<: *a, config: 1}}]}}",
    )
    agent = mm.agent(
        include=["shared.yaml", "twins.yaml"], mmConfigs={"expert": {"path": "expert.yaml"}}
    )
    model.say(call("bash", command="true"), "Done.", to="expert")
    mm.run(agent, "--ask", "expert", "go", status=0)
    assert len(mm.hook_inputs("shared")) == 1
    assert [event.get("config") for event in mm.hook_inputs("twin")] == [None, None, 1]


def test_an_edit_to_an_included_file_is_seen(mm):
    guards(mm, "shared")
    agent = mm.agent(include=["shared.yaml"])
    assert len(checked(mm, agent)["hooks"]) == 1
    mm.write("shared.yaml", "")
    assert checked(mm, agent)["hooks"] == []


def test_an_error_names_the_file_that_holds_it(mm):
    agent = mm.write("agent.yaml", "name: a\ninclude:\n  - shared.yaml\n")
    assert f"{agent}:3: cannot read" in mm.run(agent, "-p", "hi", status=2).stderr
    shared = mm.write("shared.yaml", "hooks:\n  preAsc: []\n")
    assert f"{shared}:2: unknown key 'preAsc'" in mm.run(agent, "-p", "hi", status=2).stderr


def test_other_keys_are_named_and_a_restriction_cannot_be_lost(mm):
    guards(mm, "shared", tools=["read"], yolo=True)
    refusal = mm.run(mm.agent(include=["shared.yaml"]), "-p", "hi", status=2)
    assert "tools would not hold" in refusal.stderr
    agent = checked(mm, mm.agent(include=["shared.yaml"], tools=[]))
    assert agent["tools"] == []
    assert "not used: tools, yolo" in " ".join(agent["notices"])


def test_a_chain_of_includes_has_a_bound(mm):
    for number in range(40):
        mm.write(f"{number}.yaml", f"include: {number + 1}.yaml")
    assert "nested more than 32" in mm.run("0.yaml", "-p", "hi", status=2).stderr
