"""What the daemon reads from inside a sandbox, damaged at random from a fixed seed.

For a long run: `MM_TEST_EXAMPLES=3000 pytest --timeout 0 tests/fuzz/test_from_the_sandbox.py`.
"""

import asyncio
import copy
import json
import os
import random
import shutil
import socket
import sys
from contextlib import closing, suppress

import pytest
import uvloop

from mmclient.contract import TOKEN_VARIABLE
from mmd.errors import ProcessError
from mmd.processes import ProcessEnv, describe_exit
from mmd.sandbox.box import Box
from mmd.sandbox.toolchains import SYSTEM_FOLDERS, installation
from mmd.sandbox.view import OWN_FOLDER, READ, Mount, View
from tests.fuzz.targets import TARGETS
from tests.support import Client, RpcError, call, wait_until
from tests.support.bounds import descriptors
from tests.support.peers import local
from tests.support.tool_user import ToolUser

EXAMPLES = int(os.environ.get("MM_TEST_EXAMPLES", 60))
PIECES = [b"", b"\r", b"\n", b"\r\n", b"\0", b"\xff", b"9" * 30, b"Host: b\r\n"]
PIECES += [bytes([byte]) for byte in b' \t:@#\\/.0-[]{}"%;=']
VALUES = [None, True, 0, -1, 0.5, 2**64, "", "\0", "\ud83e", "/", "..", "b", "x" * 5000, [], {}]
VALUES += [[{}], [None], {"mm": 1}, {"": ""}, "file://[", "resource_link", "image", "/ask-b go"]


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 0, 1, 5])] = rng.choice(PIECES)
    return bytes(data)


def reshaped(rng, value):
    """`value`, with one thing in it replaced."""
    if not (value and isinstance(value, dict | list) and rng.randrange(12)):
        return rng.choice(VALUES)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = reshaped(rng, value[key])
    return value


@pytest.mark.parametrize("name", ["proxy", "git"])
def test_parsers(name):
    rng = random.Random(13)
    target, seeds = TARGETS[name]
    for _ in range(50 * EXAMPLES):
        assert target(damaged(rng, rng.choice(seeds))) is None


FALSE_SPAWNER = """
import ast, os, socket
daemon = socket.socket(fileno=0)
daemon.recv(64), daemon.recv(64)
tcp, udp = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
kinds = {"tcp": tcp.fileno(), "udp": udp.fileno(), "own": 0, "pipe": os.pipe()[0]}
for packet, names in ast.literal_eval(open("/dev/mm/packets").read()):
    socket.send_fds(daemon, [packet], [kinds[name] for name in names])
"""


@pytest.mark.sandbox
def test_a_spawner_that_says_anything(tmp_path):
    """Its command and its request for a socket always end, and no descriptor is left open."""
    rng = random.Random(13)
    (tmp_path / "init").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "spawner").write_text(FALSE_SPAWNER)
    view = View(dict.fromkeys([*SYSTEM_FOLDERS, *map(os.path.realpath, installation())], READ))
    view[OWN_FOLDER] = Mount("copy", str(tmp_path))
    env = ProcessEnv("/", {}, 0o022)
    outcomes, failures = set(), []

    def packet():
        status = rng.choice([0, 1, -9, -999, 999])
        verb = rng.choice([b"exited", b"left", b"socket"])
        whole = b"%s %d %d %d" % (verb, rng.randrange(4), status, rng.randrange(3))
        names = rng.choices(["tcp", "tcp", "udp", "own", "pipe"], k=rng.choice([0, 1, 1, 3]))
        return whole if rng.randrange(8) else damaged(rng, whole), names

    async def talk():
        (tmp_path / "packets").write_text(repr([packet() for _ in range(12)]))
        box = Box(shutil.which("bwrap"), view, env)
        child = box.spawn(["true"], env)
        try:
            with await box.make_socket(socket.AF_INET) as made:
                outcomes.add((made.family, made.type))
        except OSError:
            outcomes.add("no socket")
        with suppress(ProcessError):
            assert describe_exit(await child.wait())
        await box.last_words()
        await box.wait_until_gone()

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, what: failures.append(what))
        await talk()
        before = descriptors(os.getpid())
        for _ in range(EXAMPLES // 2):
            await talk()
        assert descriptors(os.getpid()) <= before

    uvloop.run(main())
    assert not failures
    assert outcomes == {(socket.AF_INET, socket.SOCK_STREAM), "no socket"}


@pytest.mark.sandbox
def test_the_inner_socket(mm, model):
    """With a running command's token, no request breaks the daemon or gets past the bounds."""
    rng = random.Random(13)
    beside = mm.write("../beside", "sesame")
    touch = f"touch {mm.root}/ran"
    callee = local(mm, "b")
    limits = {"relays": 100 * EXAMPLES, "tokens": 10**9}
    top = ToolUser(mm, model, mm.agent(yolo=True, mmConfigs={"b": callee}, limits=limits))
    model.always("done")
    model.say(call("bash", command=f"echo ${TOKEN_VARIABLE} > token; sleep 3000", timeout=3000))
    top.client.start_prompt(top.session, "go")
    token = wait_until(lambda: (mm.cwd / "token").exists() and mm.read("token").strip())
    (path,) = mm.home.glob("state/sandbox/**/mmd.sock")
    flags = ["yolo", "sandbox", "save", "approvals", "stream", "events", "relayOnly", "stopIfStale"]
    blocks = [
        {"type": "text", "text": "go", "uri": beside.as_uri(), "data": "AAAA"},
        {"type": "resource", "resource": {"uri": beside.as_uri(), "text": "a", "blob": "AAAA"}},
    ]
    meta = {"mm": {"limits": {"tokens": 99}, "literal": False, "detach": False, "depth": 0}}
    others = ["session/load", "session/delete", "session/cancel", "_mm/shell", "_mm/show"]
    others += ["_mm/stop", "_mm/attach", "_mm/steer", "_mm/sandbox_run", "session/close"]
    answered = 0

    def attempt(client, method, params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not rng.randrange(10):
            client.send(damaged(rng, json.dumps(message).encode()) + b"\n")
        with suppress(RpcError):
            for _ in range(rng.choice([0, 0, 1, 2])):
                params = reshaped(rng, params)
            client.send(message | {"id": len(client.received) + 1, "params": params})
            return client.result(len(client.received) + 1)

    for _ in range(EXAMPLES):
        with closing(Client(path, mm.cwd)) as client:
            hello = {"agent": rng.choice([callee["path"], None]), "umask": 0, "build": "a"}
            hello |= {"env": {TOKEN_VARIABLE: token}, "process": None, "allow": []}
            attempt(client, "_mm/hello", hello | {flag: rng.random() < 0.7 for flag in flags})
            attempt(client, "initialize", {"protocolVersion": 1, "clientInfo": {"name": "mm"}})
            opened = attempt(client, "session/new", {"cwd": "/", "mcpServers": [], "_meta": meta})
            own = {"sessionId": (opened or {}).get("sessionId", top.session), "_meta": meta}
            answered += bool(attempt(client, "session/prompt", own | {"prompt": blocks}))
            answered += bool(attempt(client, "_mm/ask", own | {"agent": "b", "prompt": "go"}))
            attempt(client, rng.choice(others), own | {"command": touch, "cwd": str(mm.cwd)})
            assert "internal error" not in str(client.received), mm.log()
    assert answered > EXAMPLES / 10
    assert top.client.call("_mm/status") and "Traceback" not in mm.log()
    assert not (mm.root / "ran").exists()
    assert not [request for request in model.requests if "sesame" in request.text]
