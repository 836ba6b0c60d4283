"""What an agent can do: commands, files, skills and MCP servers."""
