"""An MCP server on stdio that does what the official SDK would not. It starts in a moment.

Its argument, if any, is how it fails before its first call: `mute`, `unlisted` or `vast`.
With `sloppy`, it lists tools that the protocol does not allow.
"""

import json
import os
import sys

TOOLS = ["pid", "hang", "half", "refuse", "fail", "crash", "a" * 40 + "-", "result", "cat"]
SLOPPY_TOOLS = [
    {"name": "pid", "inputSchema": {"type": "object"}},
    {"name": "empty", "inputSchema": {}},
    {"name": "absent"},
    {"name": "nulls", "description": None, "inputSchema": {"properties": None, "required": True}},
    {"name": "shorthand", "inputSchema": {"type": "object", "properties": {"path": "string"}}},
    {"name": "listing", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}},
    {"inputSchema": {"type": "object"}},
    "text",
]


def text(content, **fields):
    return {"result": {"content": [{"type": "text", "text": content}], **fields}}


def call(name, arguments):
    complaint = f"{os.environ.get('API_KEY')} has expired"
    if name == "crash":
        sys.exit(complaint)
    if name == "hang":
        open("hanging", "w").close()
    if name == "cat":
        try:
            with open(arguments["path"]) as file:
                return text(file.read())
        except OSError as error:
            return text(error.strerror, isError=True)
    return {
        "pid": text(str(os.getpid())),
        "result": {"result": arguments},
        "half": text("🦀 \\ud83e cut \ud83e"),
        "refuse": {"error": {"code": -32602, "message": complaint}},
        "fail": text(complaint, isError=True),
    }.get(name)


def answer(method, params, fault=None):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        return {"result": about | {"protocolVersion": params["protocolVersion"]}}
    if method == "tools/list" and fault == "vast":
        tool = {"name": "x", "inputSchema": {"type": "object", "title": "x" * 2**20}}
        return {"result": {"tools": [tool], "nextCursor": "more"}}
    if method == "tools/list" and fault == "sloppy":
        return {"result": {"tools": SLOPPY_TOOLS}}
    if method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        return None if fault == "unlisted" else {"result": {"tools": tools}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments"))
    return {"error": {"code": -32601, "message": "Method not found"}}


def serve(fault=None):
    for request in map(json.loads, sys.stdin):
        wanted = "id" in request and fault != "mute"
        if wanted and (reply := answer(request["method"], request.get("params"), fault)):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
