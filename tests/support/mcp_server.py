"""An MCP server built on the official SDK. It lists two tools a page.

With no argument it uses stdio. With `FD json|sse` it serves HTTP on that listening socket.
"""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server

NAMES = ["echo", "pid", "getenv", "header", "crash", "hang", "flood", "fail", "refuse", "picture"]
NAMES += ["a.b", "a_b", "long" * 20]


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES[start:][:2]]
    more = start + 2 < len(NAMES)
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if more else None)


async def call_tool(context, params):
    arguments = params.arguments or {}
    match params.name:
        case "echo":
            text = arguments["text"]
        case "pid":
            text = str(os.getpid())
        case "getenv":
            text = os.environ.get(arguments["name"], "unset")
        case "header":
            text = context.request.headers.get(arguments["name"], "unset")
        case "crash":
            print("last words", file=sys.stderr, flush=True)
            os._exit(7)
        case "hang":
            Path("started").touch()
            try:
                await anyio.sleep_forever()
            finally:
                Path("cancelled").touch()
        case "flood":
            text = "123456789\n" * (arguments["size"] // 10)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "wrong arguments")
        case "picture":
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[image])
        case _:
            text = f"I am {params.name}"
    content = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, is_error=params.name == "fail")


async def serve_stdio():
    print("a banner that does not belong on stdout", flush=True)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)

if sys.argv[1:]:
    app = server.streamable_http_app(json_response=sys.argv[2] == "json")
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run(
        [socket.socket(fileno=int(sys.argv[1]))]
    )
else:
    anyio.run(serve_stdio)
