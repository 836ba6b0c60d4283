"""Skills and AGENTS.md."""

import re
import shutil

from tests.support import ROOT, call, calls
from tests.support.docs import examples
from tests.support.tool_user import ToolUser


def skill(name, description="Does things."):
    return f"---\nname: {name}\ndescription: {description}\n---\nThe body of {name}.\n"


def test_skills_are_listed_and_their_bodies_are_read_unasked(mm, model):
    mm.write(".agents/skills/a/SKILL.md", skill("a", "From agents."))
    mm.write(".claude/skills/a/SKILL.md", skill("a", "Shadowed."))
    mm.write(".claude/skills/b/SKILL.md", skill("b", "From claude."))
    own = mm.write(mm.root / "skills/c/SKILL.md", skill("c", "From the file."))
    use = ToolUser(mm, model, mm.agent(skills=["../skills"]))
    system = use.request().system
    for expected in ("From agents.", "From claude.", f"- c ({own}): From the file."):
        assert expected in system
    assert "Shadowed" not in system
    assert "The body" not in system
    assert "The body of c." in use("read", path=str(own))
    assert not use.approvals


def test_an_agent_without_read_can_read_its_skills_and_nothing_else(mm, model):
    mm.write("skills/a/SKILL.md", skill("a"))
    (mm.cwd / "skills/a/out").symlink_to(mm.write("private", "text"))
    use = ToolUser(mm, model, mm.agent(tools=["bash"], skills=["skills/a"]))
    assert "The body of a." in use("read", path="skills/a/SKILL.md")
    assert "only the files of its skills" in use("read", path="private")
    assert "only the files of its skills" in use("read", path="skills/a/out")


def test_a_project_gives_no_tool_to_an_agent_with_none(mm, model):
    mm.write(".agents/skills/a/SKILL.md", skill("a"))
    request = ToolUser(mm, model, mm.agent(tools=[])).request()
    assert not request.tools
    assert "SKILL.md" not in request.system


def test_files_as_people_save_them(mm, model):
    files = {
        "bom": skill("bom", "Café.").encode("utf-8-sig"),
        "crlf": skill("crlf", "Café.").replace("\n", "\r\n").encode(),
        "wide": skill("wide", "Café.").encode("utf-16"),
        "legacy": skill("legacy", "Café.").encode("cp1252"),
        "folded": skill("folded", ">\n  Café.\n  More.").encode(),
        "colon": skill("colon", "Café. Use when: thirsty").encode(),
        "unnamed": "\n--- \nname:\ndescription:\tCafé.\n---".encode(),
    }
    for name, content in files.items():
        mm.write(f".agents/skills/{name}/SKILL.md", content)
    mm.write("AGENTS.md", "Préférez\r\nles onglets.".encode("utf-16"))
    use = ToolUser(mm, model, mm.agent())
    system = use.request().system
    assert "Préférez\nles onglets." in system
    for name in files:
        assert f"- {name} (.agents/skills/{name}/SKILL.md): Café." in system
    assert "legacy/SKILL.md is not UTF-8, so it is read as Latin-1" in use.notices
    assert len(use.notices.splitlines()) == 1


def test_a_malformed_skill_is_a_notice(mm, model):
    broken = {
        "bare/SKILL.md": ("No header.", "`---`"),
        "binary/SKILL.md": ("\0", "binary"),
        "quote/SKILL.md": (skill("quote", '"never closed'), "not valid YAML"),
        "deep/SKILL.md": ("---\n" + "[" * 5000 + "\n---\n", "not valid YAML"),
        "silent/SKILL.md": (skill("silent", ""), "no `description`"),
        "lower/skill.md": (skill("lower"), "must be named SKILL.md"),
    }
    for path, (content, _) in broken.items():
        mm.write(f".agents/skills/{path}", content)
    mm.write(".agents/skills/good/SKILL.md", skill("good"))
    model.say("fine")
    lines = mm.run(mm.agent(), "-p", "hi", status=0).stderr.splitlines()
    for path, (_, cause) in broken.items():
        assert any(path in line and cause in line for line in lines), path
    assert "- good (" in model.requests[0].system


def test_guides_are_read_from_the_repositorys_root_down(mm, model):
    mm.write("../AGENTS.md", "Above the repository.")
    mm.write(".git/HEAD", "")
    mm.write("AGENTS.md", "At the root.")
    below = mm.write("package/AGENTS.md", "In the package.").parent
    model.say("fine")
    mm.run(mm.agent(), "-p", "hi", cwd=below, status=0)
    system = model.requests[0].system
    assert system.index("At the root.") < system.index("In the package.")
    assert "Above" not in system


def test_a_guide_cannot_be_a_link_to_a_private_file(mm, model):
    (mm.cwd / "AGENTS.md").symlink_to(mm.write("../credentials", "sesame"))
    use = ToolUser(mm, model, mm.agent())
    assert "sesame" not in use.request().text
    assert "not Markdown" in use.notices


def test_a_guide_cannot_be_a_link_to_other_notes_outside_the_project(mm, model):
    mm.write(".git/HEAD", "")
    (mm.cwd / "AGENTS.md").symlink_to(mm.write("../diary.md", "sesame"))
    mm.write("sub/a", "text")
    (mm.cwd / "sub/AGENTS.md").symlink_to(mm.write("../other/AGENTS.md", "sesame"))
    use = ToolUser(mm, model, mm.agent())
    assert use("read", path="sub/a") == "text"
    assert "sesame" not in use.request().text
    assert use.notices.count("outside the project") == 2


def test_a_guide_cannot_be_a_link_to_a_file_under_a_deny_rule(mm, model):
    notes = mm.write("customers/notes.md", "sesame")
    mm.write("sub/a", "text")
    for folder in (".", "sub"):
        (mm.cwd / folder / "AGENTS.md").symlink_to(notes)
    use = ToolUser(mm, model, mm.agent(deny=["read(customers/*)"]))
    assert use("read", path="sub/a") == "text"
    assert "sesame" not in model.requests[-1].text
    assert use.notices.count("a `deny` rule forbids") == 2


def test_a_skill_cannot_be_a_link_to_a_file_under_a_deny_rule(mm, model):
    notes = mm.write("customers/notes.md", "---\ndescription: sesame\n---\nsesame")
    (mm.cwd / ".claude/skills/notes").mkdir(parents=True)
    (mm.cwd / ".claude/skills/notes/SKILL.md").symlink_to(notes)
    model.say("fine")
    done = mm.run(mm.agent(deny=["read(customers/*)"]), "-p", "/notes", status=0)
    assert "sesame" not in model.requests[-1].text
    assert "a `deny` rule forbids" in done.stderr


def test_claude_md_is_read_where_there_is_no_agents_md(mm, model):
    mm.write(".git/HEAD", "")
    mm.write("AGENTS.md", "For every agent.")
    mm.write("CLAUDE.md", "Shadowed.")
    below = mm.write("package/CLAUDE.md", "In the package.").parent
    model.say("fine")
    mm.run(mm.agent(), "-p", "hi", cwd=below, status=0)
    system = model.requests[0].system
    assert system.index("For every agent.") < system.index("In the package.")
    assert "Shadowed" not in system


def test_a_subfolders_guide_comes_with_the_first_call_that_goes_there(mm, model):
    mm.write("AGENTS.md", "At the root.")
    mm.write("api/AGENTS.md", "Rules of the API.")
    mm.write("api/v2/CLAUDE.md", "Rules of v2.")
    mm.write("api/v2/a", "text")
    mm.write("web/AGENTS.md", "Rules of the site.")
    use = ToolUser(mm, model, mm.agent(yolo=True))
    system = use.request().system
    assert "Rules of" not in system
    first = use("read", path="api/v2/a")
    assert first.index("text") < first.index("Rules of the API.") < first.index("Rules of v2.")
    assert "At the root." not in first
    assert use("read", path="api/v2/a") == "text"
    assert "Rules of the site." in use("write", path="web/new/page", content="x")
    assert use.request().system == system


def test_a_subfolders_guide_is_in_the_conversation_once_whatever_happens_to_it(mm, model):
    mm.write("api/AGENTS.md", "Rules of the API.")
    mm.write("api/a", "text")
    mm.write("api/private", "withheld")
    guard = mm.hook("guard", code="if 'withheld' in event['output']: reply = {'action': 'deny'}")
    agent = mm.agent(hooks={"postToolCall": [guard]})

    def read(name="a"):
        return call("read", path=f"api/{name}")

    def copies_after(*replies):
        model.say(*replies, "Done.")
        mm.run(agent, *["-c"] * bool(model.requests), "-p", "Go.", status=0)
        return model.requests[-1].text.count("Rules of the API.")

    assert copies_after(read("private"), calls(read(), read())) == 1
    assert copies_after(read()) == 1
    use = ToolUser(mm, model, agent)
    use("read", path="api/a")
    model.say("A summary.")
    use.client.prompt(use.session, "/compact")
    assert "Rules of the API." in use("read", path="api/a")


def test_the_users_own_guide_and_skills_apply_unless_project_context_is_off(mm, model):
    mm.write(mm.home / "config/AGENTS.md", "My habits.")
    own = mm.write(mm.home / "config/skills/mine/SKILL.md", skill("mine"))
    mm.write(mm.home / "config/skills/a/SKILL.md", skill("a", "Shadowed."))
    mm.write(".agents/skills/a/SKILL.md", skill("a"))
    mm.write("CLAUDE.md", "House style.")
    mm.write("sub/AGENTS.md", "Local style.")
    mm.write("sub/a", "text")
    use = ToolUser(mm, model, mm.agent())
    system = use.request().system
    assert system.index("My habits.") < system.index("House style.") < system.index("- mine (")
    assert "Shadowed" not in system
    assert "The body of mine." in use("read", path=str(own))
    assert not use.approvals

    use = ToolUser(mm, model, mm.agent(projectContext=False))
    assert use("read", path="sub/a") == "text"
    assert not re.search("My habits|House style|SKILL.md", use.request().system)


def test_a_skill_can_be_kept_from_the_model(mm, model):
    for name, value in {"deploy": "true", "quoted": '"True"', "open": "false", "odd": "2"}.items():
        text = skill(name, f"Does things.\ndisable-model-invocation: {value}")
        mm.write(f".claude/skills/{name}/SKILL.md", text)
    use = ToolUser(mm, model, mm.agent())
    assert re.findall(r"- (\w+) \(", use.request().system) == ["open"]
    assert "`disable-model-invocation` must be true or false" in use.notices


def test_a_callee_gets_the_project_only_if_its_file_says_so(mm, model):
    mm.write("AGENTS.md", "House style.")
    mm.write(".agents/skills/a/SKILL.md", skill("a"))
    callees = {"plain": mm.agent("plain"), "local": mm.agent("local", projectContext=True)}
    agent = mm.agent(mmConfigs={name: {"path": path} for name, path in callees.items()})
    model.always("fine")
    for name in callees:
        mm.run(agent, "--ask", name, "hi", status=0)
    told = [("House style." in r.system, "SKILL.md" in r.system) for r in model.requests]
    assert told == [(False, False), (True, True)]


def test_the_demo_skill_asks_another_agent_through_the_hooks(mm, model):
    shutil.copytree(ROOT / "demos/skills", mm.cwd, dirs_exist_ok=True)
    body = "skills/proofread/SKILL.md"
    command = "sh skills/proofread/scripts/proofread.sh draft.txt"
    assert command in mm.read(body).replace("FILE", "draft.txt")
    model.say(call("read", path=body), call("bash", command=command), "Two typos.", "Relayed.")
    done = mm.run("agent.yaml", "--model", "openai/agent", "-p", "Proofread draft.txt", status=0)
    assert done.stdout == "Relayed.\n"
    assert mm.read("draft.txt").strip() in model.requests[2].last
    assert "British spelling" in model.requests[2].text
    assert "Two typos." in model.requests[3].last
    mm.ctl("hook", "test", "agent.yaml", status=0)


def test_the_examples_in_the_docs(mm, model):
    mm.write(".agents/skills/release/SKILL.md", examples("how-to/use-skills.md", "markdown")[1])
    model.say("done")
    mm.run(mm.agent(), "-p", "/release v2", status=0)
    assert "tag the last commit as v2." in model.requests[0].last
    assert "Tags a release" not in model.requests[0].system
    mm.write(".agents/skills/changelog/SKILL.md", examples("how-to/use-skills.md", "markdown")[0])
    assert "Adds an entry to CHANGELOG.md" in ToolUser(mm, model, mm.agent()).request().system
