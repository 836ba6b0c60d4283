"""The MCP servers that the daemon keeps warm."""


class McpPool:
    def servers(self) -> list[str]:
        return []

    async def close(self) -> None:
        pass
