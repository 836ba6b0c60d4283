"""The user's and the machine's `policy.yaml`."""

import pytest

from mmd.config.files import Files
from mmd.config.policy_files import MACHINE_POLICY, policy_paths, read_policy
from mmd.config.sources import Sources
from mmd.config.values import Limits
from tests.support.docs import examples, follow
from tests.support.peers import ask
from tests.support.replies import call
from tests.support.tool_user import ToolUser

TOUCH = call("bash", command="touch made")


def policy(mm, text):
    return mm.write(mm.home / "config/policy.yaml", text)


def test_it_binds_every_agent_at_every_depth(mm, model):
    policy(mm, "deny: bash(touch)")
    callee = mm.agent("coder", yolo=True)
    model.say(TOUCH, ask("coder", "Make it."), "Done.")
    model.say(TOUCH, "I may not.", to="coder")
    agent = mm.agent(mmConfigs={"coder": {"path": callee}})
    mm.run(agent, "--yolo", "--allow", "bash", "-p", "go", status=0)
    assert "policy.yaml:1" in model.requests_to("coder")[-1].last
    assert not (mm.cwd / "made").exists()


def test_moving_the_config_folder_does_not_lift_it(mm, model):
    mm.write(f"{mm.env['HOME']}/.config/mm/policy.yaml", "deny: read")
    use = ToolUser(mm, model, mm.agent(), env={"XDG_CONFIG_HOME": mm.cwd})
    assert "the deny rule" in use("read", path="agent.yaml")


def test_its_hooks_run_last_and_in_callees_too(mm, model):
    mm.agent(str(mm.home / "config/policy"), model=None, hooks={"preGeneration": [mm.hook("last")]})
    rewrite = {"preGeneration": [mm.hook("own", {"prompt": "rewritten"})]}
    agent = mm.agent(hooks=rewrite, yolo=True, mmConfigs={"coder": {"path": mm.agent("coder")}})
    model.say(ask("coder", "Hello?"), "Done.")
    model.say("Hello.", to="coder")
    mm.run(agent, "-p", "go", status=0)
    assert [event["prompt"] for event in mm.hook_inputs("last")] == ["rewritten", "Hello?"]


def test_its_limits_are_ceilings(mm, model):
    policy(mm, "limits: {steps: 2}")
    model.say(*[call("read", path="agent.yaml")] * 2)
    done = mm.run(mm.agent(limits={"steps": 50}), "-p", "go", status=1)
    assert "the policy reached its steps limit" in done.stderr


def test_under_its_sandbox_nothing_turns_the_sandbox_off(mm, model):
    path = policy(mm, "sandbox: {network: []}")
    for done in (
        mm.run(mm.agent("off", sandbox=False), "-p", "go", status=2),
        mm.run(mm.agent(), "--no-sandbox", "-p", "go", status=2),
        mm.run(mm.agent(), "-p", "go", env={"MM_SANDBOX": "off"}, status=2),
    ):
        assert str(path) in done.stderr
    assert not model.requests


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deny: [bash\n", "not valid YAML"),
        ("yolo: true", "a policy cannot set yolo"),
        ("sandbox: false", "cannot turn the sandbox off"),
        ("include: gone.yaml", "No such file"),
        ("hooks: {preToolCall: {command: x, matcher: Bash}}", "did you mean bash?"),
    ],
)
def test_a_broken_one_stops_every_new_session(mm, model, text, cause):
    path = policy(mm, text)
    told = mm.run(mm.agent(), "-p", "go", status=2).stderr
    assert f"{path}:" in told and cause in told
    assert not model.requests


def test_a_new_session_sees_it_appear_break_and_go(mm, model):
    def refuses():
        return "the deny rule" in ToolUser(mm, model, mm.agent())("read", path="agent.yaml")

    assert not refuses()
    path = policy(mm, "deny: read")
    assert refuses()
    path.unlink()
    path.symlink_to("nothing")
    mm.run(mm.agent(), "-p", "go", status=2)
    path.unlink()
    assert not refuses()


def test_the_machines_and_the_users_add_up(tmp_path):
    assert policy_paths({"HOME": "/a"}) == ("/a/.config/mm/policy.yaml", MACHINE_POLICY)
    shared = "include: shared.yaml\n"
    (tmp_path / "shared.yaml").write_text("hooks: {preAsk: {command: shared}}\nask: edit")
    (tmp_path / "user.yaml").write_text(
        shared + "hooks: {preAsk: {command: user}}\nlimits: {steps: 9, cost: 1}\nsandbox: true"
    )
    (tmp_path / "machine.yaml").write_text(shared + "limits: {steps: 5}\nsandbox: {readOnly: true}")
    paths = [str(tmp_path / name) for name in ("user.yaml", "machine.yaml")]
    both = read_policy(paths, Files(Sources(), {}))
    assert [hook.name for hook in both.hooks] == ["user", "shared"]
    assert (len(both.ask), len(both.sandboxes), both.limits) == (1, 2, Limits(steps=5, cost=1))


@pytest.mark.sandbox
def test_the_how_to(mm, model):
    for command in ("git reset --hard", "terraform destroy"):
        model.say(call("bash", command=command), "I was not allowed to.")
    follow(mm, "how-to/set-rules-and-policy.md")
    assert "the deny rule bash(terraform destroy)" in model.requests[-1].last


def test_the_example_in_the_reference(mm, model):
    agent = mm.agent()
    mm.write(agent, mm.read(agent) + examples("reference/rules.md", "yaml")[0])
    use = ToolUser(mm, model, agent)
    use.answer("no")
    assert not use.must_ask("bash", command="git diff --stat")
    assert use.must_ask("write", path="migrations/1.sql", content="")
    assert "the deny rule" in use("bash", command="git push origin main --force")
