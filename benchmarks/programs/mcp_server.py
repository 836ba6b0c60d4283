"""An MCP server on the official SDK, whose one tool answers "pong"."""

import anyio
from mcp import stdio_server, types
from mcp.server import Server


async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="ping", input_schema={"type": "object"})])


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(text="pong")])


async def serve():
    server = Server("stub", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(serve)
