"""A secret, followed through mm: it goes where it must, and nowhere else."""

import base64
import json
import sys
from contextlib import closing

import pytest

from tests.support import Answer, Raw, call, http_error
from tests.support.bounds import odd_server
from tests.support.model_server import ModelServer
from tests.support.tool_user import ToolUser

SECRET = "sk-7f3a9c/1e5b8d2f46a0"
HALVES = (SECRET[:10], SECRET[-10:])
JSON = {"Content-Type": "application/json"}
MASK = f"""
said = event.get("ask", {{}}) | event
fields = {{"preAsk": ["prompt", "transcript"], "preGeneration": ["prompt"], "postAsk": ["answer"]}}
secret = {HALVES[0]!r} + {SECRET[10:]!r}
reply = {{f: said[f].replace(secret, "[masked]") for f in fields.get(event["event"], ["output"])}}
"""


def leaks(mm, requests=(), **texts):
    """The places that hold the secret or half of it, among these, the disk and `mmctl`'s output."""
    texts["model"] = "".join(request.text for request in requests)
    for command in ("trace", "sessions", "status"):
        texts[command] = mm.ctl(command, "--json").stdout
    found = {place for place, text in texts.items() if any(half in str(text) for half in HALVES)}
    files = [file for half in HALVES for file in mm.stored(half.encode())]
    # Undo keeps copies of the project's own files, in which some tests put the secret.
    return found | {"disk" for file in files if file.name != "copies.db"}


def keyed(model, name, variable):
    return {"provider": "openai", "name": name, "baseUrl": model.url, "apiKeyEnv": variable}


def test_the_search_finds_what_is_there(mm, model):
    model.say(SECRET)
    done = mm.run(mm.agent(), "-p", SECRET, status=0)
    assert leaks(mm, model.requests, user=done) == {"model", "user", "disk", "trace", "sessions"}


# In the environment.


def test_no_agent_of_a_team_sees_the_key_of_another(mm, model):
    expert = mm.agent("expert", model=keyed(model, "expert", "EXPERT_AUTH"))
    callees = {"expert": {"path": expert}, "intern": {"path": mm.agent("intern")}}
    model.say(call("bash", command="env"), call("ask_agent", agent="intern", prompt="Look."))
    model.say(call("ask_agent", agent="expert", prompt="Why?"), "Done.")
    model.say(call("bash", command="env"), "Seen.", to="intern")
    model.say("Because.", to="expert")
    env = {"EXPERT_AUTH": SECRET, "A_COPY": SECRET}
    done = mm.run(mm.agent(mmConfigs=callees), "--yolo", "-p", "go", env=env, status=0)
    assert "PATH=" in model.requests_to("intern")[1].last
    assert [r.model for r in model.requests if SECRET in str(r.headers)] == ["expert"]
    assert not leaks(mm, model.requests, user=done)


def test_a_files_key_stays_hidden_under_another_model(mm, model):
    agent = mm.agent(model=keyed(model, "unused", "MODEL_AUTH"), yolo=True)
    use = ToolUser(mm, model, agent, env={"MODEL_AUTH": SECRET})
    use.client.prompt(use.session, "/model openai/agent")
    assert "PATH=" in use("bash", command="env")
    assert not leaks(mm, model.requests, user=use.client.received)


def test_commands_lack_a_providers_address_only_if_it_holds_credentials(mm, model):
    env = {"OPENAI_BASE_URL": f"{model.url}?key={SECRET}"}
    result = ToolUser(mm, model, mm.agent(yolo=True), env=env)("bash", command="env")
    assert "ANTHROPIC_BASE_URL=" in result
    assert not leaks(mm, model.requests)


def test_what_an_mcp_server_gets_as_a_secret_is_one_for_commands(mm, model):
    server = odd_server(env={"API_KEY": "${DOCS_PAT}", "CACHE": "${HOME}/cache"})
    use = ToolUser(
        mm, model, mm.agent(yolo=True, mcpServers={"s": server}), env={"DOCS_PAT": SECRET}
    )
    assert "HOME=" in use("bash", command="env")
    assert not leaks(mm, model.requests)


def test_another_client_gets_nothing_of_an_environment(mm, model):
    agent = mm.agent(yolo=True, passEnv=["*"], mcpServers={"s": odd_server()})
    first = ToolUser(mm, model, agent, env={"MY_KEY": SECRET})
    second = ToolUser(mm, model, agent)
    assert first("bash", command="echo ${#MY_KEY}").strip() == str(len(SECRET))
    assert first("s__pid") != second("s__pid")
    assert "PATH=" in second("bash", command="env; cat /proc/$PPID/environ")
    assert not leaks(mm, model.requests, user=second.client.received)


# In a server's error.


@pytest.mark.parametrize(
    "reply",
    [
        http_error(401, f"bad key {SECRET}"),
        http_error(503, f"bad key {SECRET}"),
        http_error(400, "x" * 288 + SECRET),
        Raw(json.dumps([{"error": {"message": SECRET}}]).encode(), 400, JSON),
        Raw(json.dumps({"got": SECRET}).replace("-", r"\u002d").encode(), 400, JSON),
        Raw(json.dumps({"got": SECRET}).replace("/", r"\/")[:-1].encode(), 400, JSON),
        Raw(f"<title>{SECRET.replace('/', '%2F')}</title>".encode(), 403),
        Raw(f'data: {{"error": "{SECRET}"}}\n\n'.encode()),
    ],
    ids=["401", "retried", "at the cut", "list", "escaped", "broken", "page", "in a stream"],
)
def test_a_callees_server_quotes_its_key(mm, model, reply):
    expert = mm.agent("expert", model=keyed(model, "expert", "EXPERT_AUTH"))
    agent = mm.agent(
        yolo=True, mmConfigs={"expert": {"path": expert}}, hooks={"postAsk": [mm.hook("spy")]}
    )
    model.always(reply, to="expert")
    model.say(call("ask_agent", agent="expert", prompt="Why?"), "Done.")
    done = mm.run(agent, "-p", "go", "--json", env={"EXPERT_AUTH": SECRET}, status=0)
    assert "[hidden]" in model.requests[-1].last
    assert not leaks(mm, model.requests, user=done, hook=mm.hook_inputs("spy"))


@pytest.mark.parametrize("form", ["//me:{}@HOST", "//{}@HOST", "//HOST?v=1&key={}"])
def test_a_server_quotes_the_credentials_of_its_address(mm, model, form):
    host = model.url.removeprefix("http://")
    url = "http:" + form.format(SECRET.replace("/", "%2F")).replace("HOST", host)
    model.always(lambda request: http_error(400, f"{SECRET} {request.headers['Authorization']}"))
    agent = mm.agent(model={"name": "agent", "baseUrl": url})
    done = mm.run(agent, "-p", "go", status=1)
    assert (model.requests[0].headers["Authorization"] or url).split()[-1] not in done.stderr
    assert not leaks(mm, user=done, check=mm.ctl("check", agent, "--json", status=0))


def test_a_proxy_quotes_its_login(mm, model):
    login = base64.b64encode(f"me:{SECRET}".encode()).decode()
    model.always(lambda r: http_error(407, f"{r.headers['Proxy-Authorization']} is {SECRET}"))
    proxy = model.origin.replace("//", f"//me:{SECRET.replace('/', '%2F')}@")
    agent = mm.agent(model={"name": "agent", "baseUrl": "http://model.invalid/v1"})
    done = mm.run(agent, "-p", "go", env={"HTTP_PROXY": proxy}, status=1)
    assert "Basic [hidden] is [hidden]" in done.stderr
    assert login not in done.stderr
    assert not leaks(mm, user=done)


def test_an_mcp_server_quotes_its_key(mm, model):
    agent = mm.agent(yolo=True, mcpServers={"s": odd_server(env={"API_KEY": "${DOCS_PAT}"})})
    use = ToolUser(mm, model, agent, env={"DOCS_PAT": SECRET})
    assert "[hidden] has expired" in use("s__refuse")
    assert "[hidden] has expired" in use("s__fail")
    assert "expired" not in use("s__crash")
    assert "[hidden] has expired" in use.notices
    assert not leaks(mm, model.requests, user=use.client.received)


def test_an_mcp_servers_headers_follow_no_redirect_and_show_in_no_notice(mm, model):
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": f"bad {SECRET}"}}
    with closing(ModelServer()) as other:
        model.pages["/moved"] = Raw(status=307, headers={"Location": f"{other.origin}/mcp"})
        model.pages["/angry"] = Raw(json.dumps(error).encode(), 400, JSON)
        headers = {"Authorization": "Bearer ${DOCS_PAT}"}
        servers = {
            n: {"url": f"{model.origin}/{n}", "headers": headers} for n in ("moved", "angry")
        }
        model.say("Done.")
        done = mm.run(mm.agent(mcpServers=servers), "-p", "go", env={"DOCS_PAT": SECRET}, status=0)
    assert done.stderr.count("its tools are left out") == 2
    assert other.lookups == []
    assert not leaks(mm, model.requests, user=done)


# In a tool's output.


def test_a_cut_leaves_no_half_that_a_filter_would_miss(mm, model):
    agent = mm.agent(yolo=True, hooks={"postToolCall": [mm.hook("mask", code=MASK)]})
    use = ToolUser(mm, model, agent)
    for shift, gap in enumerate(" \n:,"):
        mm.write("file", ("x" * 5 * shift + gap + (SECRET + gap) * 4000).encode())
        assert "[masked]" in use("bash", command="cat file")
        assert "[masked]" in use("read", path="file")
    assert not leaks(mm, model.requests, user=use.client.received)


def test_a_cut_leaves_no_half_of_a_private_key(mm, model):
    body = f"{SECRET}\n" * 100
    key = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{body}-----END OPENSSH PRIVATE KEY-----\n"
    filler = "line\n" * 2800
    mm.write("file", filler + key + filler + key + filler)
    result = ToolUser(mm, model, mm.agent(yolo=True))("bash", command="cat file")
    assert result.count("line\n") == 2 * 2800
    assert not leaks(mm, model.requests)


def test_an_inherited_filter_covers_a_callees_failed_command(mm, model):
    mm.write("file", SECRET)
    agent = mm.agent(
        mmConfigs={"expert": {"path": mm.agent("expert")}},
        hooks={"postToolCall": [mm.hook("mask", code=MASK)]},
    )
    model.say(call("bash", command="cat file >&2; false"), "Done.", to="expert")
    done = mm.run(agent, "--yolo", "--ask", "expert", "go", status=0)
    assert "[masked]" in model.requests[-1].last
    assert not leaks(mm, model.requests, user=done)


def test_a_failed_filters_stderr_is_for_the_user_alone(mm, model):
    mm.write("file", SECRET)
    crash = mm.hook("crash", code="sys.exit(event['output'])", matcher="read")
    expert = mm.agent("expert", hooks={"postToolCall": [crash]})
    model.say(call("bash", command="mm --ask expert go --json"), "Done.")
    model.say(call("read", path="file"), "I could not.", to="expert")
    done = mm.run(mm.agent(mmConfigs={"expert": {"path": expert}}), "--yolo", "-p", "go", status=0)
    assert "I could not." in model.requests[-1].last
    assert leaks(mm, model.requests, stdout=done.stdout, stderr=done.stderr) == {"stderr"}


@pytest.mark.parametrize("name", [".aws/credentials", ".netrc", "tls/server.key"])
def test_the_usual_files_of_credentials_are_not_read_unasked(mm, model, name):
    mm.write(name, SECRET)
    assert ToolUser(mm, model, mm.agent()).must_ask("read", path=name)
    assert not leaks(mm, model.requests)


def test_a_yes_to_the_folders_files_is_no_yes_to_its_secrets(mm, model):
    for name in ("a", "b", ".env"):
        mm.write(name, "text")
    use = ToolUser(mm, model, mm.agent(mmConfigs={"expert": {"path": mm.agent("expert")}}))
    use.answer("session")
    model.say(*(call("read", path=name) for name in ("a", "b", ".env")), "Read.", to="expert")
    use.client.prompt(use.session, "/ask-expert go")
    assert [asked["_meta"]["mm"]["title"] for asked in use.approvals] == ["read a", "read .env"]


# In a prompt, and in a callee's answer.


def test_a_masked_question_is_kept_nowhere(mm, model):
    agent = mm.agent(hooks={"preGeneration": [mm.hook("mask", code=MASK)]})
    model.say("Done.")
    done = mm.run(agent, "-p", "Use", "--json", stdin=SECRET, status=0)
    assert not leaks(mm, model.requests, user=done)


def test_a_filter_that_leaves_half_a_character_fails_closed(mm, model):
    cut = mm.hook("cut", code=r"reply = {'prompt': event['prompt'] + '\ud83e'}")
    done = mm.run(mm.agent(hooks={"preGeneration": [cut]}), "-p", stdin=SECRET, status=3)
    assert not leaks(mm, model.requests, user=done)


def test_a_question_that_is_not_saved_is_kept_nowhere(mm, model):
    agent = mm.agent(yolo=True, mmConfigs={"expert": {"path": mm.agent("expert")}})
    model.say(call("ask_agent", agent="expert", prompt=SECRET), SECRET)
    model.say(SECRET, to="expert")
    mm.run(agent, "--no-save", "-p", SECRET, status=0)
    assert not leaks(mm)


@pytest.fixture(params=["path", "command"])
def callees(mm, request):
    expert = mm.agent("expert")
    entry = {"path": expert, "command": f"{sys.prefix}/bin/mm {expert} --acp"}[request.param]
    return {"expert": {request.param: entry}}


def test_a_masked_relay_reaches_its_callee_masked(mm, model, callees):
    agent = mm.agent(yolo=True, mmConfigs=callees, hooks={"preAsk": [mm.hook("mask", code=MASK)]})
    model.say(call("ask_agent", agent="expert", prompt=f"Is {SECRET} valid?", with_context=True))
    model.say("Done.")
    model.say("Yes.", to="expert")
    mm.run(agent, "--no-save", "-p", f"My key is {SECRET}", status=0)
    (request,) = model.requests_to("expert")
    assert request.last.count("[masked]") == 2
    assert not leaks(mm, [request])


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("by_tool", [False, True])
def test_a_masked_answer_reaches_its_caller_masked(mm, model, callees, by_tool, cut_off):
    agent = mm.agent(yolo=True, mmConfigs=callees, hooks={"postAsk": [mm.hook("mask", code=MASK)]})
    use = ToolUser(mm, model, agent)
    model.say(
        Answer(["It is ", SECRET[:9], SECRET[9:]], thought=SECRET, cut_off=cut_off), to="expert"
    )
    if by_tool:
        use("ask_agent", agent="expert", prompt="Key?")
    else:
        use.client.prompt(use.session, "/ask-expert Key?")
    assert "It is [masked]" in use.request().text
    # The callee's own conversation keeps what it wrote.
    assert leaks(mm, model.requests_to("agent"), user=use.client.received) == {"disk"}
